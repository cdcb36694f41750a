"""The way in: a site for each URL, over connections that the whole process shares."""

import dataclasses
import importlib
import threading
import time
from collections.abc import Hashable
from concurrent.futures import Future
from typing import Any
from weakref import WeakValueDictionary

from sr_poll.config.settings import Settings, site_settings
from sr_poll.config.urls import split_url
from sr_poll.config.values import SOURCE_SCHEMES
from sr_poll.errors import Unsupported
from sr_poll.model import Entry, Listing
from sr_poll.remote.lending import host_of, lent
from sr_poll.remote.refused_logins import RefusedLogins
from sr_poll.remote.request import Action, Request
from sr_poll.remote.scheduler import Access, Account, Host, Secrets
from sr_poll.remote.shared import SharedNotes
from sr_poll.remote.site import PageReader, Sink, Site, Upload
from sr_poll.system import places

MOST_SITES = 4096
CLOSING_TIME = 0.5


def protocol_for(url: str) -> type[Access]:
    """Imports the protocol's libraries."""
    scheme, colon, _ = url.partition(":")
    scheme = scheme.lower() if colon else ""
    if scheme not in SOURCE_SCHEMES:
        raise Unsupported(f"cannot read from {scheme[:20]!r} addresses: use one of {', '.join(SOURCE_SCHEMES)}")
    module, name = SOURCE_SCHEMES[scheme].rsplit(".", 1)
    protocol: type[Access] = getattr(importlib.import_module(f"sr_poll.remote.{module}"), name)
    return protocol


class Pool:
    """One for each process."""

    def __init__(self, credentials: Secrets, *, insists: bool = False) -> None:
        """One that `insists` tries a login that was refused to others, as an operator wants to know how it is now."""
        self._credentials, self._insists = credentials, insists
        self._lock = threading.Lock()
        self._sites: dict[Hashable, Site] = {}
        self._hosts: WeakValueDictionary[tuple[type[Access], str, int], Host] = WeakValueDictionary()
        self._closed = False

    def site(self, url: str, settings: Settings, via: str | None = None) -> Site:
        """The URL's path serves only to pick the entry in credentials.conf.

        `via` is the URL of the server whose listing linked here. If that is another host, and the entry does not say
        `for=` it, we come as a stranger; where the protocol has no strangers, this raises a RemoteError.
        """
        key = (url, via, site_settings(settings))
        if site := self._sites.get(key):
            return site
        protocol = protocol_for(url)
        endpoint = dataclasses.replace(self._credentials.endpoint(url), path="")
        via = host_of(via) if via and host_of(via) not in (host_of(split_url(url)), host_of(endpoint)) else None
        if via:
            endpoint = lent(endpoint, via)
        with self._lock:
            server = (protocol, *protocol.address(endpoint))
            notes = places.server_notes(*server[1:]) if endpoint.host else None
            host = self._hosts.get(server) or self._hosts.setdefault(server, protocol.new_host(SharedNotes(notes)))
            if self._closed:
                host.close()
            login = (endpoint, via, settings.ca_file, settings.encoding)
            refused = RefusedLogins(host.limits.shared, endpoint.origin, self._insists)
            account = host.accounts.setdefault(login, Account(url, settings, self._credentials, protocol, via, refused))
            if len(self._sites) >= MOST_SITES:
                del self._sites[next(iter(self._sites))]
            return self._sites.setdefault(key, _Site(host, account, settings))

    def close(self) -> None:
        """Fails whatever is waiting or in flight."""
        with self._lock:
            self._closed = True
            hosts = list(self._hosts.values())
        for host in hosts:
            host.close()
        due = time.monotonic() + CLOSING_TIME
        for host in hosts:
            host.join(due)

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Site:
    def __init__(self, host: Host, account: Account, settings: Settings) -> None:
        self._host = host
        self._account = account
        self._settings = settings

    def home(self) -> Future[str]:
        return self._submit(Request("home", "", self._settings))

    def list(
        self, path: str, query: str | None = None, *, keep_lines: bool = False, read_page: PageReader | None = None
    ) -> Future[Listing]:
        return self._submit(Request("list", path, self._settings, query, keep_lines=keep_lines, read_page=read_page))

    def stat(self, path: str, query: str | None = None) -> Future[Entry]:
        return self._submit(Request("stat", path, self._settings, query))

    def mtime(self, path: str) -> Future[Entry]:
        return self._submit(Request("mtime", path, self._settings))

    def real_path(self, path: str) -> Future[str]:
        return self._submit(Request("real_path", path, self._settings))

    def fetch(self, path: str, sink: Sink, size_hint: int | None = None, query: str | None = None) -> Future[Entry]:
        return self._submit(Request("fetch", path, self._settings, query, sink, size_hint))

    def remove(self, path: str, *, seen: Entry | None = None) -> Future[None]:
        return self._submit(Request("remove", path, self._settings, seen=seen))

    def in_a_row(self) -> Site:
        return _Row(self._host, self._account, self._settings)

    def upload(self, path: str, upload: Upload) -> Future[Entry]:
        size, mode = upload.size_hint, upload.directory_mode
        return self._submit(Request("upload", path, self._settings, size_hint=size, upload=upload, directory_mode=mode))

    def rename(
        self, path: str, to: str, directory_mode: int | None = None, *, seen: Entry | None = None
    ) -> Future[None]:
        return self._submit(
            Request("rename", path, self._settings, other_path=to, directory_mode=directory_mode, seen=seen)
        )

    def make_directory(self, path: str, mode: int | None = None) -> Future[None]:
        return self._submit(Request("make_directory", path, self._settings, directory_mode=mode))

    def remove_directory(self, path: str) -> Future[None]:
        return self._submit(Request("remove_directory", path, self._settings))

    def link(self, path: str, target: str, *, hard: bool = False, directory_mode: int | None = None) -> Future[None]:
        action: Action = "hard_link" if hard else "link"
        return self._submit(Request(action, path, self._settings, other_path=target, directory_mode=directory_mode))

    def _submit(self, request: Request) -> Future[Any]:
        self._host.submit(self._account, request)
        return request.future


class _Row(_Site):
    _has_begun = False

    def _submit(self, request: Request) -> Future[Any]:
        request.leads, request.follows = True, self._has_begun and request.action != "fetch"
        self._has_begun = True
        return super()._submit(request)
