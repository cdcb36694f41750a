"""Between announcements and messages: encoding as the settings ask, and decoding whichever format the body shows."""

import json
import random
import re
import time
import zlib
from collections.abc import Mapping
from typing import Any

from sr_poll.config.settings import Settings
from sr_poll.model import Announcement, Checksum, Message, to_bytes, to_text
from sr_poll.wire import checksums, fields, v02, v03, wis2
from sr_poll.wire.fields import FLAWS, bad_message
from sr_poll.wire.topics import sendable_topic, topic_of

_STARTS_AS_JSON = re.compile(rb"(?:\xef\xbb\xbf)?\s*[\[{]")
_V02_REPORT = re.compile(r"\S+ \S+ \S+ [0-9]{3} \S+ \S+ [0-9.eE+-]+")
_BASE_URL, _PATH, _CHECKSUM, _MTIME, _ATIME, _PUBLISHED, _TOPIC, _HEADERS = map(
    Announcement._fields.index, ("base_url", "path", "checksum", "mtime", "atime", "published", "topic", "headers")
)
_to_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False, default=fields.as_json).encode


def decode(message: Message) -> Announcement | None:
    """None for a pulse or a report, which announce nothing. Raises BadMessage, and nothing else."""
    try:
        return _decode(message)
    except FLAWS as flaw:
        raise bad_message("read", flaw) from None


def is_json(message: Message) -> bool:
    return bool(_STARTS_AS_JSON.match(message.body))


def _decode(message: Message) -> Announcement | None:
    if len(message.body) > fields.LARGEST_MESSAGE or fields.CUT in message.headers:
        raise ValueError(f"it is larger than {fields.LARGEST_MESSAGE >> 20} MiB")
    if message.topic.split(".", 2)[:2] in (["v02", "pulse"], ["v02", "report"]):
        return None
    if not is_json(message):
        notice = to_text(message.body).rstrip("\r\n")
        return None if _V02_REPORT.fullmatch(notice) else v02.read(message.topic, notice, message.headers)
    body = _object(json.loads(to_text(message.body).lstrip("\ufeff"), parse_constant=lambda _: None))
    if isinstance(body.get("report"), dict):
        return None
    is_wis2 = "relPath" not in body and ("links" in body or body.get("type") == "Feature")
    return wis2.read(message.topic, body) if is_wis2 else v03.read(message.topic, body)


def _object(body: Any) -> dict[str, Any]:
    if isinstance(body, dict):
        return body
    if len(body) != 4:
        raise ValueError("it is a JSON array, but not the early form of v03")
    return {**body[3], "pubTime": body[0], "baseUrl": body[1], "relPath": body[2]}


def serialized(body: dict[str, Any]) -> bytes:
    return _to_json(body).encode()


class Encoder:
    def __init__(self, settings: Settings, broker_host: str) -> None:
        self._settings = settings
        self._format = settings.post_format
        self._checksum = None if settings.sum in ("0", "n") else checksums.from_sum(settings.sum)
        self._removed = [name for name, value in dict(settings.header).items() if value is None]
        self._headers = v02.sendable_headers(_configured_headers(settings, broker_host))

    def complete(self, announcement: Announcement) -> Announcement:
        """With what the settings decide filled in, as an on_post plugin must see it."""
        file, settings = list(announcement), self._settings  # a list, as `_replace` would double the cost of encoding
        if not settings.leading_slash and announcement.path.startswith("/"):
            file[_PATH] = announcement.path.lstrip("/")
            if announcement.base_url == "file:":
                file[_BASE_URL] = "file:/"
        if announcement.checksum is None:
            # Sarracenia's duplicate cache drops a change that comes with the sum of the version before.
            varies = announcement.changed and self._checksum == checksums.NO_CHECKSUM
            file[_CHECKSUM] = (None if varies else self._checksum) or self._varying_checksum(announcement.path)
        if announcement.checksum is None or announcement.changed:
            # Sarracenia v2 skips a changed file whose mtime is no newer than that of its copy.
            file[_MTIME] = file[_ATIME] = None
        if announcement.published is None:
            file[_PUBLISHED] = time.time()
        if not announcement.topic:
            directory = announcement.path.rpartition("/")[0]
            file[_TOPIC] = settings.post_topic or topic_of(settings.post_topic_prefix, directory)
        file[_HEADERS] = self._with_headers(announcement.headers) if announcement.headers else self._headers.copy()
        return Announcement._make(file)

    def encode(self, announcement: Announcement) -> Message:
        """A complete announcement is sent as it is, so that what a plugin removed stays removed. Raises BadMessage."""
        try:
            is_complete = announcement.topic and announcement.checksum and announcement.published is not None
            return self._message(announcement if is_complete else self.complete(announcement))
        except FLAWS as flaw:
            raise bad_message("written", flaw) from None

    def _message(self, file: Announcement) -> Message:
        settings = self._settings
        headers: dict[str, Any] = {}
        if self._format == "v02":
            if file.headers != self._headers:
                file = file._replace(headers=v02.sendable_headers(file.headers))
            body, headers = v02.write(file)
            content_type = v02.CONTENT_TYPE
            for name in self._removed:
                headers.pop(name, None)
        elif self._format == "v03":
            document = v03.write(file)
            for name in self._removed:
                document.pop(name, None)
            body, content_type = serialized(document), v03.CONTENT_TYPE
        else:
            body, content_type = wis2.write(file, serialized), wis2.CONTENT_TYPE
        if len(body) > fields.LARGEST_MESSAGE:
            raise ValueError(f"it is larger than {fields.LARGEST_MESSAGE >> 20} MiB")
        exchange = self._split_exchange(file) if settings.post_exchange_split else settings.post_exchange
        topic = sendable_topic(file.topic or "")
        return Message(exchange, topic, body, headers, content_type, settings.message_ttl, settings.persistent)

    def _with_headers(self, own: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in {**self._headers, **own}.items() if name not in self._removed}

    def _varying_checksum(self, path: str) -> Checksum:
        if self._settings.sum == "n":
            return Checksum("md5name", checksums.hex_digest("md5", to_bytes(path.rpartition("/")[2])))
        return Checksum("random", str(random.getrandbits(48)))

    def _split_exchange(self, file: Announcement) -> str:
        """Copies of one file from several sources meet on one exchange: by their digest, or else by their name."""
        has_digest = file.checksum and file.checksum.method in checksums.DIGESTS
        key = file.checksum.value if file.checksum and has_digest else file.path.rpartition("/")[2]
        return f"{self._settings.post_exchange}{zlib.crc32(to_bytes(key)) % self._settings.post_exchange_split:02}"


def _configured_headers(settings: Settings, broker_host: str) -> dict[str, str]:
    if settings.post_format == "wis2":
        headers = {"metadata_id": settings.metadata_id}
    else:
        headers = {
            "to_clusters": settings.to or broker_host,
            "source": settings.source,
            "from_cluster": settings.cluster,
        }
    return {name: value for name, value in (headers | dict(settings.header)).items() if value}
