"""A link to a real server: the blocking driver on a daemon thread, behind a deadline.

After a timeout the driver's connection stays open, and the next statement would get the late answer. So the connection
is discarded whenever a call ends without an answer. A daemon thread is used because it never delays the exit.
"""

import asyncio
import contextlib
import queue
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from mysql.connector import Error as DriverError

from proxydeck.connect import wording
from proxydeck.connect.driver import Connection
from proxydeck.connect.link import EXTRA_SECONDS
from proxydeck.errors import InputError, LinkCause, LinkError, StatementError
from proxydeck.model.address import Address
from proxydeck.model.frame import Table
from proxydeck.settings.values import Login

T = TypeVar("T")
IDLE_SECONDS = 120
# The server is shutting down, or has killed this connection.
_FATAL_CODES = (1053, 1927)


class _ConnectionLost(LinkError):
    pass


class _Worker:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._jobs: queue.SimpleQueue[tuple[Callable[[], Any], asyncio.Future[Any]] | None] = queue.SimpleQueue()
        threading.Thread(target=self._work, name="proxydeck-link", daemon=True).start()

    def submit(self, job: Callable[[], T]) -> "asyncio.Future[T]":
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._jobs.put((job, future))
        return future

    def stop(self, *, send_quit: bool) -> None:
        if send_quit:
            # Without COM_QUIT, a node logs an aborted connection. Sending these five bytes cannot block.
            with contextlib.suppress(Exception):
                self.connection.cmd_quit()
        self.connection.interrupt()
        self._jobs.put(None)

    def _work(self) -> None:
        while item := self._jobs.get():
            job, future = item
            try:
                result, error = job(), None
            except Exception as raised:
                result, error = None, raised
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                future.get_loop().call_soon_threadsafe(_finish, future, result, error)
        self.connection.release()


def _finish(future: "asyncio.Future[Any]", result: Any, error: Exception | None) -> None:
    if future.done():
        return
    if error:
        future.set_exception(error)
    else:
        future.set_result(result)


class ServerLink:
    def __init__(self, address: Address, login: Login, deadline: float, *, admin: bool) -> None:
        self._address = address
        self._login = login
        self._deadline = deadline
        self._admin = admin
        self.handshake_version = ""
        self._worker: _Worker | None = None
        self._lock = asyncio.Lock()
        self._idle: asyncio.TimerHandle | None = None

    async def query(self, sql: str) -> Table:
        reused = self._worker is not None
        try:
            return (await self._run(sql))[0]
        except _ConnectionLost:
            if not reused:
                raise
        # The server may have restarted since the last call. Reading again is harmless.
        return (await self._run(sql))[0]

    async def execute(self, sql: str) -> int:
        return (await self._run(sql))[1]

    def close(self) -> None:
        self._discard(send_quit=not self._lock.locked())

    async def _run(self, sql: str) -> tuple[Table, int]:
        async with self._lock:
            if self._idle:
                self._idle.cancel()
            try:
                worker = self._worker or await self._connect()
                return await self._send(worker, sql)
            except asyncio.TimeoutError:
                self._discard()
                raise wording.no_answer(self._address, self._deadline + EXTRA_SECONDS.get()) from None
            except (LinkError, asyncio.CancelledError):
                self._discard()
                raise
            finally:
                if self._worker:
                    self._idle = asyncio.get_running_loop().call_later(IDLE_SECONDS, self.close)

    async def _connect(self) -> _Worker:
        worker = self._worker = _Worker(Connection(self._address, self._login))
        opened = worker.submit(lambda: worker.connection.open(self._deadline + 1))
        await self._wait(opened)
        if error := opened.exception():
            assert isinstance(error, Exception)
            if isinstance(error, InputError):
                raise LinkError(str(error))
            raise wording.cannot_connect(self._address, self._login, error, admin=self._admin)
        self.handshake_version = worker.connection.server_info or ""
        if self._admin:
            try:
                # This is the only statement that ProxySQL's application port answers without a node.
                table, _ = await self._send(worker, "select @@version_comment limit 1")
            except StatementError as refusal:
                raise LinkError(wording.wrong_server(self._address, "") or str(refusal)) from None
            if problem := wording.wrong_server(self._address, str(table.rows)):
                raise LinkError(problem)
        return worker

    async def _send(self, worker: _Worker, sql: str) -> tuple[Table, int]:
        answer = worker.submit(lambda: worker.connection.run(sql))
        await self._wait(answer)
        error = answer.exception()
        if error is None:
            return answer.result()
        if isinstance(error, DriverError) and wording.is_from_server(error.errno) and error.errno not in _FATAL_CODES:
            # The server has refused one statement, and the connection is still good.
            raise StatementError((error.msg or "").removeprefix("ProxySQL Admin Error: ").strip(), error.errno)
        raise _ConnectionLost(f"The connection to {self._address} was lost.", LinkCause.UNREACHABLE)

    async def _wait(self, future: "asyncio.Future[Any]") -> None:
        try:
            if not (await asyncio.wait([future], timeout=self._deadline + EXTRA_SECONDS.get()))[0]:
                raise asyncio.TimeoutError
        finally:
            future.cancel()

    def _discard(self, *, send_quit: bool = False) -> None:
        if self._idle:
            self._idle.cancel()
        if self._worker:
            self._worker.stop(send_quit=send_quit)
            self._worker = None
