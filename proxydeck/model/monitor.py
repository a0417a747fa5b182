"""One of ProxySQL's monitors: where it keeps its definitions and its log, and what it does with its checks."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from proxydeck.model.address import Address
from proxydeck.model.config import Definition, Server
from proxydeck.model.frame import Table
from proxydeck.model.health import Check, Verdict


class Timing(NamedTuple):
    """The monitor's schedule on one proxy."""

    # Seconds from one round of checks to the next, and seconds that a check may take.
    interval: float
    timeout: float
    # A node goes offline after this many checks in a row have timed out.
    max_timeouts: int


class Monitor(ABC):
    """The part of a topology that reads one proxy's tables. The rest is in `topology.py`."""

    definitions_table: str
    log_table: str
    # The columns of the log without which a check cannot be understood.
    needed_log_columns: tuple[str, ...]
    # The variable that holds the check interval, for messages that advise changing it.
    interval_variable: str
    # `fact_names` are the keys of `Facts.values`. `fact_columns` maps a column title in the console to one of them.
    fact_names: tuple[str, ...]
    fact_columns: Mapping[str, str]

    @abstractmethod
    def read_definitions(self, table: Table) -> tuple[Definition, ...]:
        """The clusters that one layer of the definitions table describes."""

    @abstractmethod
    def read_checks(self, table: Table) -> Mapping[Address, Sequence[Check]]:
        """Each node's checks, oldest first."""

    @abstractmethod
    def timing(self, variables: Mapping[str, str]) -> Timing:
        """The schedule that a proxy's runtime variables give."""

    @abstractmethod
    def verdict(self, checks: Sequence[Check], definition: Definition, timing: Timing, version: str) -> Verdict | None:
        """What that version of ProxySQL concludes from a node's checks. None if it has concluded nothing yet."""

    @abstractmethod
    def settle(
        self,
        definition: Definition,
        servers: Iterable[Server],
        health: Mapping[Address, Verdict],
        *,
        first_run: bool = False,
    ) -> tuple[Server, ...]:
        """The definition's rows once the monitor has stopped moving them, starting from `servers`.

        `first_run` is the round of checks after the definition first appears, as it does when ProxySQL starts.
        """
