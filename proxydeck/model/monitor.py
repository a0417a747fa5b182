"""What places the servers of a topology: where it keeps its definitions and its log, and what it does with a check."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from proxydeck.model.address import Address
from proxydeck.model.config import Definition, Kind, Server
from proxydeck.model.frame import Table
from proxydeck.model.health import Check, Verdict

# Gives a proxy's table by its name. A table that was not read is empty.
Tables = Callable[[str], Table]
Checks = Mapping[Address, Sequence[Check]]


class Timing(NamedTuple):
    """The monitor's schedule on one proxy."""

    # Seconds from one round of checks to the next, and seconds that a check may take.
    interval: float
    timeout: float
    # The monitor gives up on a node after this many checks in a row have timed out.
    max_timeouts: int


class Log(NamedTuple):
    """One of the tables in ProxySQL's `monitor` database."""

    # Its name in a frame, and on the proxy.
    name: str
    source: str
    # The columns without which a check cannot be understood.
    needed_columns: tuple[str, ...]


class Monitor(ABC):
    """The part of a topology that reads one proxy's tables. The rest is in `topology.py`."""

    kind: Kind
    definitions_table: str
    # The first has the checks themselves.
    logs: tuple[Log, ...]
    # The variable that holds the check interval, for messages that advise changing it.
    interval_variable: str
    # `fact_names` are the keys of `Facts.values`. `fact_columns` maps a column title in the console to one of them.
    fact_names: tuple[str, ...]
    fact_columns: Mapping[str, str]
    # Whether it moves rows at runtime, so that runtime differs from memory by design.
    moves_rows = True
    # Whether it rebuilds every row at each check, and marks standbys as SHUNNED.
    rebuilds_rows = False
    # A status that stops new transactions on a row, and that the monitor itself ends at its next check. Without one,
    # a writer is never paused: the pause would outlast a proxydeck that is killed.
    pause_status: str | None = None

    @abstractmethod
    def find_definitions(self, tables: Tables, taken: Collection[int]) -> Sequence[Definition]:
        """The definitions in one layer. `taken` has the hostgroups of the kinds that come before this one."""

    @abstractmethod
    def find_checks(self, tables: Tables) -> Checks:
        """Each node's checks, oldest first."""

    @abstractmethod
    def timing(self, variables: Mapping[str, str]) -> Timing:
        """The schedule that a proxy's runtime variables give."""

    @abstractmethod
    def verdict(self, checks: Sequence[Check], definition: Definition, timing: Timing, version: str) -> Verdict | None:
        """What that version of ProxySQL concludes from a node's checks. None if it has concluded nothing yet."""

    def settle(
        self,
        definition: Definition,
        servers: Iterable[Server],
        health: Mapping[Address, Verdict],
        *,
        first_run: bool = False,
    ) -> tuple[Server, ...]:
        """The definition's rows once they have stopped moving, starting from `servers`.

        `first_run` is the round of checks after the definition first appears, as it does when ProxySQL starts.
        """
        return tuple(servers)

    def discovers(self, node: Address) -> bool:
        """Whether it may have added this node to runtime by itself, so that memory need not have it."""
        return False
