"""What changed between two snapshots, with the check that explains it."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from proxydeck.errors import LinkCause
from proxydeck.model.address import Address
from proxydeck.model.cluster import Cluster, Member, Role
from proxydeck.model.config import Kind
from proxydeck.model.monitor import Check, Health, failure, is_usual, outcome
from proxydeck.model.node import NodeState
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import age, clock, listing

_RETRY = "ProxySQL tries it again"
UNWATCHED = "unwatched"


class Event(NamedTuple):
    # In seconds since the epoch, on our clock.
    at: float
    # check, node, move, weight, writer, proxy or service; inferred for a change of writer that was not watched; or
    # UNWATCHED for a break in what `watch` has kept.
    kind: str
    what: str
    why: str = ""
    # The cluster's writer hostgroup.
    cluster: int | None = None
    node: Address | None = None
    # Whether things got worse.
    bad: bool = False
    # For a change of writer: seconds for which no usable writer was in place, as far as checks and polls show.
    gap: float | None = None
    # For a change of writer: the writers before it, and after it.
    writers: tuple[tuple[Address, ...], ...] = ()
    # For an event about a proxy itself.
    proxy: Address | None = None
    # For a node that has stopped answering.
    cause: LinkCause | None = None
    # For a change of writer: whether it is only that a shun has ended, which does not show that the node works.
    is_retry: bool = False

    @property
    def has_new_writer(self) -> bool:
        return bool(self.writers) and not set(self.writers[1]) <= set(self.writers[0])


class Outage(NamedTuple):
    """A time without a usable writer."""

    seconds: float
    # True if ProxySQL was queueing writes for a switch the whole time.
    paused: bool = False
    # True if the writer stayed in place, and the only sign of trouble is that its checks were slow.
    doubtful: bool = False

    @property
    def measured(self) -> float | None:
        """The length in seconds, or None if it is not reliable.

        A pause that only one reading saw may have lasted just milliseconds.
        """
        return None if self.doubtful or (self.paused and self.seconds < 1.5) else self.seconds

    def __str__(self) -> str:
        if self.doubtful:
            return f"its checks timed out for {self.seconds:.1f} s, so writes may have stalled"
        if self.paused:
            return "writes were paused " + ("briefly" if self.measured is None else f"for {self.seconds:.1f} s")
        return f"no usable writer for {self.seconds:.1f} s"


def check_changes(checks: Iterable[Check], max_behind: int, skew: float, cluster: int | None) -> Iterator[Event]:
    """An event for each check of one node whose result differs from the check before it."""
    for before, after in pairwise(checks):
        if (before.facts, before.error) == (after.facts, after.error):
            continue
        if _outcome_without_digits(before, max_behind) == _outcome_without_digits(after, max_behind):
            continue
        is_good = after.facts is not None and is_usual(after.facts, max_behind)
        old, new = (outcome(check, max_behind).removeprefix("check failed: ") for check in (before, after))
        what = f"{after.address} check: {old} -> {new}"
        yield Event(after.at - skew, "check", what, "", cluster, after.address, not is_good)


def _outcome_without_digits(check: Check, max_behind: int) -> str:
    """The digits are left out so that a queue that keeps growing makes only one event."""
    return "".join(char for char in outcome(check, max_behind) if not char.isdigit())


def break_in_watching(start: float, end: float) -> Event:
    return Event(start, UNWATCHED, f"not watched for {age(end - start)}, until {clock(end, date=True)}")


def proxy_changes(before: Snapshot, after: Snapshot) -> Iterator[Event]:
    errors = {proxy.address: proxy.error for proxy in before.proxies}
    for proxy in after.proxies:
        if proxy.error and proxy.frame.at and not errors.get(proxy.address):
            what = f"proxy {proxy.address} stopped answering"
            yield Event(after.at, "proxy", what, proxy.error, bad=True, proxy=proxy.address)
        elif not proxy.error and errors.get(proxy.address):
            yield Event(after.at, "proxy", f"proxy {proxy.address} answers", proxy=proxy.address)


def node_changes(before: Cluster, after: Cluster) -> Iterator[Event]:
    """The changes that the nodes report to our own login. These often come seconds before ProxySQL's checks."""
    for member in after.members:
        known = before.by_address.get(member.address)
        old, new = known.state if known else None, member.state
        if old is None or new is None or _membership(old) == _membership(new):
            continue
        if new.error:
            what, why = "stopped answering", new.error.removeprefix(f"Cannot connect to {new.address}: ").rstrip(".")
        elif old.error:
            what, why = "answers again", _membership(new)
        else:
            what, why = f"{_membership(old)} -> {_membership(new)}", ""
        group, bad = after.definition.writer, not (new.facts and new.facts.in_sync) and not old.error
        yield Event(new.frame.at, "node", f"{new.address} {what}", why, group, new.address, bad, cause=new.frame.cause)


def _membership(state: NodeState) -> str:
    if facts := state.facts:
        return facts.membership
    return "" if state.error else state.not_a_member


