"""Where a reading command gets its snapshots: the live servers, or a recording named by --from."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator
from contextlib import asynccontextmanager, closing
from itertools import chain, takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from proxydeck.commands.support.options import Shared
from proxydeck.commands.support.output import waiting, warn
from proxydeck.errors import InputError, LinkError
from proxydeck.frozen import frozen
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import clock
from proxydeck.observe.observer import Observer
from proxydeck.observe.readings import Reading
from proxydeck.settings.precedence import Resolver
from proxydeck.settings.values import Settings
from proxydeck.topology import interpret

if TYPE_CHECKING:
    from proxydeck.recording.joined import AnyRecording

T = TypeVar("T")


@frozen
class Recorded:
    """What --from and --at name."""

    path: str
    at: str | None = None

    def open(self) -> tuple["AnyRecording", float | None]:
        from proxydeck.recording.joined import open_recording
        from proxydeck.recording.times import parse_time

        recording = open_recording(Path(self.path))
        if recording.cut_short:
            end = clock(recording.end, date=True)
            warn(f"{self.path} was cut short or is still being written. Its last complete frame is from {end}.")
        if self.at is None:
            return recording, None
        return recording, parse_time(self.at, recording.start, recording.end, near_end=recording.path.is_dir())


AtOption = Annotated[
    str | None,
    typer.Option("--at", metavar="TIME", help="A moment of the recording: 14:03:35, 90s into it, or -5m from its end."),
]


def _recording_options(
    path: Annotated[
        str | None, typer.Option("--from", metavar="FILE", help="Read a recording, and connect to nothing.")
    ] = None,
    at: AtOption = None,
) -> Recorded | None:
    if at is not None and path is None:
        raise InputError("--at names a moment of a recording. Add --from FILE.")
    return None if path is None else Recorded(path, at)


RecordingOptions = Annotated[Recorded | None, Shared(_recording_options)]


@asynccontextmanager
async def observing(settings: Settings, wanted: Collection[Reading] = ()) -> AsyncIterator[Observer]:
    # The driver takes a while to import, and --help and --from do not need it.
    from proxydeck.connect.live import open_network

    with closing(await open_network(settings)) as network:
        observer = Observer(network)
        observer.wanted, observer.interval = wanted, settings.refresh
        yield observer


def live(settings: Settings, reading: Callable[[Observer], Awaitable[T]], servers: str = "the servers") -> T:
    """Connect, and return what `reading` gets from the observer."""

    async def run() -> T:
        async with observing(settings) as observer:
            return await reading(observer)

    with waiting(f"Waiting for {servers}"):
        return asyncio.run(run())


def read(resolve: Resolver, recording: Recorded | None, wanted: Collection[Reading] = ()) -> Snapshot:
    """One snapshot in which at least one proxy answers. It is live, or from a recording at --at or at its end."""
    return sample(resolve, recording, wanted)[-1]


def sample(
    resolve: Resolver, recording: Recorded | None, wanted: Collection[Reading] = (), again_after: float | None = None
) -> list[Snapshot]:
    """Like `read`. With `again_after`, two snapshots that many seconds apart, for rates."""
    if recording:
        return recorded(recording, last=2 if again_after else 1)

    async def readings(observer: Observer) -> list[Snapshot]:
        observer.wanted = wanted
        snapshots = [await print_warnings(observer, await observer.read())]
        if again_after:
            await asyncio.sleep(again_after)
            # Without `whole`, a table that was slow to read would be left to rest.
            snapshots.append((await observer.read_proxies(whole=bool(wanted))).require_proxy())
        return snapshots

    return live(resolve(), readings)


def recorded(recording: Recorded, last: int) -> list[Snapshot]:
    """The last few snapshots of a recording, up to --at."""
    opened, at = recording.open()
    frames = [opened.last] if at is None and last == 1 else opened.until(opened.end if at is None else at, last)
    snapshots = list(map(interpret, frames))
    try:
        snapshots[-1].require_proxy()
    except LinkError as error:
        heard = snapshots[-1].proxy.frame.at
        advice = f" For its last answer, add --at '{clock(heard, date=True)}'." if heard >= opened.start else ""
        raise LinkError(f"At {clock(frames[-1].at)} in the recording, no proxy answered: {error}{advice}") from None
    return snapshots


async def print_warnings(observer: Observer, snapshot: Snapshot) -> Snapshot:
    """Warn about unfinished actions and proxies that do not answer, and return the snapshot.

    Raises LinkError if no proxy answers.
    """
    from proxydeck.actions.records.journal import Journal
    from proxydeck.actions.records.known_actions import entries_to_show

    entries = await entries_to_show(observer.network, Journal(), [p.address for p in snapshot.answering], limit=50)
    warn(*(entry.reminder for entry in entries if entry.status.is_open))
    warn(*(proxy.error for proxy in snapshot.require_proxy().proxies if proxy.error))
    return snapshot


def all_recorded(recording: Recorded, *, only_changes: bool = False) -> Iterator[Snapshot]:
    """Every snapshot up to --at. With `only_changes`, the first, the last, and those that brought an event."""
    opened, at = recording.open()
    last = opened.last if at is None else opened.until(at)[0]
    frames = chain([opened.first], opened.changes(opened.start, with_lead_in=True)) if only_changes else opened.frames()
    yield from map(interpret, takewhile(lambda frame: frame.at < last.at, frames))
    yield interpret(last)
