"""Partners whose files change at random, on servers that answer wrongly while they are told to."""

import json
import os
import threading
import time
import zlib
from contextlib import suppress
from email.utils import formatdate
from urllib.parse import parse_qs, quote, unquote, urlsplit

from sr_poll.subscribe import lines
from tests.rig.faulty_sources import Web
from tests.rig.sources import OpenSsh, Pyftpdlib, introduce

TOKEN = "for-the-vault-alone"
BUSY_PAGE = b"<html><head><title>429</title></head><body>Too many requests</body></html>"
# The format of a row's time, whether sizes are rounded, and the link to a folder.
STYLES = {
    "apache": ("%d-%b-%Y %H:%M", True, "{name}/"),
    "day first": ("%d-%m-%Y %H:%M", False, "{name}/"),
    "colons": ("%Y:%m:%d %H:%M:%S", False, "{name}/"),
    "by query": ("%d%b%Y %H:%M", True, "/?dir={path}"),
    "no slash": ("%d%b%Y %H:%M", False, "{name}"),
    "names only": ("", False, "{name}/"),
}
FTP_FAULTS = """
import json, os, re, time
from pyftpdlib.filesystems import AbstractedFS
faults = lambda path=os.path.abspath("faults"): json.load(open(path))
class Files(AbstractedFS):
    def listdir(self, path):
        names = sorted(super().listdir(path))
        self.cmd_channel.cut = "truncated listing" in faults() and len(names) > 1
        return names[:1] if self.cmd_channel.cut else names
    def format_mlsx(self, *words, **options):
        hidden = "no permissions shown" in faults()
        for line in super().format_mlsx(*words, **options):
            yield re.sub(rb"unix.mode=\\w+", b"unix.mode=0000", line) if hidden and b"type=file" in line else line
    def getsize(self, path):
        return super().getsize(path) // (2 if "understated size" in faults() else 1)
    def remove(self, path):
        if "delete refused" in faults():
            raise PermissionError(13, "Permission denied")
        super().remove(path)
def respond(self, reply, *more, respond=handler.respond, **options):
    if reply.startswith("226") and vars(self).pop("cut", False):
        reply = "226 Output truncated to 1 matches"
    respond(self, reply, *more, **options)
handler.abstracted_fs, handler.respond = Files, respond
"""


class Partner:
    """Holds its files under `root`/pub. A version's content names it, and no two have the same minute."""

    faults_on_offer = ()
    lines = ()
    has_markers = False

    def __init__(self, name, root, url, path=""):
        self.name, self.root, self.url, self.path = name, root, url, path
        self.latest, self.held, self.faults = {}, {}, set()
        (root / "pub").mkdir(mode=0o777, parents=True)

    def write(self, path, data, mtime, is_whole=True):
        """An upload that is not whole yet goes on in place."""
        file = self.root / "pub" / path
        file.parent.mkdir(exist_ok=True)
        if is_whole or not self.has_markers:
            self.held[data] = path
        draft = self.root / "draft"
        if self.latest.get(path, b"") is None:
            with open(os.open(file, os.O_WRONLY | os.O_APPEND), "ab") as upload:  # fails if it was deleted meanwhile
                upload.write(data[file.stat().st_size :])
            os.utime(file, (mtime, mtime))
        else:
            draft.write_bytes(data)
            os.utime(draft, (mtime, mtime))
            draft.replace(file)
        self.latest[path] = data if is_whole else None
        if is_whole and self.has_markers:
            draft.touch()
            os.utime(draft, (mtime + 1, mtime + 1))
            draft.replace(f"{file}.done")

    def may_write(self, path):
        """A drop box is given a name again only when that has been collected."""
        return self.latest.get(path, b"") is not None and not (self.has_markers and (self.root / "pub" / path).exists())

    def misbehave(self, faults):
        self.faults = set(faults)


class SftpBox(Partner):
    def __init__(self, name, cleanup):
        server = cleanup.enter_context(OpenSsh())
        introduce(server)
        super().__init__(name, server.root, server.url, server.path)


class FtpBox(Partner):
    faults_on_offer = ("truncated listing", "understated size", "delete refused", "no permissions shown")
    lines = ("done_file: ${name}.done",)
    has_markers = True

    def __init__(self, name, cleanup):
        self._server = Pyftpdlib(extra=FTP_FAULTS)
        self.misbehave(())
        introduce(cleanup.enter_context(self._server))
        super().__init__(name, self._server.root, self._server.url)

    def misbehave(self, faults):
        super().misbehave(faults)
        self._server.write("next", json.dumps(list(faults))).replace(self._server.directory / "faults")


