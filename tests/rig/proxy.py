"""A loopback TCP proxy that adds distance, and that can be cut or made silent.

As a process of its own, `python -m tests.rig.proxy TARGET_PORT [OPTIONS]` prints its port and serves.
"""

import argparse
import asyncio
import contextlib
import re
import signal
import threading

HOST = "127.0.0.1"
CHUNK = 2**18
CHUNKS_IN_FLIGHT = 4096  # a bound on memory, far above what a round trip holds
SLACK = 0.02  # the time that a capped connection may make up for, since a sleep ends late
PASV = re.compile(rb"^(227 .*?\d+,\d+,\d+,\d+,)(\d+),(\d+)", re.MULTILINE)
EPSV = re.compile(rb"^(229 .*?\|\|\|)(\d+)", re.MULTILINE)


class Proxy:
    """`delay` is the round trip, and opening a connection costs one. `rate` caps each connection, in bytes a second.

    With `ftp`, the passive data connections of plain FTP go through it too.
    """

    def __init__(self, target_port, delay=0.0, ftp=False, rate=0):
        self._delay, self._rate = delay, rate
        self._refusing = False
        self._flowing = asyncio.Event()
        self._flowing.set()
        self._connections, self._listeners = set(), set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="proxy", daemon=True)
        self._thread.start()
        self.port = self._do(self._listen(target_port, ftp=ftp))

    def cut(self):
        """End every connection, and each new one at once."""
        self._do(self._set(refusing=True, flowing=True))

    def black_hole(self):
        """Let nothing through, not even the end of a connection. New connections are met with silence."""
        self._do(self._set(refusing=False, flowing=False))

    def restore(self):
        """What a black hole held back now arrives, as TCP would send it again."""
        self._do(self._set(refusing=False, flowing=True))

    def close(self):
        if not self._loop.is_closed():
            self._do(self._shut_down())
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _do(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _set(self, refusing, flowing):
        self._refusing = refusing
        if refusing:
            for connection in self._connections:
                connection.cancel()
            await asyncio.gather(*self._connections, return_exceptions=True)
        self._flowing.set() if flowing else self._flowing.clear()

    async def _shut_down(self):
        for listener in self._listeners:
            listener.close()
        await self._set(refusing=True, flowing=True)

    async def _listen(self, target_port, ftp=False, once=False):
        def accept(reader, writer):
            if once:
                listener.close()
                self._listeners.discard(listener)
            if self._refusing:
                writer.transport.abort()
                return
            connection = self._loop.create_task(self._join(reader, writer, target_port, ftp))
            self._connections.add(connection)
            connection.add_done_callback(self._connections.discard)
            connection.add_done_callback(lambda _: writer.transport.abort())

        listener = await asyncio.start_server(accept, HOST, 0, limit=CHUNK, backlog=1024)
        self._listeners.add(listener)
        return listener.sockets[0].getsockname()[1]

    async def _join(self, client_reader, client, target_port, ftp):
        up, down = asyncio.Queue(CHUNKS_IN_FLIGHT), asyncio.Queue(CHUNKS_IN_FLIGHT)
        server = None
        try:
            with contextlib.suppress(OSError, ExceptionGroup):
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(self._read(client_reader, up))
                    # A far server accepts after SYN, SYN-ACK and ACK have each crossed.
                    await asyncio.sleep(1.5 * self._delay)
                    await self._flowing.wait()
                    server_reader, server = await asyncio.open_connection(HOST, target_port, limit=CHUNK)
                    tasks.create_task(self._read(server_reader, down, ftp))
                    tasks.create_task(self._write(up, server))
                    tasks.create_task(self._write(down, client))
        finally:
            if server:
                server.transport.abort()

    async def _read(self, reader, queue, ftp=False):
        data, free_at = True, 0.0
        while data:
            try:
                data = await reader.read(min(CHUNK, self._rate // 20 or CHUNK))
            except OSError:
                data = None
            if self._rate and data:
                free_at = max(free_at, self._loop.time() - SLACK) + len(data) / self._rate
                await asyncio.sleep(free_at - self._loop.time())
            due = self._loop.time() + self._delay / 2
            await queue.put((due, await self._redirect(data) if ftp and data else data))

    async def _write(self, queue, writer):
        writer.transport.set_write_buffer_limits(0)  # so that all is sent by the time the connection ends
        while True:
            due, data = await queue.get()
            if due > self._loop.time():
                await asyncio.sleep(due - self._loop.time())
            await self._flowing.wait()
            if data is None:
                raise ConnectionResetError
            if not data:
                writer.write_eof()
                return
            writer.write(data)
            await writer.drain()

    async def _redirect(self, reply):
        if found := PASV.search(reply):
            port = await self._listen(int(found[2]) * 256 + int(found[3]), once=True)
            return reply[: found.end(1)] + b"%d,%d" % divmod(port, 256) + reply[found.end() :]
        if found := EPSV.search(reply):
            port = await self._listen(int(found[2]), once=True)
            return reply[: found.end(1)] + b"%d" % port + reply[found.end() :]
        return reply


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target_port", type=int)
    parser.add_argument("--delay", type=float, default=0.0, help="the round trip, in seconds")
    parser.add_argument("--rate", type=int, default=0, help="most bytes a second on each connection")
    parser.add_argument("--ftp", action="store_true", help="also carry passive data connections")
    print(Proxy(**vars(parser.parse_args())).port, flush=True)
    signal.pause()
