"""ProxySQL's Galera checks, and what its monitor concludes from them."""

from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from proxydeck.model.address import Address
from proxydeck.model.frame import Record, Table
from proxydeck.model.text import number

DONOR, SYNCED = 2, 4
_STATES = {0: "Initialized", 1: "Joining", DONOR: "Donor", 3: "Joined", SYNCED: "Synced"}


class Facts(NamedTuple):
    """What a node answered to a check."""

    primary: bool = True
    read_only: bool = False
    queue: int = 0
    state: int = SYNCED
    desync: bool = False
    rejects: bool = False
    donor_rejects: bool = False
    maintenance: bool = False

    @property
    def state_name(self) -> str:
        return _STATES.get(self.state, f"state {self.state}")

    @property
    def unfit_to_write(self) -> str | None:
        """Why the node should not be made the writer. This is stricter than ProxySQL, which would elect a donor."""
        verdict = judge_facts(self._replace(queue=0), 0)
        if verdict.health is not Health.WRITABLE:
            return verdict.reason
        return None if self.state == SYNCED else f"{self.state_name}, not Synced"


class Check(NamedTuple):
    """A failed check has no facts: the values that ProxySQL logs for it are placeholders."""

    address: Address
    # Seconds since the epoch, on the proxy's clock.
    at: float
    took: float | None
    facts: Facts | None
    error: str | None = None

    @property
    def timed_out(self) -> bool:
        """Also true of every failure to connect. The monitor acts only on several of these in a row."""
        return self.error is not None and self.error.lower().startswith("timeout")


class Health(Enum):
    WRITABLE = "writable"
    READ_ONLY = "read-only"
    # Taken out at once, cutting its connections.
    OFFLINE = "offline"
    # Taken out softly, by pxc_maint_mode.
    MAINTENANCE = "maintenance"


class Verdict(NamedTuple):
    health: Health
    reason: str = ""
    # With no healthy node left, ProxySQL makes such a node the writer all the same.
    last_resort: bool = False


def judge_facts(facts: Facts, max_behind: int) -> Verdict:
    usable = not (facts.rejects or facts.read_only or facts.donor_rejects)
    if not facts.primary:
        return Verdict(Health.OFFLINE, "not in the Primary component", usable)
    if facts.desync:
        return Verdict(Health.OFFLINE, "wsrep_desync is on", usable)
    if facts.state != SYNCED and (facts.state != DONOR or facts.donor_rejects):
        return Verdict(Health.OFFLINE, f"{facts.state_name}, not Synced", usable)
    if facts.rejects:
        return Verdict(Health.OFFLINE, "rejects queries")
    if facts.maintenance:
        return Verdict(Health.MAINTENANCE, "pxc_maint_mode is on", usable)
    if facts.read_only and facts.queue > max_behind:
        return Verdict(Health.OFFLINE, f"read-only and {facts.queue} transactions behind (limit {max_behind})")
    if facts.read_only:
        return Verdict(Health.READ_ONLY, "read_only is on")
    return Verdict(Health.WRITABLE, facts.state_name)


def judge(checks: Sequence[Check], max_behind: int, max_timeouts: int) -> Verdict | None:
    """The monitor's standing decision on a node, from its checks, oldest first. None if it has made none."""
    for timeouts, check in enumerate(reversed(checks), start=1):
        if check.facts is not None:
            return judge_facts(check.facts, max_behind)
        if not check.timed_out or timeouts >= max_timeouts:
            return Verdict(Health.OFFLINE, failure(checks[-1]))
    return None


def failure(check: Check) -> str:
    """Why a check failed, in a few words."""
    error = check.error or ""
    if "Access denied" in error:
        return "refuses the monitor's login"
    if "creating new connection" in error:
        return "cannot connect"
    return "does not answer in time" if check.timed_out else f"check failed: {error}"


def outcome(check: Check, max_behind: int) -> str:
    return judge_facts(check.facts, max_behind).reason if check.facts else failure(check)


def failures_in_a_row(checks: Sequence[Check]) -> int:
    return next((count for count, check in enumerate(reversed(checks)) if check.facts), len(checks))


def read_check(row: Record) -> Check:
    address = Address(row.get("hostname") or "", number(row.get("port")))
    at = number(row.get("time_start_us")) / 1e6
    if error := row.get("error"):
        return Check(address, at, None, None, error)
    facts = Facts(
        row.get("primary_partition") == "YES",
        row.get("read_only") == "YES",
        number(row.get("wsrep_local_recv_queue")),
        number(row.get("wsrep_local_state")),
        row.get("wsrep_desync") == "YES",
        row.get("wsrep_reject_queries") == "YES",
        row.get("wsrep_sst_donor_rejects_queries") == "YES",
        row.get("pxc_maint_mode") == "YES",
    )
    return Check(address, at, number(row.get("success_time_us")) / 1e6, facts)


def read_checks(table: Table) -> dict[Address, list[Check]]:
    """Each node's checks, oldest first."""
    nodes: dict[Address, list[Check]] = {}
    for check in sorted(map(read_check, table.records()), key=lambda check: check.at):
        nodes.setdefault(check.address, []).append(check)
    return nodes
