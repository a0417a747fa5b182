"""Where a reading command gets its snapshots: the live servers, or a recording named by --from."""

import asyncio
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated

import typer

from proxydeck.connect.settings import Settings
from proxydeck.model.snapshot import Snapshot
from proxydeck.observe.observer import Observer
from proxydeck.observe.readings import Reading

from .options import Resolver
from .output import note, waiting

FromOption = Annotated[
    Path | None, typer.Option("--from", metavar="FILE", help="Read a recording, and connect to nothing.")
]


@asynccontextmanager
async def observing(settings: Settings, wanted: Collection[Reading] = ()) -> AsyncIterator[Observer]:
    # The driver takes a while to import, and --help and --from do without it.
    from proxydeck.connect.live import open_network

    network = await open_network(settings)
    observer = Observer(network)
    observer.wanted, observer.interval = wanted, settings.refresh
    try:
        yield observer
    finally:
        network.close()


def read(resolve: Resolver, recording: Path | None, wanted: Collection[Reading] = ()) -> Snapshot:
    """One snapshot in which at least one proxy answers: of now, or of a recording's last frame."""
    return sample(resolve, recording, wanted)[-1]


def sample(
    resolve: Resolver, recording: Path | None, wanted: Collection[Reading] = (), again_after: float | None = None
) -> list[Snapshot]:
    """Like `read`. With `again_after`, two snapshots that many seconds apart, for rates."""
    if recording:
        return recorded(recording, last=2 if again_after else 1)
    settings = resolve()

    async def live() -> list[Snapshot]:
        async with observing(settings, wanted) as observer:
            snapshots = [(await observer.read()).require_proxy()]
            if again_after:
                await asyncio.sleep(again_after)
                snapshots.append((await observer.read_proxies(whole=False)).require_proxy())
            return snapshots

    with waiting("Waiting for the servers"):
        snapshots = asyncio.run(live())
    warn(snapshots[-1])
    return snapshots


def recorded(path: Path, last: int) -> list[Snapshot]:
    """The last few snapshots of a recording."""
    raise NotImplementedError


def warn(snapshot: Snapshot) -> None:
    """What makes a live reading incomplete, or needs somebody's attention whatever was asked."""
    from proxydeck.actions.journal import Journal

    for proxy in snapshot.proxies:
        if proxy.error:
            note(f"warning: {proxy.error}")
    for entry in Journal().unfinished([proxy.address for proxy in snapshot.proxies]):
        note(f"warning: {entry.reminder}")


def all_recorded(path: Path) -> Iterator[Snapshot]:
    raise NotImplementedError
