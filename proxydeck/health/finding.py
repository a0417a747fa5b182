"""What a check finds, and what the doctor reports of it."""

from typing import NamedTuple

from proxydeck.frozen import frozen
from proxydeck.model.address import Address
from proxydeck.model.condition import Condition
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import StrEnum, listing, plural
from proxydeck.observe.symptoms import Service


class Severity(StrEnum):
    """How serious a finding is. The worst comes first."""

    # Queries are failing, data is at risk, or failover does not work.
    CRITICAL = "critical"
    # Something is out of service, or the next failure, LOAD or restart will hurt.
    WARNING = "warning"
    # A trade-off, or something done on purpose that should not be forgotten.
    INFO = "info"

    @property
    def order(self) -> int:
        return list(Severity).index(self)


class Evidence(NamedTuple):
    """One occurrence of a check's problem."""

    message: str
    # What a person can do about it.
    fix: str
    node: Address | None = None
    # If set, this replaces the check's usual severity.
    severity: Severity | None = None
    # These are set if a fix is safe. `repair` ends the sentence "`doctor --fix CODE` ...", and `value` is passed to the
    # fix.
    repair: str = ""
    value: str = ""
    # A check of the whole proxy sets this to the writer hostgroup of the cluster concerned.
    cluster: int | None = None
    service: Service | None = None

    def causing(self, condition: Condition, cause: str | None = None) -> "Evidence":
        """The same evidence, as the reason for a condition. `cause` replaces the message in the header."""
        return self._replace(service=Service(condition, cause=self.message if cause is None else cause))


class Undecided(NamedTuple):
    """What a check gives where it cannot tell whether its problem is there."""

    reason: str


@frozen
class Finding:
    code: str
    severity: Severity
    node: Address | None
    # What was found.
    message: str
    cost: str
    fix: str
    # The writer hostgroup of the cluster concerned. None for a finding about a whole proxy.
    cluster: int | None = None
    # The proxies on which it was seen.
    proxies: tuple[Address, ...] = ()
    # Whether `doctor --fix` can plan the fix, and what that needs to know, such as the value to set.
    fixable: bool = False
    value: str = ""
    # For a finding that causes a condition: which one, what clients experience, and the cause as far as it is known.
    service: Service | None = None
    # The code of the finding from which this one follows. It is then left out of the list.
    explained_by: str = ""

    @property
    def condition(self) -> Condition:
        return self.service.condition if self.service else Condition.HEALTHY

    def place(self, snapshot: Snapshot) -> str:
        """Words that name the finding's cluster and proxies. Each is left out if there is no other possibility."""
        cluster = next((c for c in snapshot.clusters if c.definition.writer == self.cluster), None)
        words = [f"in {cluster.definition.name}"] if cluster and len(snapshot.clusters) > 1 else []
        if len(self.proxies) < len(snapshot.answering):
            words.append(f"on {listing(self.proxies)}")
        return " ".join(words)


class Gap(NamedTuple):
    """Checks that could not run, or saw only part of what they look at."""

    reason: str
    codes: tuple[str, ...]
    # True if the checks did run, but only on the servers that answered.
    partial: bool = False
    # The writer hostgroup of the cluster concerned, if it is only one.
    cluster: int | None = None

    def __str__(self) -> str:
        return f"NOT EXAMINED  {self.reason} This affects {plural(len(self.codes), 'check')}."
