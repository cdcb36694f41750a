"""What AMQP and MQTT connections have in common: their limits and their TLS."""

import ssl

from sr_poll.config.endpoint import Endpoint
from sr_poll.config.settings import Settings
from sr_poll.errors import BrokerError

SILENCE = 7  # seconds without a word from a broker before we give it up
CLOSING = 2  # seconds that a broker gets to say goodbye
LARGEST_BODY = 16 * 2**20  # RabbitMQ 4 closes the channel on a larger one, failing every message around it


class Silence:
    """Counted in ticks and not by the clock, so that a pause of our own is not blamed on the broker."""

    def __init__(self) -> None:
        self._seconds = self._heard = 0

    def tick(self, bytes_heard: int) -> None:
        self._seconds = self._seconds + 1 if bytes_heard == self._heard else 0
        self._heard = bytes_heard
        if self._seconds >= SILENCE:
            raise BrokerError(f"it has been silent for {SILENCE} s")


def tls_context(endpoint: Endpoint, settings: Settings) -> ssl.SSLContext:
    context = ssl.create_default_context()
    try:
        if settings.ca_file:
            context.load_verify_locations(settings.ca_file)
        if endpoint.client_cert:
            # With no password at all, OpenSSL would ask for one on the terminal.
            context.load_cert_chain(endpoint.client_cert, endpoint.client_key, endpoint.passphrase or "")
    except OSError as error:
        files = ", ".join(filter(None, [settings.ca_file, endpoint.client_cert, endpoint.client_key]))
        raise BrokerError(f"{endpoint.origin}: cannot load {files}: {error}") from error
    return context


def explain(error: BaseException) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message}). Name a private CA with `ca_file`"
    return str(error) or type(error).__name__
