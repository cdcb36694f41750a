"""A message as sr3's callbacks know it, a mapping with v03's keys, and the way from an announcement and back."""

import hashlib
import os
import stat
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sr_poll.hooks.dialect import fetching
from sr_poll.hooks.files import changes, moved
from sr_poll.model import Announcement, Checksum
from sr_poll.system.files import is_inside
from sr_poll.wire import checksums, fields, names, time_to_text, v03

TICKET = "_ticket"  # tells which file a message, or a copy of it, stands for
LISTED = "_listed"  # of a file that our own listing found: its announcement, and the keys that were made of that
# What sr3 keeps in a message and never sends.
LOCAL_KEYS = frozenset({
    "_deleteOnPost", "_format", "_isRetry", "exchange", "local_offset", "new_baseUrl", "new_dir", "new_file",
    "new_inflight_path", "new_path", "new_relPath", "new_retrievePath", "new_subtopic", "old_baseUrl", "old_relPath",
    "data_checksum", "old_format", "old_subtopic", "onfly_checksum", "post_baseUrl", "report", "subtopic", "topic",
    LISTED, TICKET,
})  # fmt: skip


def time_text(seconds: float) -> str:
    return time_to_text(seconds, "T")


class Message(dict[str, Any]):
    def __init__(self) -> None:
        super().__init__(_format="v03", _deleteOnPost={"_format"})

    @staticmethod
    def fromFileInfo(path: str, o: Any, lstat: Any = None) -> "Message":
        """`lstat` is anything with the `st_` attributes, each of which may be None."""
        message = Message()
        message["pubTime"] = time_text(time.time())
        message.updatePaths(o, *os.path.split(path))
        if rename := getattr(o, "rename_all", None):
            message["rename"] = o.variableExpansion(rename) + (message["new_file"] if rename.endswith("/") else "")
        if o.source:
            message["source"] = o.source
        if (method := o.identity_method or "").startswith("cod,"):
            message["identity"] = {"method": "cod", "value": method.removeprefix("cod,")}
        mode, size, mtime, atime = (getattr(lstat, f"st_{name}", None) for name in ("mode", "size", "mtime", "atime"))
        if mode is not None:
            message["mode"] = f"{stat.S_IMODE(mode):o}"
        if stat.S_ISDIR(mode or 0):
            message["fileOp"] = {"directory": ""}
            return message
        message.update({name: time_text(at) for name, at in (("mtime", mtime), ("atime", atime)) if at is not None})
        if size is not None:
            message["size"] = size
        return message

    @staticmethod
    def fromFileData(path: str, o: Any, lstat: Any = None) -> "Message":
        message = Message.fromFileInfo(path, o, lstat)
        if lstat and stat.S_ISREG(lstat.st_mode):
            message.computeIdentity(path, o)
        return message

    @staticmethod
    def fromStream(path: str, o: Any, data: bytes = b"") -> "Message":
        with open(path, "wb") as file:
            file.write(data)
        return Message.fromFileData(path, o, os.stat(path))

    def updatePaths(self, options: Any, new_dir: str | None = None, new_file: str | None = None) -> None:
        """Sets where the file goes, and from that where it would be announced."""
        directory = self["new_dir"] = new_dir or self.get("new_dir", "")
        if new_file is None:
            new_file = self.get("new_file") or os.path.basename(self["relPath"])
        path, base_dir = f"{directory}/{new_file}", (options.post_baseDir or "").rstrip("/")
        path = (path[len(base_dir) :] if path.startswith(f"{base_dir}/") else path).lstrip("/")
        configured = options.variableExpansion(options.post_baseUrl or "", self)
        base_url = self.get("post_baseUrl") or configured or self.get("baseUrl") or options.pollUrl
        self.update(new_file=new_file, new_baseUrl=base_url, new_relPath=path, new_subtopic=path.split("/")[:-1])
        for key in ("baseUrl", "relPath", "subtopic"):
            self.setdefault(key, self[f"new_{key}"])

    def computeIdentity(self, path: str, o: Any, offset: int = 0, data: bytes | None = None) -> None:
        kind, _, method = (o.identity_method or "").rpartition(",")
        if kind == "cod":
            self["identity"] = {"method": kind, "value": method}
        elif method in ("md5", "sha512"):
            if data is None:
                with open(path, "rb") as file:
                    digest = hashlib.file_digest(file, method).hexdigest()
            else:
                digest = checksums.hex_digest(method, data)
            self["identity"] = checksums.to_identity(Checksum(method, digest))

    def setSize(self, path: str) -> None:
        self["size"] = os.path.getsize(path)

    def setReport(self, code: int, text: str | None = None) -> None:
        self["report"] = {"code": code, "timeCompleted": time_text(time.time()), "message": text or ""}

    def getContent(self, options: Any = None) -> bytes:
        """From the message, from this host's disk, or else as a download would get it."""
        if (content := fields.read_content(self.get("content"))) is not None:
            return b"".join(fields.pieces_of(content))
        if "new_path" in self and os.path.isfile(self["new_path"]):
            return Path(self["new_path"]).read_bytes()
        if base_dir := getattr(options, "baseDir", None):
            path = os.path.realpath(os.path.join(base_dir, self["relPath"].lstrip("/")))
            if is_inside(path, os.path.realpath(base_dir)) and os.path.isfile(path):
                return Path(path).read_bytes()
        return fetching.get()(read(to_send(self)))

    def new_pathWrite(self, options: Any, data: bytes) -> None:
        os.makedirs(self["new_dir"], exist_ok=True)
        with open(path := local_path(self), "wb") as file:
            self["size"] = file.write(data)
        self.pop("content", None)
        self.computeIdentity(path, options, data=data)

    def copyDict(self, other: Mapping[str, Any] | None) -> None:
        self.update(other or {})

    def getIDStr(self) -> str:
        return f"{self.get('baseUrl')} /{self.get('relPath', '').lstrip('/')}"

    def dumps(self) -> str:
        return str({key: str(value)[:255] for key, value in sorted(self.items())})

    def isRetry(self) -> bool:
        return bool(self.get("_isRetry"))

    def retryCount(self) -> int:
        return int(self.isRetry())

    def validate(self) -> bool:
        return all(key in self for key in ("pubTime", "baseUrl", "relPath"))


