"""Servers that do what a real one will not do on request."""

import contextlib
import http.server
import socket
import socketserver
import threading


class Scripted(socketserver.ThreadingTCPServer):
    """Calls `script(sock)` for each connection."""

    daemon_threads = True
    request_queue_size = 64

    def __init__(self, script, scheme="tcp"):
        super().__init__(("127.0.0.1", 0), None)
        self.script = script
        self.port = self.server_address[1]
        self.url = f"{scheme}://127.0.0.1:{self.port}"
        self.connections = 0
        self.done = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def finish_request(self, request, client_address):
        self.connections += 1
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(OSError, EOFError):
            self.script(request)

    def __exit__(self, *_):
        self.done.set()
        self.shutdown()
        self.server_close()


def hang(sock):
    while sock.recv(4096):
        pass


def trickle(sock, first=b""):
    sock.sendall(first)
    while True:
        sock.sendall(b"x")
        threading.Event().wait(0.05)


def index(*names):
    rows = "".join(f'<a href="{name}">{name}</a>  02-Jan-2024 10:00  5\n' for name in names)
    return f'<html><title>Index of /</title><h1>Index of /</h1><pre><a href="../">../</a>\n{rows}</pre></html>'.encode()


class Web(Scripted):
    """Calls `answer(exchange)` for each request, and keeps them all in `seen`."""

    def __init__(self, answer):
        self.answer = answer
        self.seen = []
        super().__init__(lambda sock: Exchange(sock, ("", 0), self), "http")


class Exchange(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((self.command, self.path, self.headers))
        self.server.answer(self)

    do_HEAD = do_POST = do_PUT = do_DELETE = do_CONNECT = do_GET

    def reply(self, status=200, body=b"", **headers):
        self.send_response(status)
        for name, value in ({"Content_Length": len(body)} | headers).items():
            if value is not None:
                self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


class Ftp(Scripted):
    """A bare FTP server. `verbs` maps a verb to a reply, or to a function of the session and the argument."""

    def __init__(self, **verbs):
        self.verbs = {"USER": "331 more", "PASS": "230 in", "TYPE": "200 ok", "CWD": "250 ok"} | verbs
        self.seen = []
        super().__init__(lambda sock: FtpSession(sock, self).run(), "ftp")


class FtpSession:
    def __init__(self, sock, server):
        self.sock = sock
        self.server = server

    def run(self):
        self.say("220 hello")
        with socket.create_server(("127.0.0.1", 0)) as self.listener, self.sock.makefile("rb") as lines:
            port = self.listener.getsockname()[1]
            usual = {"PASV": f"227 (10,9,8,7,{port >> 8},{port & 255})", "EPSV": f"229 (|||{port}|)"}
            for line in lines:
                self.server.seen.append(line.decode().strip())
                verb, _, argument = line.decode().strip().partition(" ")
                answer = (usual | self.server.verbs).get(verb, "502 not here")
                self.say(answer) if isinstance(answer, str) else answer(self, argument)

    def say(self, reply):
        self.sock.sendall(reply.encode() + b"\r\n")

    def send(self, data, opening="150 here", closing="226 done"):
        """`data` is bytes, or a function of the data socket."""
        with self.listener.accept()[0] as link:
            self.say(opening)
            link.sendall(data) if isinstance(data, bytes) else data(link)
        self.say(closing)

    def refuse(self, reply):
        self.listener.accept()[0].close()
        self.say(reply)
