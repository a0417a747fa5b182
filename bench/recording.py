"""The size of a day's recording of an idle cluster, and how fast and in how much memory it opens and seeks.

    python -m bench.recording                 record real servers for one segment (5 minutes), then measure
    python -m bench.recording --keep FILE     the same, and keep that recording
    python -m bench.recording --from FILE     measure from a kept one

The size is that of the real frames. The day-long file repeats them with their times moved.
"""

import argparse
import asyncio
import random
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from itertools import count, islice
from pathlib import Path

from proxydeck.model.frame import Frame, Table
from proxydeck.recording import demos
from proxydeck.recording.player import Player
from proxydeck.recording.reader import Recording
from proxydeck.recording.recorder import SEGMENT_FRAMES, Recorder
from proxydeck.topology.galera.monitor import CHECKS

DAY = 86400


def record_idle(path: Path) -> None:
    from tests.lab import config
    from tests.lab.filming import INTERVAL, film, open_shop, shop

    with shop() as lab, closing(Recorder(path)) as recorder:
        open_shop(lab, 5000)
        # Quick checks first, to fill the Galera log as it is on a proxy that has been up for a while.
        for interval, checks in ((50, 300), (5000, 0)):
            lab.sql(*config.set_variables({INTERVAL: interval}), "LOAD MYSQL VARIABLES TO RUNTIME")
            lab.wait_until(lambda checks=checks: len(lab.sql(f"SELECT 1 FROM {CHECKS}")) >= checks, 120)

        def take(frame: Frame) -> None:
            if recorder.frames < SEGMENT_FRAMES:
                recorder.add(frame)

        asyncio.run(film(lab, take, lambda: lab.wait_until(lambda: recorder.frames >= SEGMENT_FRAMES, 900)))


def moved(frames: list[Frame], start: float) -> list[Frame]:
    """The frames, as if recorded from `start` on."""
    shift, logs = start - frames[0].at, {}

    def log(table: Table) -> Table:
        if id(table) not in logs:
            at = table.columns.index("time_start_us")
            rows = tuple((*row[:at], str(int(row[at] or 0) + int(shift * 1e6)), *row[at + 1 :]) for row in table.rows)
            logs[id(table)] = Table(table.columns, rows)
        return logs[id(table)]

    def move(frame: Frame) -> Frame:
        proxies = (
            replace(p, at=p.at + shift, tables={**p.tables, CHECKS: log(p.tables[CHECKS])}) for p in frame.proxies
        )
        return Frame(frame.at + shift, tuple(proxies), tuple(replace(n, at=n.at + shift) for n in frame.nodes))

    return list(map(move, frames))


def lengthen(idle: list[Frame], length: int, path: Path) -> None:
    """Idle, with the demo's crash every three hours, so that a seek has a history to rebuild."""
    crash, at = list(demos.open_demo("crash").frames()), idle[0].at
    with closing(Recorder(path)) as recorder:
        for turn in count():
            for frame in islice(moved(crash if turn % 36 == 5 else idle, at), length - recorder.frames):
                recorder.add(frame)
                at = frame.at + 1
            if recorder.frames == length:
                return


def timed(work) -> float:
    """Processor time, which other work on the machine hardly changes. The file is in the page cache."""
    started = time.process_time()
    work()
    return time.process_time() - started


def measure(path: Path) -> None:
    players = []
    opening = timed(lambda: players.append(Player(Recording(path))))
    [player], chance = players, random.Random(0)
    seeks = sorted(timed(lambda: player.seek(chance.uniform(player.start, player.end))) for _ in range(21))
    player.seek(player.start)
    jump = max(timed(player.next_change) for _ in range(20))
    story = timed(lambda: sum(1 for _ in player.recording.changes()))
    # Unlike getrusage, this does not count the process that started us.
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    print(
        f"{(player.end - player.start) / 3600:4.0f} h, {path.stat().st_size / 1e6:4.1f} MB: open {opening:.2f} s; "
        f"seek {seeks[10]:.2f} s median, {seeks[-1]:.2f} s worst; next change {jump:.2f} s worst; "
        f"all changes {story:.2f} s; peak memory {int(peak.split()[1]) / 1024:.0f} MiB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--keep", type=Path)
    parser.add_argument("--from", dest="source", type=Path)
    parser.add_argument("--measure", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        return measure(arguments.measure)
    with tempfile.TemporaryDirectory() as folder:
        source = arguments.source or arguments.keep or Path(folder, "idle.rec")
        if not arguments.source:
            record_idle(source)
        idle = list(Recording(source).frames())
        each = source.stat().st_size / len(idle)
        print(f"{len(idle)} real frames: {each:.0f} bytes a frame, {each * DAY / 1e6:.1f} MB a day", flush=True)
        for length in (DAY // 24, DAY):
            path = Path(folder, f"{length}.rec")
            lengthen(idle, length, path)
            # In a process of its own, so that its memory is only the player's.
            subprocess.run([sys.executable, "-m", "bench.recording", "--measure", path], check=True)


if __name__ == "__main__":
    main()
