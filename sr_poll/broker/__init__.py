"""RabbitMQ, MQTT and the embedded broker, behind one interface."""

from sr_poll.broker.link import BrokerLink, connect

__all__ = ["BrokerLink", "connect"]
