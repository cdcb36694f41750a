"""Stands before a real source server, and spoils its answers on request."""

import contextlib
import select
import socket
import time

from tests.rig.faulty_sources import Scripted


class Meddler(Scripted):
    def __init__(self, target_port):
        self._target_port, self._clients = target_port, set()
        self._spoil, self._after = None, 0
        self.spoiled, self.asked = [], []  # the times of each
        super().__init__(self._relay)

    def spoil(self, how, after=0):
        """Each connection starts anew, gets `after` good bytes, and is then left to `how(client, data)`.

        What hangs goes on hanging, whatever comes next: its client has to give it up.
        """
        self.spoiled, self._after, self._spoil = [], after, how
        self.drop_connections()

    def mend(self):
        self._spoil = None

    def drop_connections(self):
        for client in list(self._clients):
            with contextlib.suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)

    def _relay(self, client):
        self._clients.add(client)
        try:
            with socket.create_connection(("127.0.0.1", self._target_port)) as server:
                server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._pass_on(client, server)
        finally:
            self._clients.discard(client)

    def _pass_on(self, client, server):
        sent = 0
        while True:
            sender = select.select([client, server], [], [])[0][0]
            if not (data := sender.recv(1 << 16)):
                return
            if sender is client:
                self.asked.append(time.monotonic())
                server.sendall(data)
            elif (spoil := self._spoil) and sent + len(data) > self._after:
                good = max(0, self._after - sent)
                client.sendall(data[:good])
                self._clients.discard(client)
                self.spoiled.append(time.monotonic())
                spoil(client, data[good:])
                return
            else:
                sent += len(data)
                client.sendall(data)


def cut(_client, _data):
    pass


def stall(client, _data):
    while client.recv(4096):
        pass


def drip(client, data):
    for byte in data:
        client.sendall(bytes([byte]))
        time.sleep(0.2)


def answer(reply):
    return lambda client, _data: client.sendall(reply.encode())
