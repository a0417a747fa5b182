"""What places the servers of a topology: ProxySQL's checks of the nodes, and what its monitor concludes from them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from enum import Enum
from typing import NamedTuple, Protocol

from proxydeck.model.address import Address
from proxydeck.model.config import Definition, Kind, Server
from proxydeck.model.frame import Table

# Gives a proxy's table by its name. A table that was not read is empty.
Tables = Callable[[str], Table]


class Health(Enum):
    WRITABLE = "writable"
    READ_ONLY = "read-only"
    # The node is taken out at once, which cuts its connections.
    OFFLINE = "offline"
    # The node gets no new work, and its open transactions can end.
    MAINTENANCE = "maintenance"


class Verdict(NamedTuple):
    """What the monitor concludes about a node."""

    health: Health
    reason: str = ""
    # True if ProxySQL would still make this node the writer when no healthy node is left.
    last_resort: bool = False


class Facts(Protocol):
    """What a node answered to a check. Each topology has facts of its own, and answers these questions from them."""

    @property
    def read_only(self) -> bool: ...

    @property
    def may_be_read_only(self) -> bool:
        """Whether read_only is the usual state of most nodes."""

    @property
    def rejects(self) -> bool:
        """Whether it has been told to reject queries."""

    @property
    def maintenance(self) -> bool: ...

    @property
    def queue(self) -> int:
        """The number of transactions that it has received and not yet applied."""

    @property
    def has_quorum(self) -> bool:
        """Whether it is in a part of the cluster that may commit."""

    @property
    def in_sync(self) -> bool:
        """Whether it is a full member of a working cluster."""

    @property
    def takes_writes(self) -> bool:
        """Whether a write that was sent to it now would be accepted."""

    @property
    def membership(self) -> str:
        """Its place in the cluster in one word, such as Synced or Donor."""

    @property
    def summary(self) -> str:
        """Its state in one word: what keeps it from serving, or else its membership."""

    @property
    def values(self) -> Mapping[str, object]:
        """Every fact by its name, for JSON and TSV."""

    @property
    def in_words(self) -> Mapping[str, str]:
        """Every fact by its name, as text for people to read."""

    def verdict(self, max_behind: int) -> Verdict:
        """What the monitor concludes from these facts alone."""

    def why_not_writer(self, *, ignore_read_only: bool = False) -> str | None:
        """Why the node should not be made the writer, or None. This may be stricter than ProxySQL."""


class Check(NamedTuple):
    """One check of one node. A failed check has no facts: the values that ProxySQL logs for it are placeholders."""

    address: Address
    # Seconds since the epoch, on the proxy's clock.
    at: float
    took: float | None
    facts: Facts | None
    error: str | None = None
    # Whether the error is one with which a node refuses statements because it has no quorum.
    refused_without_quorum: bool = False

    @property
    def timed_out(self) -> bool:
        """Whether the check timed out or could not connect. The monitor acts only after several of these in a row."""
        return self.error is not None and self.error.lower().startswith("timeout")


def refuses_login(check: Check) -> bool:
    return "Access denied" in (check.error or "")


def failure(check: Check) -> str:
    """Why a check failed, in a few words."""
    error = check.error or ""
    if refuses_login(check):
        return "refuses the monitor's login"
    if check.refused_without_quorum:
        return "refuses statements, as a node without quorum does"
    if "creating new connection" in error or error.startswith("Can't connect"):
        return "cannot connect"
    return "does not answer in time" if check.timed_out else f"check failed: {error}"


def outcome(check: Check, max_behind: int) -> str:
    return check.facts.verdict(max_behind).reason if check.facts else failure(check)


def is_usual(facts: Facts, max_behind: int) -> bool:
    """Whether a check found nothing to remark on."""
    health = facts.verdict(max_behind).health
    return health is Health.WRITABLE or (health is Health.READ_ONLY and facts.may_be_read_only)


def failures_in_a_row(checks: Sequence[Check]) -> int:
    return next((count for count, check in enumerate(reversed(checks)) if check.facts), len(checks))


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
