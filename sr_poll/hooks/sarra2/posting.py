"""The two ways in which a do_poll hook announces a file."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any
from urllib.parse import ParseResult, unquote

from sr_poll.config.model import Config
from sr_poll.config.urls import WEB, without_password
from sr_poll.hooks.dialect import Post
from sr_poll.hooks.files import PostRules, renamed
from sr_poll.model import Announcement
from sr_poll.wire import from_v02, v02_notice


class Poster:
    """`parent.poster`. As in Sarracenia, the exchange that a hook names is ignored."""

    def __init__(self, config: Config) -> None:
        self._rules = config.rules
        self._chooser = PostRules((), 0)
        self._post: Post | None = None

    @contextlib.contextmanager
    def posting_to(self, post: Post) -> Iterator[None]:
        self._post, self._chooser = post, PostRules(self._rules, time.time())
        try:
            yield
        finally:
            self._post = None

    def post_path(
        self,
        exchange: str | None,
        base_url: str,
        relpath: str,
        to_clusters: str | None = None,
        partstr: str | None = None,
        sumstr: str | None = None,
        rename: str | None = None,
        mtime: str | None = None,
        atime: str | None = None,
        mode: int | None = None,
        link: str | None = None,
    ) -> bool:
        """`parent.post`. The rules are not applied. False if the file was announced before."""
        return self._send(
            _announcement(base_url, relpath, to_clusters, partstr, sumstr, rename, mtime, atime, mode, link)
        )

    def post(
        self,
        exchange: str | None,
        url: ParseResult,
        to_clusters: str | None = None,
        partstr: str | None = None,
        sumstr: str | None = None,
        rename: str | None = None,
        filename: str | None = None,
        **attributes: Any,
    ) -> bool:
        """The rules, if there are any, are applied to the URL. Always true."""
        path = url.path + (f";{url.params}" if url.params else "")
        path = unquote(path, errors="surrogateescape") if url.scheme in WEB else path
        base_url = f"{url.scheme}://{url.netloc}/" if url.netloc else f"{url.scheme}:"
        file = _announcement(base_url, path, to_clusters, partstr, sumstr, rename, **attributes)
        if chosen := self._chooser.chosen(file._replace(fetch_query=url.query or None)):
            self._send(chosen)
        return True

    def _send(self, file: Announcement) -> bool:
        if self._post is None:
            raise RuntimeError("only a do_poll hook can post")
        return self._post(file)


def _announcement(
    base_url: str,
    path: str,
    to_clusters: str | None,
    partstr: str | None,
    sumstr: str | None,
    rename: str | None,
    mtime: str | None = None,
    atime: str | None = None,
    mode: int | None = None,
    link: str | None = None,
) -> Announcement:
    given = {"to_clusters": to_clusters, "parts": partstr, "sum": sumstr, "mtime": mtime, "atime": atime, "link": link}
    headers = {name: value for name, value in given.items() if value is not None}
    read = from_v02("", v02_notice(Announcement(base_url, path)), headers)
    mode = None if mode is None else mode & 0o7777
    return renamed(read._replace(base_url=without_password(base_url), path=path, mode=mode, published=None), rename)
