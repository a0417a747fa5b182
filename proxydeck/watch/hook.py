"""Runs the command of `--on-change`, one event at a time, beside the loop."""

import asyncio
import contextlib
import os
import signal
import subprocess
from collections.abc import AsyncIterator, Mapping

from proxydeck.watch.loop import Log

TIMEOUT = 30
_MOST_WAITING = 100
# When `watch` is stopped, the events that still wait get this many seconds.
_LAST_SECONDS = 5


class Hook:
    def __init__(self, command: str, environment: Mapping[str, str], log: Log, timeout: float = TIMEOUT) -> None:
        # The events that the command did not take.
        self.failures = 0
        self._command, self._environment, self._log, self._timeout = command, environment, log, timeout
        self._waiting: asyncio.Queue[str] = asyncio.Queue(_MOST_WAITING)

    def send(self, event: str) -> None:
        """Returns at once. The event reaches the command on its standard input, and nowhere else."""
        if self._waiting.full():
            self._waiting.get_nowait()
            self._waiting.task_done()
            self._failed("is too slow, so the oldest event that waited for it was dropped")
        self._waiting.put_nowait(event)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        serving = asyncio.create_task(self._serve())
        try:
            yield
        finally:
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._waiting.join(), _LAST_SECONDS)
            serving.cancel()
            await asyncio.wait([serving])

    async def _serve(self) -> None:
        while True:
            event = await self._waiting.get()
            try:
                if code := await self._run(event):
                    self._failed(f"ended with {f'exit code {code}' if code > 0 else f'signal {-code}'}")
            except asyncio.TimeoutError:
                self._failed(f"was killed after {self._timeout:g} s")
            except OSError as error:
                self._failed(f"could not be started: {error.strerror}")
            self._waiting.task_done()

    async def _run(self, event: str) -> int | None:
        process = await asyncio.create_subprocess_shell(
            self._command,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            env=self._environment,
            # Its own process group lets all that it has started be killed with it.
            start_new_session=True,
        )
        try:
            await asyncio.wait_for(process.communicate(f"{event}\n".encode()), self._timeout)
        finally:
            if process.returncode is None:
                with contextlib.suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
                    await process.wait()
        return process.returncode

    def _failed(self, how: str) -> None:
        self.failures += 1
        # The command's text is left out, because a webhook's address is a secret.
        self._log(f"alert not delivered: the --on-change command {how}")
