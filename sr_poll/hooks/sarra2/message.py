"""`parent.msg`: an announcement in the shape that Sarracenia's plugins know."""

import os
import time
from functools import cached_property
from typing import TYPE_CHECKING, Any
from urllib.parse import ParseResult, urlparse

from sr_poll.config.settings import Settings
from sr_poll.hooks.dialect import Report
from sr_poll.hooks.files import changes, moved
from sr_poll.model import Announcement
from sr_poll.wire import from_v02, text_to_time, time_to_text, v02_headers, v02_notice
from sr_poll.wire.names import escaped, unescaped
from sr_poll.wire.topics import topic_of
from sr_poll.wire.v02 import UNDERSTOOD

_NO_FILE = Announcement("", "")


def _header(name: str) -> Any:
    return property(lambda self: self.headers.get(name), lambda self, value: self.headers.update({name: value}))


def _url_text(base_url: str, path: str) -> str:
    return f"{base_url.removesuffix('/')}/{escaped(path.removeprefix('/'))}"


class Msg:
    """One object serves every message, and each part is made when it is first asked for.

    Attributes that a plugin adds outlast the message.
    """

    isRetry = False
    code: int | None = None  # on_report
    partflg = "1"
    offset = 0
    partstr = _header("parts")
    sumstr = _header("sum")

    def __init__(self, settings: Settings, report: Report | None) -> None:
        self._settings = settings
        self._report = report
        self.begin(None, None)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...

    def begin(self, announcement: Announcement | None, target: str | None) -> None:
        held = vars(self)
        for name in _PER_MESSAGE.intersection(held):
            del held[name]
        self._file = file = announcement or _NO_FILE
        self.baseurl: str = file.base_url
        self.relpath: str = file.path
        self._target = target

    def set_aside(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name in _PER_MESSAGE}

    def resume(self, state: dict[str, Any]) -> None:
        self.begin(None, None)
        vars(self).update(state)

    def lasting(self) -> dict[str, Any]:
        """What outlasts the message."""
        return {name: value for name, value in vars(self).copy().items() if name not in _PER_MESSAGE}

    @cached_property
    def headers(self) -> dict[str, Any]:
        self._given_headers = v02_headers(self._file) if self._file is not _NO_FILE else {}
        return dict(self._given_headers)

    @cached_property
    def notice(self) -> str:
        self._given_notice = v02_notice(self._file)
        return self._given_notice

    @cached_property
    def topic(self) -> str:
        return self._given_topic()

    def _given_topic(self) -> str:
        return self._file.topic or topic_of(self._settings.post_topic_prefix, self._file.path.rpartition("/")[0])

    @cached_property
    def pubtime(self) -> str:
        return time_to_text(time.time() if self._file.published is None else self._file.published)

    @cached_property
    def time(self) -> str:
        return self.pubtime

    @cached_property
    def exchange(self) -> str:
        return self._settings.post_exchange

    @cached_property
    def urlstr(self) -> str:
        return _url_text(self._file.base_url, self._file.path)

    @cached_property
    def url(self) -> ParseResult:
        return urlparse(_url_text(self._file.base_url, self._file.path))

    @cached_property
    def new_dir(self) -> str:
        return os.path.dirname(self._target or "")

    @cached_property
    def new_file(self) -> str:
        return os.path.basename(self._target or "")

    @cached_property
    def new_baseurl(self) -> str:
        return self._file.base_url

    @cached_property
    def new_relpath(self) -> str:
        return self._file.path

    @cached_property
    def filesize(self) -> int:
        return self._file.size or 0

    @cached_property
    def length(self) -> int:
        return self.filesize

    @cached_property
    def sumflg(self) -> str:
        text = self.sumstr or ""
        return text if text.startswith("z") else text.partition(",")[0]

    @cached_property
    def checksum(self) -> str:
        return (self.sumstr or "").partition(",")[2]

    @cached_property
    def to_clusters(self) -> list[str]:
        return str(self.headers.get("to_clusters", "")).split(",")

    @property
    def local_file(self) -> str:
        """The full path. As in Sarracenia, a name that starts with a slash is still under the directory."""
        return os.path.join(self.new_dir, self.new_file.lstrip("/"))

    @local_file.setter
    def local_file(self, path: str) -> None:
        self.new_dir, self.new_file = os.path.split(path)

    @cached_property
    def hdrstr(self) -> str:
        return "".join(f"{name}={value} " for name, value in sorted(self.headers.items()))

    def get_elapse(self) -> float:
        """Seconds since the message was published."""
        return 0.0 if self._file.published is None else time.time() - self._file.published

    def report_publish(self, code: int, text: str) -> None:
        if self._report:
            self._report(code, text)

    def set_parts(
        self, flag: str = "1", chunksize: int = 0, block_count: int = 1, remainder: int = 0, current_block: int = 0
    ) -> None:
        self.partstr = f"{flag},{chunksize},{block_count},{remainder},{current_block}"

    def set_topic(self, prefix: str, relpath: str) -> None:
        self.topic = topic_of(prefix, relpath.rpartition("/")[0])

    def set_notice(self, baseurl: str, relpath: str, time: str | None = None) -> None:
        named = Announcement(baseurl, relpath, published=text_to_time(time) if time else None)
        self.notice = v02_notice(named)
        self.time = self.pubtime = self.notice.partition(" ")[0]
        self.baseurl, self.relpath, self.urlstr = baseurl, relpath, _url_text(baseurl, relpath)
        self.url = urlparse(self.urlstr)
        self._noticed = (self.notice, baseurl, relpath)

    def as_posted(self) -> Announcement:
        """With what a hook did to the headers, the notice and the topic. All else stays exactly as it was."""
        held, file = vars(self), self._file
        if "headers" in held:
            file = self._with_headers(file, held.get("_given_headers") or v02_headers(file))
        if "notice" in held and self.notice != held.get("_given_notice"):
            file = self._with_notice(file)
        if "topic" in held and self.topic != self._given_topic():
            file = file._replace(topic=str(self.topic))
        return file

    def as_received(self) -> Announcement:
        """Also with the address to download from, in whichever form a hook changed it."""
        held, given, file = vars(self), self._file, self.as_posted()
        if (self.baseurl, self.relpath) != (given.base_url, given.path):
            file = moved(file, self.baseurl, self.relpath)
        known = {_url_text(each.base_url, each.path) for each in (given, file)}
        if "url" in held and self.url not in map(urlparse, known):
            return _moved_to_url(file, self.url.geturl())
        if "urlstr" in held and self.urlstr not in known:
            return _moved_to_url(file, self.urlstr)
        return file

    def as_reposted(self) -> Announcement:
        if (self.new_baseurl, self.new_relpath) == (self._file.base_url, self._file.path):
            return self.as_posted()
        return moved(self.as_posted(), self.new_baseurl, self.new_relpath)

    def _with_headers(self, file: Announcement, given: dict[str, Any]) -> Announcement:
        headers = {name: value for name, value in self.headers.items() if value is not None}
        altered = [name for name in given | headers if given.get(name) != headers.get(name)]
        if not altered:
            return file
        others = dict(file.headers)
        for name in altered:
            others.pop(name, None)
            if name in headers and name not in UNDERSTOOD:
                others[name] = headers[name]
        fields: dict[str, Any] = {}
        if not UNDERSTOOD.isdisjoint(altered):
            fields = changes(*(from_v02("", v02_notice(file._replace(published=0)), each) for each in (given, headers)))
        return file._replace(**fields)._replace(headers=others)

    def _with_notice(self, file: Announcement) -> Announcement:
        read = from_v02("", self.notice, {})
        notice, base_url, path = vars(self).get("_noticed", (None, "", ""))
        if notice != self.notice:
            base_url = read.base_url
            path = file.path if self.notice.split(" ", 2)[2] == escaped(file.path) else read.path
        return moved(file, base_url, path)._replace(published=read.published)


_PER_MESSAGE = frozenset(
    {name for name, member in vars(Msg).items() if isinstance(member, cached_property)}
    | {"baseurl", "relpath", "isRetry", "code", "partflg", "offset"}
    | {"_file", "_target", "_given_headers", "_given_notice", "_noticed"}
)


def _moved_to_url(file: Announcement, url: str) -> Announcement:
    tail = escaped(file.path.removeprefix("/"))
    if url.endswith("/" + tail):
        return moved(file, url.removesuffix(tail), file.path)
    parts = urlparse(url, allow_fragments=False)
    base_url = f"{parts.scheme}://{parts.netloc}/" if parts.netloc else f"{parts.scheme}:"
    return moved(file, base_url, unescaped(parts.path))._replace(fetch_query=parts.query or None)
