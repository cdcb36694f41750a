"""An AMQP session, on pika's loop."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import pika
from pika.adapters.select_connection import IOLoop
from pika.adapters.utils.connection_workflow import AMQPConnectorStackTimeout
from pika.channel import Channel
from pika.exceptions import (
    AMQPHeartbeatTimeout,
    ChannelClosedByBroker,
    ConnectionClosedByBroker,
    ConnectionOpenAborted,
    StreamLostError,
)

from sr_poll.broker.session import CLOSING, SILENCE, Session, explain, tls_context
from sr_poll.config.endpoint import Endpoint
from sr_poll.config.settings import Settings
from sr_poll.errors import BrokerError

# pika logs each failure several times over, and at debug level the login frame.
logging.getLogger("pika").setLevel(logging.CRITICAL + 1)

# RabbitMQ ends a connection after two or three silent intervals, and so frees its locks and messages within 10 s.
HEARTBEAT = 3
# RabbitMQ's own ceiling. With a lower one, a single large message would end each connection that is offered it.
LARGEST_INCOMING = 512 * 2**20


class ChannelRefused(BrokerError):
    """The broker closed the channel that asked. The connection lives on."""

    def __init__(self, text: str, code: int) -> None:
        super().__init__(text)
        self.code = code


class _Connection(pika.SelectConnection):
    def abort(self) -> None:
        if not self.is_closed:
            self._terminate_stream(StreamLostError("aborted"))

    def send_frames(self, frames: list[bytes]) -> None:
        self._output_marshaled_frames([b"".join(frames)] if frames else [])

    def _deliver_frame_to_channel(self, value: Any) -> None:
        # pika would throw away a message whose headers nest too deeply. This delivers it without them.
        if value.frame_type == pika.spec.FRAME_HEADER:
            value.decode_error = None
        super()._deliver_frame_to_channel(value)


class AmqpSession(Session):
    connection: _Connection

    def __init__(self, endpoint: Endpoint, vhost: str, settings: Settings, name: str) -> None:
        super().__init__(endpoint, settings)
        self._parameters = _parameters(endpoint, vhost, settings, name)
        self._loop = IOLoop()
        self.open()

    def ask(self, request: Callable[..., object], *arguments: Any, **options: Any) -> Any:
        """Call one of pika's methods that take a `callback`, and wait for what that is given."""
        reply = self._ask(lambda: request(*arguments, **options, callback=self._answered))
        if isinstance(reply, ChannelClosedByBroker):
            raise ChannelRefused(f"{self.origin}: {_words(reply)}", reply.reply_code)
        return reply

    def channel(self, vital: bool = True) -> Channel:
        """The loss of a vital channel is the loss of the connection."""

        def on_close(_channel: Channel, reason: BaseException) -> None:
            if not vital and isinstance(reason, ChannelClosedByBroker):
                self._answered(reason)
            else:
                self.replies.fail(_words(reason))

        def start(callback: Callable[[Channel], None]) -> None:
            self.connection.channel(on_open_callback=callback).add_on_close_callback(on_close)

        channel: Channel = self.ask(start)
        return channel

    def _say_goodbye(self) -> None:
        if self.connection.is_open and not self.blocked:
            self.connection.close()
            self._loop.call_later(CLOSING, self.connection.abort)
        elif not self.connection.is_closing:
            self.connection.abort()

    def _call_in_loop(self, action: Callable[[], Any]) -> None:
        self._loop.add_callback_threadsafe(action)

    def _close_loop(self) -> None:
        self._loop.close()

    def _serve(self) -> None:
        try:
            self.connection = _Connection(self._parameters, self._on_open, self._on_end, self._on_end, self._loop)
            self._loop.start()
        except Exception as error:
            self.replies.fail(_words(error))
            with suppress(Exception):  # the socket is closed by the loop
                self.connection.abort()
                self._loop.call_later(CLOSING, self._loop.stop)
                self._loop.start()
            raise

    def _on_open(self, connection: Any) -> None:
        connection.add_on_connection_blocked_callback(self._on_blocked)
        connection.add_on_connection_unblocked_callback(self._on_blocked)
        self._on_timer()
        self._answered()

    def _on_end(self, _connection: Any, reason: BaseException) -> None:
        self.replies.fail(_words(reason))
        self._loop.stop()

    def _on_blocked(self, _connection: Any, frame: Any) -> None:
        self.blocked = getattr(frame.method, "reason", None)

    def _on_timer(self) -> None:
        try:
            self._tick(self.connection.bytes_received)
        except BrokerError as error:
            self.replies.fail(str(error))
            self.connection.abort()
        else:
            self._loop.call_later(1, self._on_timer)


def _parameters(endpoint: Endpoint, vhost: str, settings: Settings, name: str) -> pika.ConnectionParameters:
    secure = endpoint.scheme == "amqps"
    parameters = pika.ConnectionParameters(
        host=endpoint.host or "localhost",
        port=endpoint.port or (5671 if secure else 5672),
        virtual_host=vhost,
        credentials=_login(endpoint),
        ssl_options=pika.SSLOptions(tls_context(endpoint, settings), endpoint.host) if secure else None,
        heartbeat=HEARTBEAT,
        socket_timeout=SILENCE / 2,  # for each of the host's addresses
        stack_timeout=SILENCE,
        client_properties={"connection_name": name or "sr_poll"},
    )
    parameters.max_inbound_message_body_size = LARGEST_INCOMING
    return parameters


def _login(endpoint: Endpoint) -> pika.PlainCredentials | pika.credentials.ExternalCredentials:
    if (endpoint.login_method or "").upper() == "EXTERNAL" or (endpoint.client_cert and endpoint.password is None):
        return pika.credentials.ExternalCredentials()
    user = endpoint.user or "guest"
    if endpoint.password is None and user not in ("guest", "anonymous"):
        raise BrokerError(f"{endpoint.origin}: credentials.conf has no password for it")
    return pika.PlainCredentials(user, user if endpoint.password is None else endpoint.password)


def _words(error: BaseException) -> str:
    """The broker's or the system's own words, from under pika's wrappings."""
    if isinstance(error, ChannelClosedByBroker | ConnectionClosedByBroker):
        return str(error.reply_text)
    inner = [error.__cause__, getattr(error, "exception", None), *getattr(error, "exceptions", ())[::-1], *error.args]
    for cause in inner:
        if isinstance(cause, BaseException):
            return _words(cause)
    if isinstance(error, StreamLostError):
        return "it closed the connection"
    if isinstance(error, ConnectionOpenAborted | AMQPHeartbeatTimeout | AMQPConnectorStackTimeout):
        return f"no answer in {SILENCE} s"
    return explain(error)
