"""Runs the command of `--on-change` beside the loop, one event at a time and in order, until it has taken each."""

import asyncio
import contextlib
import subprocess
import time
from collections.abc import AsyncIterator, Callable, Mapping
from pathlib import Path
from typing import NamedTuple, TypedDict

from proxydeck.settings import shell
from proxydeck.storage import Damaged, parsed, try_to_save
from proxydeck.watch.loop import Log

VERSION = 1
TIMEOUT = 30
_MOST_WAITING = 100
# The seconds between two tries double from the first to the longest.
_FIRST_PAUSE, _LONGEST_PAUSE = 1, 30
# An event that fails is given up at this age, in seconds.
_PATIENCE = 900
# A command may fail for some events only. So a lesser event holds up a critical one for no longer than this.
_CRITICAL_PATIENCE = 60
# When `watch` is stopped, the events that still wait get this many seconds.
_LAST_SECONDS = 5


class _Event(NamedTuple):
    at: float
    text: str
    is_critical: bool


class _Stored(TypedDict):
    events: list[_Event]


class Hook:
    def __init__(
        self,
        command: str,
        environment: Mapping[str, str],
        log: Log,
        folder: Path,
        timeout: float = TIMEOUT,
        clock: Callable[[], float] = time.time,
    ) -> None:
        """The events that wait are kept in `folder`, so that they outlast a restart."""
        # The events that were given up.
        self.failures = 0
        self._command, self._environment, self._log, self._timeout = command, environment, log, timeout
        self._path, self._clock = folder / "undelivered.json", clock
        # The first is the one that is being tried.
        self._waiting = self._left_over()
        self._has_work, self._is_idle = asyncio.Event(), asyncio.Event()
        (self._has_work if self._waiting else self._is_idle).set()

    def send(self, event: str, *, is_critical: bool = False) -> None:
        """Returns at once. The event reaches the command on its standard input, and nowhere else."""
        if len(self._waiting) >= _MOST_WAITING:
            del self._waiting[1]
            self._give_up("is too slow, so the oldest event that waited for it was dropped")
        self._waiting.append(_Event(self._clock(), event, is_critical))
        self._note_change()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        serving = asyncio.create_task(self._serve())
        try:
            yield
        finally:
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._is_idle.wait(), _LAST_SECONDS)
            serving.cancel()
            await asyncio.wait([serving])

    async def _serve(self) -> None:
        while await self._has_work.wait():
            await self._deliver(self._waiting[0])
            del self._waiting[0]
            self._note_change()

    async def _deliver(self, event: _Event) -> None:
        pause = _FIRST_PAUSE
        while problem := await self._try(event.text):
            if self._is_overdue(event):
                self._give_up(problem)
                return
            self._log(f"alert delayed: the --on-change command {problem}; trying again in {pause} s")
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _is_overdue(self, event: _Event) -> bool:
        now = self._clock()
        holds_up = any(each.is_critical and now - each.at >= _CRITICAL_PATIENCE for each in self._waiting)
        return now - event.at >= _PATIENCE or (holds_up and not event.is_critical)

    async def _try(self, event: str) -> str | None:
        """What went wrong, if anything. It leaves out the command's text, because a webhook's address is a secret."""
        try:
            async with shell.started(
                self._command, environment=self._environment, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, grace=0
            ) as process:
                # A command need not read its input, so the write must not wait for it.
                pipe, _ = await asyncio.get_running_loop().connect_write_pipe(asyncio.Protocol, process.stdin)
                pipe.write(f"{event}\n".encode())
                pipe.close()
                code = await shell.exit_code(process, self._timeout)
        except OSError as error:
            return f"could not be started: {error.strerror}"
        if code is None:
            return f"was killed after {self._timeout:g} s"
        return f"ended with {f'exit code {code}' if code > 0 else f'signal {-code}'}" if code else None

    def _give_up(self, problem: str) -> None:
        self.failures += 1
        self._log(f"alert not delivered: the --on-change command {problem}")

    def _note_change(self) -> None:
        (self._has_work if self._waiting else self._is_idle).set()
        (self._is_idle if self._waiting else self._has_work).clear()
        try_to_save(self._path, {"version": VERSION, "events": self._waiting})

    def _left_over(self) -> list[_Event]:
        try:
            return parsed(self._path.read_bytes(), _Stored, VERSION)["events"]
        except FileNotFoundError:
            return []
        except (OSError, Damaged):
            self._log(f"{self._path} cannot be read, so any alerts that waited in it are lost")
            return []
