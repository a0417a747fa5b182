"""ProxySQL's checks of the nodes, and what its monitor concludes from them."""

from collections.abc import Mapping, Sequence
from enum import Enum
from typing import NamedTuple, Protocol

from proxydeck.model.address import Address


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
