"""What changed between two snapshots, with the check that explains it."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from proxydeck.model.address import Address
from proxydeck.model.cluster import Cluster, Member, Role
from proxydeck.model.health import Check, Health, failure, failures_in_a_row, judge_facts, outcome
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import listing


class Event(NamedTuple):
    # On our clock.
    at: float
    # check, move, weight, writer or proxy
    kind: str
    what: str
    why: str = ""
    # The cluster's writer hostgroup.
    cluster: int | None = None
    node: Address | None = None
    # Whether it is a turn for the worse.
    bad: bool = False
    # For a change of writer: seconds for which no usable writer was in place, as far as checks and polls show.
    gap: float | None = None


def check_changes(checks: Iterable[Check], max_behind: int, skew: float, cluster: int | None) -> Iterator[Event]:
    """An event for each of one node's checks that came out unlike the one before."""
    for before, after in pairwise(checks):
        if (before.facts, before.error) == (after.facts, after.error) or _gist(before, max_behind) == _gist(
            after, max_behind
        ):
            continue
        fit = after.facts is not None and judge_facts(after.facts, max_behind).health is Health.WRITABLE
        what = f"{after.address} check: {outcome(after, max_behind)}"
        yield Event(
            after.at - skew, "check", what, f"was: {outcome(before, max_behind)}", cluster, after.address, not fit
        )


def _gist(check: Check, max_behind: int) -> str:
    """The outcome without its figures, so that a queue that keeps growing is one event."""
    return "".join(char for char in outcome(check, max_behind) if not char.isdigit())


def proxy_changes(before: Snapshot, after: Snapshot) -> Iterator[Event]:
    errors = {proxy.address: proxy.error for proxy in before.proxies}
    for proxy in after.proxies:
        if proxy.error and proxy.frame.at and not errors.get(proxy.address):
            yield Event(after.at, "proxy", f"proxy {proxy.address} stopped answering", proxy.error, bad=True)
        elif not proxy.error and errors.get(proxy.address):
            yield Event(after.at, "proxy", f"proxy {proxy.address} answers")


def member_changes(before: Cluster, after: Cluster, at: float) -> Iterator[Event]:
    group = after.definition.writer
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
            yield Event(at, "move", what, _why_moved(old, new), group, address, not new.role.present)


def writer_change(before: Cluster, after: Cluster, at: float, vacant_since: float | None) -> Event | None:
    if set(before.writers) == set(after.writers):
        return None
    gap = at - vacant_since if vacant_since is not None and after.writers else None
    why = _why_writer_changed(before, after)
    if gap is not None:
        why += f"; no usable writer for {gap:.1f} s"
    what = f"writer {listing(before.writers)} -> {listing(after.writers)}"
    node = next(iter(after.writers or before.writers))
    unplanned = not after.writers or gap is not None or len(after.writers) > after.definition.max_writers
    return Event(at, "writer", what, why, after.definition.writer, node, unplanned, gap)


def unusable_since(writer: Member) -> float | None:
    """When the run of checks began that show a writer unable to take writes, on the proxy's clock."""
    since = None
    for check in reversed(writer.checks):
        if check.facts and check.facts.primary and not check.facts.rejects and not check.facts.read_only:
            break
        since = check.at
    return since


def _hostgroups(member: Member) -> str:
    if member.role is Role.MISSING:
        return "none"
    return "+".join(str(row.hostgroup) for row in member.rows if row.online) or "none online"


def _trouble(member: Member) -> str:
    if failures_in_a_row(member.checks):
        return failure(member.checks[-1])
    if member.role is Role.MISSING:
        return "absent from runtime"
    if member.verdict and member.verdict.health is not Health.WRITABLE and member.verdict.reason:
        return member.verdict.reason
    return "shunned by ProxySQL" if member.role is Role.FAILING else "taken out by a LOAD"


def _why_moved(old: Member, new: Member) -> str:
    if new.role not in (Role.WRITER, Role.STANDBY):
        return _trouble(new)
    if old.role not in (Role.WRITER, Role.STANDBY):
        return new.verdict.reason if new.verdict else ""
    return "elected" if new.role is Role.WRITER else "outranked"


def _why_writer_changed(before: Cluster, after: Cluster) -> str:
    if len(after.writers) > after.definition.max_writers:
        return "a LOAD put more nodes online than max_writers allows"
    for address in before.writers:
        member = after.by_address.get(address)
        if member is None:
            return f"{address} was removed"
        if member.role not in (Role.WRITER, Role.STANDBY):
            return f"{address}: {_trouble(member)}"
    for address in after.writers:
        old = before.by_address.get(address)
        if old and old.role not in (Role.WRITER, Role.STANDBY):
            return f"{address} is back{' and outranks the writer' if before.writers else ''}"
    reweighted = any(
        m.weight != before.by_address[m.address].weight for m in after.members if m.address in before.by_address
    )
    return "weights changed" if reweighted else "elected by rank"
