"""How the times of a proxy's statements are spread. Unlike a mean, that is hardly moved by an incident."""

from typing import NamedTuple

from proxydeck.model.frame import Table
from proxydeck.model.text import number

COMMANDS = "stats_mysql_commands_counters"
# Each column counts the statements that took up to so many seconds, and longer than those of the one before.
_BOUNDS = {
    "cnt_100us": 0.0001, "cnt_500us": 0.0005, "cnt_1ms": 0.001, "cnt_5ms": 0.005, "cnt_10ms": 0.01, "cnt_50ms": 0.05,
    "cnt_100ms": 0.1,
}  # fmt: skip
COLUMNS = ("Command", "Total_cnt", *_BOUNDS)
SELECT = f"SELECT {', '.join(COLUMNS)} FROM {COMMANDS} WHERE Total_cnt + 0 > 0"
_SHARE_OF_LONGER = 0.1


class RunTimes(NamedTuple):
    """For each command, such as UPDATE: how many have ended, and how many of them are in each column."""

    counts: dict[str, list[int]]

    @classmethod
    def of(cls, table: Table) -> "RunTimes":
        return cls({row[0] or "": [number(cell) for cell in row[1:]] for row in table.rows})

    def most_end_within(self, verb: str, runs: int) -> float | None:
        """The seconds within which nine in ten runs of one statement have ended, if the counts prove any.

        ProxySQL counts all statements of a command together, so every longer one is taken to be a run of this one.
        """
        own = [counts for command, counts in self.counts.items() if command.startswith(verb.upper())]
        longer, *columns = [sum(column) for column in zip(*own, strict=True)] or [0]
        if longer < runs:
            return None
        for seconds, count in zip(_BOUNDS.values(), columns, strict=True):
            if (longer := longer - count) <= _SHARE_OF_LONGER * runs:
                return seconds
        return None
