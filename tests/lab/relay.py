"""A loopback TCP relay that stands for a bad network: slow, frozen or cut."""

import asyncio
import socket
import struct
import threading
import time
from contextlib import suppress

from proxydeck.model.address import Address

# Closing a socket with this option sends a TCP reset.
_NO_LINGER = struct.pack("ii", 1, 0)


class Relay:
    """Listens at `address` and passes bytes to `target`. `round_trip`, in seconds, may be changed at any time."""

    def __init__(self, target, round_trip=0.0, source=None):
        """`source` is the loopback address that the target sees as its client."""
        self._source = source and (source, 0)
        self.round_trip = round_trip
        self._target = target
        # Every byte that clients have sent through the relay.
        self.sent = bytearray()
        self._refusing = False
        self._resetting = False
        self._connections = set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="lab-relay", daemon=True)
        self._thread.start()
        self._flowing = asyncio.Event()
        self._flowing.set()
        self._server = self._call(asyncio.start_server(self._serve, "127.0.0.1", 0))
        self.address = Address(*self._server.sockets[0].getsockname())

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(10)

    async def _serve(self, reader, writer):
        task = asyncio.current_task()
        self._connections.add(task)
        writers = [writer]
        try:
            with suppress(OSError, asyncio.CancelledError):
                if not self._refusing:
                    far_reader, far_writer = await asyncio.open_connection(*self._target, local_addr=self._source)
                    writers.append(far_writer)
                    await asyncio.gather(self._pass(reader, far_writer, self.sent), self._pass(far_reader, writer))
        finally:
            self._connections.discard(task)
            for each in writers:
                if self._resetting and not each.is_closing():
                    each.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _NO_LINGER)
                each.transport.abort()

    async def _pass(self, reader, writer, copy=None):
        """Each chunk is late by half a round trip, however many are under way."""
        queue = asyncio.Queue()

        async def take():
            with suppress(OSError):
                while chunk := await reader.read(65536):
                    if copy is not None:
                        copy.extend(chunk)
                    queue.put_nowait((time.monotonic() + self.round_trip / 2, chunk))
            queue.put_nowait((0, b""))

        async def give():
            while True:
                due, chunk = await queue.get()
                await asyncio.sleep(due - time.monotonic())
                await self._flowing.wait()
                if not chunk:
                    return writer.close()
                if not writer.is_closing():
                    writer.write(chunk)

        await asyncio.gather(take(), give())

    async def _flow(self, flowing):
        self._flowing.set() if flowing else self._flowing.clear()

    async def _drop(self):
        connections = list(self._connections)
        for connection in connections:
            connection.cancel()
        await asyncio.gather(*connections, return_exceptions=True)

    def freeze(self):
        """Hold back all bytes, in both directions, until `restore`."""
        self._call(self._flow(False))

    def cut(self, stay_down=False):
        """Drop every connection, and with `stay_down` each new one too, until `restore`."""
        self._refusing = stay_down
        self._call(self._drop())

    def reset(self):
        """Drop every connection with a TCP reset, as a firewall or a load balancer does."""
        self._resetting = True
        self.cut()
        self._resetting = False

    def restore(self):
        self._refusing = False
        self._call(self._flow(True))

    def close(self):
        if self._loop.is_closed():
            return
        self._loop.call_soon_threadsafe(self._server.close)
        self.cut(stay_down=True)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