def twin(message: Mapping[str, Any]) -> Message:
    """With lists and mappings of its own, but the same objects of a callback's."""
    copied = Message()
    copied.update({key: each.copy() if isinstance(each, dict | list | set) else each for key, each in message.items()})
    return copied


def local_path(message: Mapping[str, Any]) -> str:
    return str(os.path.join(message["new_dir"], message["new_file"].lstrip("/")))


def sent_keys(file: Announcement) -> dict[str, Any]:
    """Names are as they are on disk, and what is not known is absent."""
    bare = file._replace(path="-", rename=None, fetch_path=None, fetch_query=None, listed=None)
    body = v03.write(bare._replace(published=file.published or time.time()))
    body.pop(names.EXACT, None)
    body.update(baseUrl=file.base_url, relPath=file.path)
    if file.rename:
        body["rename"] = file.rename
    if file.fetch_path or file.fetch_query:
        body["retrievePath"] = names.request_target(file) if file.base_url.startswith("http") else file.fetch_path
    if file.listed and file.listed.mtime and not file.mtime:  # we do not announce it, but sr3's poll would
        body["mtime"] = time_text(file.listed.mtime)
    for key, known in (("identity", file.checksum), ("size", file.size)):
        if known is None:
            body.pop(key, None)
    return body


def own_keys(message: Mapping[str, Any]) -> set[str]:
    """Those that a callback keeps for itself."""
    private = {key for key in message if key.startswith("_") or key in message.get("_deleteOnPost", ())}
    return private - LOCAL_KEYS


def to_send(message: Mapping[str, Any]) -> dict[str, Any]:
    hidden = own_keys(message) | LOCAL_KEYS
    return {key: value for key, value in message.items() if key not in hidden and value is not None}


def read(body: dict[str, Any]) -> Announcement:
    file = v03.read("", body)
    return file._replace(**names.read_path(file.base_url, body["relPath"], body, file.other_path, is_escaped=False))


def written_back(file: Announcement, shown: dict[str, Any], message: Mapping[str, Any]) -> Announcement:
    """With what a callback did to the keys that are sent. All else stays exactly as it was."""
    if (body := to_send(message)) == shown:
        return file
    after = read(body)
    altered: dict[str, Any] = changes(read(shown), after)
    if "path" in altered:
        altered |= {"fetch_path": after.fetch_path, "fetch_query": after.fetch_query, "topic": None}
    return moved(file, after.base_url, altered.get("path", file.path))._replace(**altered)
