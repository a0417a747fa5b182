import gzip
import json
from contextlib import closing
from dataclasses import replace

import typer

from proxydeck.commands.main import build
from proxydeck.observe.observer import Observer
from proxydeck.recording.reader import Recording
from proxydeck.recording.recorder import WANTED, Recorder


def write(path, frames, **options):
    with closing(Recorder(path, **options)) as recorder:
        for frame in frames:
            recorder.add(frame)
    return Recording(path)


async def film(sim, seconds, happenings=None):
    """A frame a second of a simulation on a `Clock`. `happenings` are functions, by the second at which they run."""
    observer = Observer(sim, sim.clock)
    observer.wanted = WANTED
    frames = []
    for second in range(seconds):
        (happenings or {}).get(second, lambda: None)()
        frames.append((await observer.read(whole=False)).frame)
        sim.clock.advance(1)
    return frames


def documents(path):
    return [json.loads(line) for line in gzip.decompress(path.read_bytes()).splitlines()]


def pack(path, lines):
    path.write_bytes(gzip.compress("".join(json.dumps(line) + "\n" for line in lines).encode(), 1))
    return path


def with_tables(frame, **tables):
    [proxy] = frame.proxies
    return replace(frame, proxies=(replace(proxy, tables={**proxy.tables, **tables}),))


_COMMANDS = {}


def invoke(*arguments):
    """A subcommand in this process, which is far quicker than starting one. Returns its exit code or raises."""
    name = arguments[0]
    if name not in _COMMANDS:
        _COMMANDS[name] = typer.main.get_command(build([name]))
    return _COMMANDS[name].main(list(map(str, arguments)), "proxydeck", standalone_mode=False) or 0
