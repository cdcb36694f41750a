"""A fresh durable queue on each kind of broker, bound to all of a fresh exchange. `count` is what waits in it."""

import secrets
import sqlite3
import time
from contextlib import closing

import pika
from paho.mqtt import client as mqtt
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties


class Queue:
    def __init__(self, url):
        self.url = url
        unique = secrets.token_hex(4)
        self.exchange, self.name = f"xs_feed_{unique}", f"q_feed.{unique}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass


class AmqpQueue(Queue):
    def __init__(self, lab, user):
        super().__init__(lab.rabbitmq.url)
        user.meet_broker(lab.rabbitmq)
        self.login = f"{lab.rabbitmq.credentials_line}%2F?heartbeat=0"
        self._channel = pika.BlockingConnection(pika.URLParameters(self.login)).channel()
        self._channel.exchange_declare(self.exchange, "topic", durable=True)
        self._channel.queue_declare(self.name, durable=True)
        self._channel.queue_bind(self.name, self.exchange, "#")

    def count(self):
        return self._channel.queue_declare(self.name, passive=True).method.message_count

    def take(self):
        method, properties, body = self._channel.basic_get(self.name, auto_ack=True)
        fields = {name: value for name, value in vars(properties).items() if value is not None}
        return {"topic": method.routing_key, "body": body.decode(), "properties": fields}

    def __exit__(self, *_):
        self._channel.queue_delete(self.name)
        self._channel.exchange_delete(self.exchange)
        self._channel.connection.close()


class LocalQueue(Queue):
    def __init__(self, _lab, user):
        super().__init__("local:")
        self._file = user.home / ".local/state/sr_poll/local-broker.db"
        user.configure("poll", f"broker {self.url}", f"exchange {self.exchange}", f"destination file:{user.home}")
        user.run("sr_poll", "setup", "bench")
        user.configure_reader("subscribe", self, user.home / "unused")
        user.run("sr_subscribe", "setup", "bench")

    def count(self):
        with closing(sqlite3.connect(self._file)) as database:
            return database.execute("SELECT count(*) FROM message").fetchone()[0]


class MqttQueue(Queue):
    """A session that is offline until it is counted, which can be done once."""

    SILENCE = 2

    def __init__(self, lab, user):
        super().__init__(lab.mosquitto.url)
        user.meet_broker(lab.mosquitto)
        self._server = lab.mosquitto
        client, subscribed = self._connect(expiry=3600), []
        client.on_subscribe = lambda *_: subscribed.append(True)
        client.subscribe(f"{self.exchange}/#", qos=1)
        while not subscribed and client.loop() == mqtt.MQTT_ERR_SUCCESS:
            pass
        client.disconnect()

    def count(self):
        client, heard = self._connect(expiry=0), [time.monotonic()]
        client.on_message = lambda *_: heard.append(time.monotonic())
        while time.monotonic() < heard[-1] + self.SILENCE:
            client.loop(0.1)
        client.disconnect()
        return len(heard) - 1

    def _connect(self, expiry):
        client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, self.name, protocol=mqtt.MQTTv5)
        client.username_pw_set(self._server.user, self._server.password)
        properties = Properties(PacketTypes.CONNECT)
        properties.SessionExpiryInterval, properties.ReceiveMaximum = expiry, 1000
        client.connect("127.0.0.1", self._server.port, clean_start=False, properties=properties)
        return client
