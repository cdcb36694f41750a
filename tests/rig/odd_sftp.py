"""An SFTP subsystem with the quirks named in its arguments. Every file holds CONTENT."""

import fcntl
import struct
import sys
import termios
import time

CONTENT = bytes(range(251)) * 2000


def string(value):
    return struct.pack(">I", len(value)) + value


def status(code, words=b"no"):
    return 101, struct.pack(">I", code) + string(words) + string(b"")


class Server:
    def __init__(self, quirks):
        self.quirks = quirks
        self.handles = {}
        self.opened = self.looks = 0

    def answer(self, kind, body):
        name = body[4 : 4 + struct.unpack_from(">I", body)[0]]
        if name == b"/die":
            sys.exit()
        if name == b"/ignored":
            return None
        if name == b"/away":
            return status(7)
        if kind in (3, 11):
            if "two-handles" in self.quirks and len(self.handles) == 2:
                return status(4)
            self.opened += 1
            self.handles[b"%d" % self.opened] = name
            return 102, string(b"%d" % self.opened)
        if kind == 4:
            del self.handles[name]
            return status(0)
        if kind == 5:
            return self.read(*struct.unpack_from(">QI", body, 4 + len(name)))
        if kind == 12:
            return self.read_directory(name)
        if kind == 17 and "no-stat" not in self.quirks:
            return 105, struct.pack(">IQ", 1, self.stated_size(name))
        return status(8)

    def stated_size(self, name):
        if name == b"/growing":
            self.looks += 1
            return 1500 * self.looks
        return int(name.removeprefix(b"/says/")) if name.startswith(b"/says/") else len(CONTENT)

    def read(self, offset, length):
        data = CONTENT[offset : offset + (min(length, 3000) if "short-reads" in self.quirks else length)]
        return (103, string(data)) if data else status(4 if "no-eof" in self.quirks else 1)

    def read_directory(self, handle):
        path, nothing = self.handles[handle], struct.pack(">I", 0)
        if path == b"/endless":
            return 104, struct.pack(">I", 5000) + (string(b"name") + string(b"") + nothing) * 5000
        if path in (b"done", b"failing"):
            return status(1) if path == b"done" else status(4, b"I/O error")
        self.handles[handle] = b"failing" if path == b"/cut" else b"done"
        extended = struct.pack(">IQI", 0x80000001, 7, 1) + string(b"a@b") + string(b"c")
        rows = [(b"extended", b"", extended), (b"bare", b"drwx", nothing), (b"../up", b"", nothing)]
        return 104, struct.pack(">I", len(rows)) + b"".join(string(a) + string(b) + c for a, b, c in rows)


def stall_if_over_16_reads_wait(source, length):
    """It takes its time over each read, so that they pile up."""
    time.sleep(0.002)
    if struct.unpack("i", fcntl.ioctl(source, termios.FIONREAD, bytes(4)))[0] >= 16 * (length + 4):
        source.readall()
        sys.exit()


def main():
    server, source, out = Server(sys.argv[1:]), sys.stdin.buffer.raw, sys.stdout.buffer
    while head := source.read(9):
        length, kind, number = struct.unpack(">IBI", head)
        body = source.read(length - 5)
        if kind == 5 and "16-reads" in server.quirks:
            stall_if_over_16_reads_wait(source, length)
        if reply := (2, b"") if kind == 1 else server.answer(kind, body):
            out.write(struct.pack(">IBI", len(reply[1]) + 5, reply[0], number) + reply[1])
            out.flush()


if __name__ == "__main__":
    main()
