"""`snapshot`, `record`, `replay` and `demo`."""

import asyncio
import math
from collections.abc import Sequence
from contextlib import closing, suppress
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from proxydeck.commands.console import MouseOption, ThemeOption, with_display_options
from proxydeck.commands.support import source
from proxydeck.commands.support.acting import stopping
from proxydeck.commands.support.options import ConnectionOptions, FormatOption, checked_seconds
from proxydeck.commands.support.output import Format, print_records, try_to_note, waiting
from proxydeck.errors import InputError
from proxydeck.model.events import Event
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import clock, listing, plural
from proxydeck.settings.precedence import Resolver
from proxydeck.settings.values import Settings

if TYPE_CHECKING:
    from proxydeck.recording.player import Player
    from proxydeck.recording.recorder import Recorder

NewFile = Annotated[Path, typer.Argument(metavar="FILE", help="The file to create.")]
RedactOption = Annotated[
    bool, typer.Option("--redact", help="Replace hosts, users, schemas, comments and query text, for a bug report.")
]
OverwriteOption = Annotated[bool, typer.Option("--overwrite", help="Replace FILE if it exists.")]


def snapshot(
    resolve: ConnectionOptions,
    recording: source.RecordingOptions,
    file: NewFile,
    redact: RedactOption = False,
    overwrite: OverwriteOption = False,
) -> None:
    """Save one moment of the proxies and the nodes to a file."""
    from proxydeck.recording.recorder import WANTED, Recorder

    _check_target(file, overwrite, recording)
    frame = source.read(resolve, recording, WANTED).frame
    with closing(Recorder(file, redact, overwrite)) as recorder:
        recorder.add(frame)
    _report(recorder)


def record(
    resolve: ConnectionOptions,
    recording: source.RecordingOptions,
    file: NewFile,
    duration: Annotated[float | None, typer.Option(metavar="SECONDS", help="Stop after this long.")] = None,
    redact: RedactOption = False,
    overwrite: OverwriteOption = False,
) -> None:
    """Record the proxies and the nodes until Ctrl+C. With --from, copy part of a recording, or redact it."""
    from proxydeck.recording.recorder import Recorder

    if duration is not None:
        checked_seconds("--duration", duration)
    _check_target(file, overwrite, recording)
    settings = None if recording else resolve()
    with closing(Recorder(file, redact, overwrite)) as recorder:
        if recording:
            _copy(recording, recorder, duration or math.inf)
        elif settings:
            asyncio.run(_record_live(settings, recorder, duration))
    _report(recorder)


def replay(
    resolve: ConnectionOptions,
    file: Annotated[
        Path | None,
        typer.Argument(metavar="[FILE]", help="A recording or a snapshot. Default: what watch kept for the proxies."),
    ] = None,
    at: source.AtOption = None,
    theme: ThemeOption = None,
    mouse: MouseOption = None,
) -> None:
    """Open the console on a recording. Actions are rehearsed in a sandbox, and no server is contacted."""
    from proxydeck.recording.joined import open_recording
    from proxydeck.recording.player import Player
    from proxydeck.recording.times import parse_time

    path = file or _kept_folder(resolve)
    player = Player(open_recording(path))
    if at is not None or path.is_dir():
        player.seek(parse_time("end" if at is None else at, player.start, player.end, near_end=path.is_dir()))
        player.playing = False
    _open(player, resolve, theme, mouse, demo=False)


def demo(
    resolve: ConnectionOptions,
    scenario: Annotated[str | None, typer.Argument(metavar="[SCENARIO]", help="Default: crash.")] = None,
    list_: Annotated[bool, typer.Option("--list", help="List the scenarios.")] = False,
    theme: ThemeOption = None,
    mouse: MouseOption = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Open the console on a recorded incident, where every action can be tried. It needs no server."""
    from proxydeck.recording import demos
    from proxydeck.recording.player import Player

    if not list_:
        return _open(
            Player(demos.open_demo(demos.DEFAULT if scenario is None else scenario)), resolve, theme, mouse, demo=True
        )
    opened = {name: demos.open_demo(name) for name in demos.NAMES}
    records = [
        {"name": name, "seconds": round(each.end - each.start), "title": each.header.title, "file": str(each.path)}
        for name, each in opened.items()
    ]
    print_records(form, "scenarios", records, ("name", "seconds", "title"))


def _kept_folder(resolve: Resolver) -> Path:
    from proxydeck.recording.kept import find_folder

    proxies = resolve.without_secrets().proxies
    if folder := find_folder(proxies):
        return folder
    raise InputError(
        f"`proxydeck watch` has kept nothing for {listing(proxies)} that this account can read. "
        "Give a FILE, or name the proxy as watch does."
    )


def _open(player: "Player", resolve: Resolver, theme: str | None, mouse: bool | None, demo: bool) -> None:
    from proxydeck.tui.launch import open_replay

    open_replay(player, with_display_options(resolve.without_secrets(), theme, mouse), demo=demo)


def _check_target(file: Path, overwrite: bool, recording: source.Recorded | None) -> None:
    from proxydeck.recording.recorder import check_target

    with suppress(OSError):
        if recording and file.samefile(recording.path):
            raise InputError(f"{file} is the recording being read. Choose another name for the copy.")
    check_target(file, overwrite)


def _copy(recording: source.Recorded, recorder: "Recorder", duration: float) -> None:
    opened, at = recording.open()
    since = opened.start if at is None else at
    with waiting("Copying"):
        for frame in takewhile(lambda frame: frame.at <= since + duration, opened.frames(since)):
            recorder.add(frame)


async def _record_live(settings: Settings, recorder: "Recorder", duration: float | None) -> None:
    from proxydeck.recording.recorder import WANTED
    from proxydeck.watch.loop import keep_watching, short_history

    async def duty(snapshot: Snapshot, events: Sequence[Event]) -> None:
        recorder.add(snapshot.frame, events)
        for event in (event for event in events if event.kind == "proxy"):
            try_to_note(f"{clock(event.at)} {event.what}. The recording goes on.")

    async with source.observing(settings, WANTED) as observer:
        observer.counts_clients = True
        with waiting("Waiting for the servers"):
            first = await source.print_warnings(observer, await observer.read())
        with stopping() as stop:
            if duration:
                asyncio.get_running_loop().call_later(duration, stop.set)
            try_to_note(f"Recording to {recorder.path}. Ctrl+C ends it.")
            await keep_watching(observer, first, short_history(), [duty], stop)


def _report(recorder: "Recorder") -> None:
    if recorder.frames:
        try_to_note(
            f"Wrote {plural(recorder.frames, 'frame')} to {recorder.path} ({math.ceil(recorder.size / 1000)} kB)."
        )
    else:
        try_to_note("Stopped before the first frame. No file was written.")
