"""RabbitMQ, MQTT and the embedded broker, behind one interface."""

from sr_poll.broker.link import Link, connect

__all__ = ["Link", "connect"]