class Vault(Web):
    """Another host, for which credentials.conf has a token."""

    known_hosts_line = ""

    def __init__(self):
        super().__init__(lambda ask: ask.reply(200 if TOKEN in str(ask.headers) else 401, b"private"))
        self.credentials_line = f"{self.url} bearer_token={TOKEN}\n"
        introduce(self)


class WebSite(Partner):
    lines = ("file_age_max: 2d",)

    def __init__(self, name, cleanup, folder, style, vault):
        self._style, self._vault, self._cached, self._lock = STYLES[style], vault, {}, threading.Lock()
        self.faults_on_offer = ("busy page", "early hints", "bad gateway", "redirect", "login page", "folder missing")
        self.faults_on_offer += ("slow",)
        if style != "names only":  # where nothing is known, nothing can tell these from the file
            self.faults_on_offer += ("empty reply", "plain error", "stale cache")
        if style != "by query":  # where `/?dir=x` leads elsewhere, so may `/` by right
            self.faults_on_offer += ("every folder redirects",)
        super().__init__(name, folder / name, cleanup.enter_context(Web(self._answer)).url)

    def _answer(self, ask):
        address = urlsplit(ask.path)
        path = parse_qs(address.query).get("dir", [unquote(address.path)])[0]
        file = self.root / path.lstrip("/")
        # Each fault strikes about two addresses in three, and always the same ones.
        faults = {fault for fault in self.faults if zlib.crc32(f"{fault}{path}".encode()) % 3}
        if "early hints" in faults:
            ask.wfile.write(b"HTTP/1.1 103 Early Hints\r\nLink: </a.css>; rel=preload\r\n\r\n")
        if "bad gateway" in faults:
            return ask.reply(502)
        if path.startswith("/outage/"):
            index = b'<title>Index of /outage</title><pre><a href="notice.grib2">notice.grib2</a></pre>'
            return ask.reply(body=index, Content_Type="text/html") if path.endswith("/") else ask.reply(body=bytes(9))
        if "every folder redirects" in self.faults and path.endswith("/"):
            return ask.reply(302, Location="/outage/")
        if file.is_dir() and not address.query and not path.endswith("/"):
            return ask.reply(302, Location=f"{address.path}/")
        if file.is_dir():
            return self._answer_for_folder(ask, file, faults)
        return self._answer_for_file(ask, file, faults)

    def _answer_for_folder(self, ask, folder, faults):
        if "folder missing" in faults:
            return ask.reply(404)
        if "login page" in faults:
            return ask.reply(body=b'<html><form><input type="password"></form></html>', Content_Type="text/html")
        rows = []
        for file in sorted(folder.iterdir()):
            with suppress(FileNotFoundError):
                rows.append(self._row(file))
        page = f"<html><title>Index of /{folder.relative_to(self.root)}</title><pre>\n{''.join(rows)}</pre></html>"
        return ask.reply(body=page.encode(), Content_Type="text/html")

    def _row(self, file):
        (time_format, rounded, folder_link), facts = self._style, file.stat()
        path = f"/{file.relative_to(self.root)}"
        link = folder_link.format(name=quote(file.name), path=quote(path)) if file.is_dir() else quote(path)
        size = (
            "-"
            if file.is_dir()
            else f"{facts.st_size / 1024:.0f}K"
            if rounded and facts.st_size > 999
            else facts.st_size
        )
        columns = f"  {time.strftime(time_format, time.gmtime(facts.st_mtime))}  {size}" if time_format else ""
        slash = "/" * (file.is_dir() and folder_link != "{name}")
        return f'<a href="{link}">{file.name}{slash}</a>{columns}\n'

    def _answer_for_file(self, ask, file, faults):
        if "slow" in faults and ask.command == "GET":
            time.sleep(lines.LAG + 0.5)
        if "redirect" in faults:
            return ask.reply(302, Location=f"{self._vault.url}/{quote(file.name)}")
        for fault, body, kind in (
            ("busy page", BUSY_PAGE, "text/html"),
            ("empty reply", b"", "application/octet-stream"),
            ("plain error", b"slow down", "text/plain"),
        ):
            if fault in faults:
                return ask.reply(body=body, Content_Type=kind)
        with self._lock:
            if "stale cache" not in faults or file not in self._cached:
                try:
                    with file.open("rb") as opened:
                        self._cached[file] = opened.read(), os.fstat(opened.fileno()).st_mtime
                except FileNotFoundError:
                    return ask.reply(404)
            data, mtime = self._cached[file]
        return ask.reply(body=data, Last_Modified=formatdate(mtime, usegmt=True))