def member_changes(before: Cluster, after: Cluster, at: float) -> Iterator[Event]:
    group, pausing = after.definition.writer, before.paused or after.paused
    for address in dict.fromkeys([*after.by_address, *before.by_address]):
        old, new = before.by_address.get(address), after.by_address.get(address)
        if old is None or new is None:
            yield Event(at, "move", f"{address} {f'added as {new.role}' if new else 'removed'}", "", group, address)
            continue
        if old.weight != new.weight:
            why = "drained" if new.drained else "undrained" if old.drained else ""
            yield Event(at, "weight", f"{address} weight {old.weight} -> {new.weight}", why, group, address)
        if old.role is not new.role:
            what = f"{address} {old.role} -> {new.role}, hostgroups {_hostgroups(old)} -> {_hostgroups(new)}"
            bad = not (new.role.present or pausing or new.drained)
            yield Event(at, "move", what, _why_moved(old, new, after), group, address, bad)


def writer_change(before: Cluster, after: Cluster, at: float, gap: Outage | None) -> Event | None:
    """The event for a change of writer, or None. `gap` is the outage that ends with `after`, if there is one."""
    if set(before.writers) != set(after.writers):
        what = f"writer {listing(before.writers)} -> {listing(after.writers)}"
        why = "; ".join(filter(None, [_why_writer_changed(before, after), gap and str(gap)]))
    elif gap:
        what, why = f"writer {listing(after.writers)} is usable", str(gap)
    else:
        return None
    lost = (after.by_address.get(address) for address in before.writers)
    bad = not after.paused and (
        not after.writers
        or len(after.writers) > after.definition.max_writers
        or any(member and not member.role.present for member in lost)
    )
    node = next(iter(after.writers or before.writers))
    seconds = gap.measured if gap else None
    writers, is_retry = (before.writers, after.writers), _is_retry(before, after)
    return Event(at, "writer", what, why, after.definition.writer, node, bad, seconds, writers, is_retry=is_retry)


def _is_retry(before: Cluster, after: Cluster) -> bool:
    known = filter(None, map(before.by_address.get, after.writers))
    return not (before.writers or before.paused) and any(member.role is Role.FAILING for member in known)


def unusable_since(writer: Member) -> float | None:
    """Since when every check has shown that the writer cannot take writes, on the proxy's clock."""
    since = None
    for check in reversed(writer.checks):
        if check.facts and check.facts.takes_writes:
            break
        since = check.at
    return since


def _hostgroups(member: Member) -> str:
    if member.role is Role.MISSING:
        return "none"
    online = "+".join(str(row.hostgroup) for row in member.rows if row.online)
    return online or "+".join(f"{row.hostgroup} {row.status}" for row in member.rows)


def _trouble(member: Member) -> str:
    if member.failed_check:
        return failure(member.checks[-1]).removeprefix("check failed: ")
    if member.role is Role.MISSING:
        return "absent from runtime"
    if member.verdict and member.verdict.health is not Health.WRITABLE and member.verdict.reason:
        return member.verdict.reason
    if any(row.soft for row in member.rows):
        return "set OFFLINE_SOFT by a LOAD"
    if member.is_shunned_for_lag:
        return "shunned by max_replication_lag"
    return "shunned after failed connections" if member.role is Role.FAILING else "taken out by a LOAD"


def _why_moved(old: Member, new: Member, cluster: Cluster) -> str:
    if old.drained != new.drained and old.weight == new.weight:
        return "drained" if new.drained else "undrained"
    if old.role is Role.FAILING and new.role.present:
        return _RETRY
    if (script := cluster.definition.script) and new.role is not Role.FAILING:
        return f"a LOAD, probably by {script.name}"
    if new.role not in (Role.WRITER, Role.STANDBY, Role.SERVER):
        return _trouble(new)
    if old.role not in (Role.WRITER, Role.STANDBY):
        return new.verdict.reason if new.verdict else ""
    return "elected" if new.role is Role.WRITER else "outranked"


def _why_writer_changed(before: Cluster, after: Cluster) -> str:
    if len(after.writers) > after.definition.max_writers:
        if after.definition.kind is Kind.REPLICATION:
            return "several servers have read_only off"
        return "more nodes are online than max_writers allows, as after a LOAD or while a node rejoins"
    if after.paused or before.paused:
        return "writes are paused for a switch" if after.paused else "the pause ended"
    if why := next(_why_writers_left(before, after), None) or next(_why_writers_came(before, after), None):
        return why
    known = before.by_address
    reweighted = any(m.weight != known[m.address].weight for m in after.members if m.address in known)
    return "weights changed" if reweighted else "elected by rank"


def _why_writers_left(before: Cluster, after: Cluster) -> Iterator[str]:
    for address in before.writers:
        member = after.by_address.get(address)
        if member is None:
            yield f"{address} was removed"
        elif member.role not in (Role.WRITER, Role.STANDBY) and not member.drained:
            yield f"{address}: {_trouble(member)}"
        elif member.drained and address not in after.writers:
            yield f"{address} was drained"


def _why_writers_came(before: Cluster, after: Cluster) -> Iterator[str]:
    if _is_retry(before, after):
        yield _RETRY
    for old in filter(None, map(before.by_address.get, after.writers)):
        if old.role is Role.READER and after.definition.kind is not Kind.GALERA:
            yield f"{old.address} has read_only off"
        elif old.role not in (Role.WRITER, Role.STANDBY):
            yield f"{old.address} is back{' and outranks the writer' if before.writers else ''}"
