"""What the latest looks at a proxy's process list have found running."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from proxydeck.model.frame import Cell, Record
from proxydeck.model.text import number

# A run is remembered for this many seconds after a look last found it.
_REMEMBERED_SECONDS = 4


class SeenRun(NamedTuple):
    """One session's run of a statement, as it was last found. Of sessions that run the same text, it is the oldest."""

    row: Record
    # The time and the number of that look, and how many connections the proxy had discarded by then.
    at: float
    look: int
    discards: int

    @property
    def age(self) -> float:
        return number(self.row["time_ms"]) / 1000


class Streak(NamedTuple):
    """The first of the looks that have all found a statement: its time, its number, and the session that it found."""

    at: float
    look: int
    session: Cell


def _statement(row: Record) -> tuple[Cell, Cell]:
    return row["user"], row["info"]


class Sightings:
    def __init__(self) -> None:
        self.looks = 0
        self._runs: Mapping[tuple[Cell, ...], SeenRun] = {}
        self._present: Mapping[tuple[Cell, Cell], Record] = {}
        self._found_before: set[tuple[Cell, Cell]] = set()
        self._since: Mapping[tuple[Cell, Cell], Streak] = {}

    def take(self, rows: Sequence[Record], at: float, discards: int) -> None:
        self.looks += 1
        earlier = {key: run for key, run in self._runs.items() if at - run.at <= _REMEMBERED_SECONDS}
        self._found_before = {_statement(run.row) for run in earlier.values()}
        self._present = {_statement(row): row for row in rows}
        new = {key: Streak(at, self.looks, row["session"]) for key, row in self._present.items()}
        self._since = {key: self._since.get(key, streak) for key, streak in new.items()}
        self._runs = earlier | {
            (*_statement(row), row["session"]): SeenRun(row, at, self.looks, discards) for row in rows
        }

    def forget(self) -> None:
        """Without a look, nothing shows which of the runs go on."""
        self._runs, self._since = {}, {}

    def streak(self, row: Record) -> Streak:
        return self._since[_statement(row)]

    def was_found_before(self, row: Record) -> bool:
        return _statement(row) in self._found_before

    @property
    def runs(self) -> Sequence[SeenRun]:
        """Those on a node, the last found last."""
        return sorted((run for run in self._runs.values() if run.row["srv_host"]), key=lambda run: run.look)

    def is_over(self, run: SeenRun) -> bool:
        """The process list is read with one row for each text, so an older session can hide a run."""
        present = self._present.get(_statement(run.row))
        return present is None or number(present["session"]) > number(run.row["session"])
