"""The packets of SFTP version 3 (draft-ietf-secsh-filexfer-02). paramiko's client waits for each in turn."""

from struct import Struct

from sr_poll.errors import Missing, RemoteError, Unavailable, Unsupported
from sr_poll.model import SECOND, Entry, Kind
from sr_poll.remote.file import KINDS

INIT, VERSION, OPEN, CLOSE, READ, OPENDIR, READDIR, REMOVE, REALPATH, STAT = 1, 2, 3, 4, 5, 11, 12, 13, 16, 17
WRITE, SETSTAT, MKDIR, RMDIR, RENAME, SYMLINK = 6, 9, 14, 15, 18, 20
STATUS, HANDLE, DATA, NAME, ATTRS, EXTENDED, EXTENDED_REPLY = 101, 102, 103, 104, 105, 200, 201
EOF, NO_SUCH_FILE, PERMISSION_DENIED, FAILURE, OP_UNSUPPORTED, NO_SUCH_PATH = 1, 2, 3, 4, 8, 10
NO_CONNECTION, CONNECTION_LOST = 6, 7  # from a gateway, about the store behind it
NO_SPACE, QUOTA_EXCEEDED = 14, 15  # of later versions, though some servers send them in this one
HAS_SIZE, HAS_OWNER, HAS_MODE, HAS_TIMES, HAS_EXTENSIONS = 1, 2, 4, 8, 0x80000000

U32, U64 = Struct(">I"), Struct(">Q")
HEADER = Struct(">IBI")  # length, type, request id
SPAN = Struct(">QI")
LIMITS = Struct(">QQQQ")  # packet, read, write, open handles
FOR_READING = Struct(">II").pack(1, 0)
FOR_WRITING = Struct(">II").pack(0x02 | 0x08 | 0x10, 0)  # write, create, truncate
_USUAL_ATTRS = Struct(">IQ8xI4xI")
_USUAL_FLAGS = HAS_SIZE | HAS_OWNER | HAS_MODE | HAS_TIMES
_HINTS: dict[bytes, Kind] = {b"d": "dir", b"l": "link"}  # from the `ls -l` line, for a server that sends no type
_ERRORS: dict[int, type[RemoteError]] = {
    NO_SUCH_FILE: Missing,
    NO_SUCH_PATH: Missing,
    OP_UNSUPPORTED: Unsupported,
    NO_CONNECTION: Unavailable,
    CONNECTION_LOST: Unavailable,
    NO_SPACE: Unavailable,
    QUOTA_EXCEEDED: Unavailable,
}
_MODES = tuple(range(0o10000))  # so that a million entries share a few numbers

Reply = tuple[int, memoryview]  # the type, and what follows the request id


def string(value: bytes) -> bytes:
    return U32.pack(len(value)) + value


def read_string(body: bytes | memoryview, at: int = 0) -> bytes:
    return bytes(body[at + 4 : at + 4 + U32.unpack_from(body, at)[0]])


def status_of(reply: Reply) -> int | None:
    return U32.unpack_from(reply[1])[0] if reply[0] == STATUS else None


def expect(kind: int, reply: Reply, path: str) -> memoryview:
    code = status_of(reply)
    if reply[0] == kind and not code:
        return reply[1]
    if code is None:
        raise RemoteError(f"{path}: the server sent a packet of type {reply[0]} in place of {kind}")
    words = read_string(reply[1], 4)[:300].decode(errors="replace") if len(reply[1]) >= 8 else ""
    raise _ERRORS.get(code, RemoteError)(f"{path}: {words or f'SFTP status {code}'}")


def read_attrs(name: str, body: bytes | memoryview, at: int = 0, hint: Kind = "file") -> tuple[Entry | None, int]:
    """The entry, or None for a device, pipe or socket; and where the attributes end."""
    (flags,) = U32.unpack_from(body, at)
    at += 4
    size = mode = mtime = None
    if flags & HAS_SIZE:
        (size,) = U64.unpack_from(body, at)
        at += 8
    if flags & HAS_OWNER:
        at += 8
    if flags & HAS_MODE:
        (mode,) = U32.unpack_from(body, at)
        at += 4
    if flags & HAS_TIMES:
        mtime = float(U32.unpack_from(body, at + 4)[0])
        at += 8
    if flags & HAS_EXTENSIONS:
        (count,) = U32.unpack_from(body, at)
        at += 4
        for _ in range(2 * count):
            at += 4 + U32.unpack_from(body, at)[0]
    kind = KINDS.get(mode & 0o170000) if mode and mode & 0o170000 else hint
    if not kind:
        return None, at
    permissions = None if mode is None else mode & 0o7777
    return Entry(name, kind, size, size is not None, mtime, 0 if mtime is None else SECOND, permissions), at


def read_names(body: bytes, encoding: str, keep_lines: bool, entries: list[Entry], unreadable: list[str]) -> None:
    """Add the contents of one NAME packet. This loop is most of the cost of a large listing."""
    length_at, usual_at, kind_of = U32.unpack_from, _USUAL_ATTRS.unpack_from, KINDS.get
    new, add = tuple.__new__, entries.append
    last_usual = len(body) - _USUAL_ATTRS.size
    at = 4
    for _ in range(length_at(body)[0]):
        name_end = at + 4 + length_at(body, at)[0]
        name = body[at + 4 : name_end].decode(encoding, "surrogateescape")
        at = name_end + 4 + length_at(body, name_end)[0]
        line = body[name_end + 4 : at].decode(encoding, "surrogateescape") if keep_lines else None
        flags, size, mode, mtime = usual_at(body, at) if at <= last_usual else (0, 0, 0, 0)
        entry: Entry | None
        if flags == _USUAL_FLAGS and (kind := kind_of(mode & 0o170000)):
            at += 32
            mode = _MODES[mode & 0o7777]
            facts = (name, kind, size, True, float(mtime), SECOND, mode, None, None, None, line, None, None, None)
            entry = new(Entry, facts)
        else:
            entry, at = read_attrs(name, body, at, _HINTS.get(body[name_end + 4 : at][:1], "file"))
            entry = entry and entry._replace(line=line)
        if "/" in name or "\0" in name or not name:
            unreadable.append(name)
        elif entry and name != "." and name != "..":
            add(entry)
