"""A cluster as one proxy routes it: each node with its true role."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property

from proxydeck.frozen import frozen
from proxydeck.model.address import Address
from proxydeck.model.config import OFFLINE_SOFT, Definition, Kind, PoolRow, Server
from proxydeck.model.monitor import Check, Facts, Health, Verdict
from proxydeck.model.node import NodeState
from proxydeck.model.text import StrEnum, plural

SEEMS_DOWN = "It does not answer proxydeck, and ProxySQL has not checked it lately"

# Galera pauses replication when a node's queue has this many transactions, unless it is set otherwise.
_LONG_QUEUE = 16


class Role(StrEnum):
    WRITER = "writer"
    STANDBY = "standby"
    READER = "reader"
    # A server of a plain hostgroup.
    SERVER = "server"
    OFFLINE = "offline"
    FAILING = "failing"
    MISSING = "missing"

    @property
    def present(self) -> bool:
        return self in (Role.WRITER, Role.STANDBY, Role.READER, Role.SERVER)


def role_of(definition: Definition, rows: Iterable[Server]) -> Role:
    """A node's role, from all of its rows.

    The status alone misleads: ProxySQL shows a healthy standby as SHUNNED and a dead node as ONLINE.
    """
    own = {row.hostgroup: row for row in rows}
    if not own:
        return Role.MISSING
    online = {group for group, row in own.items() if row.online}
    if definition.writer in online:
        return Role.WRITER if definition.has_writer else Role.SERVER
    if definition.offline in own or (definition.script and not own.keys().isdisjoint(definition.script.parking)):
        return Role.OFFLINE
    return Role.STANDBY if definition.backup in online else _role_without_writing(definition, own, online)


def _role_without_writing(definition: Definition, own: Mapping[int, Server], online: Collection[int]) -> Role:
    """The role of a node that is neither a writer, nor in the backup or the offline hostgroup."""
    script, writer_row = definition.script, own.get(definition.writer)
    if definition.kind is not Kind.GALERA and definition.reader in online and (writer_row is None or writer_row.soft):
        candidate = script and not own.keys().isdisjoint([definition.writer, *script.lists[:1]])
        return Role.STANDBY if candidate else Role.READER
    if any(row.soft for row in own.values()) or (script and own.keys().isdisjoint(definition.serving_hostgroups)):
        return Role.OFFLINE
    if set(own) == {definition.reader} and online:
        return Role.READER
    return Role.FAILING


@frozen
class Member:
    address: Address
    role: Role
    reason: str
    weight: int
    serves_reads: bool
    drained: bool
    # The standby that would be elected if a writer failed now.
    next_in_line: bool
    # An absent node that will become the writer as soon as it is healthy again.
    takes_writer_back: bool
    # Its runtime rows; for a missing node, those in memory.
    rows: Sequence[Server]
    pool: Sequence[PoolRow]
    checks: Sequence[Check]
    checks_stale: bool
    # What the monitor has concluded about the node. None if the node is not being checked, and its rows match no
    # verdict.
    verdict: Verdict | None
    # None without a node login.
    state: NodeState | None
    # How many transactions it is behind the most advanced node with the same cluster UUID. The nodes are read a moment
    # apart, so this is not exact. For an asynchronous replica it is the seconds by which it is behind its source.
    lag: int | None
    # How many connections are still in use in the writer hostgroup, although the node has stopped being a writer.
    left_behind: int = 0
    # Why ProxySQL sends nothing to it although it is placed to take traffic.
    why_unusable: str | None = None
    # What is wrong with it although ProxySQL goes on sending it traffic.
    why_unfit: str | None = None
    # Whether it does not answer our own login, while ProxySQL has no recent check of it that says otherwise.
    seems_down: bool = False
    # The member from which it replicates asynchronously.
    source: Address | None = None
    # Several servers on one machine have its host name.
    shares_name: bool = False

    @property
    def name(self) -> str | None:
        return self.state.name if self.state else None

    @property
    def called(self) -> str:
        """Its name if that is known and tells it from the others, or else its address."""
        return self.name if self.name and not self.shares_name else str(self.address)

    @property
    def lacks_quorum(self) -> bool:
        if self.facts:
            return not self.facts.has_quorum
        return bool(self.checks) and not self.checks_stale and self.checks[-1].refused_without_quorum

    @property
    def queue_in_sync(self) -> int:
        """The transactions that it has yet to apply, if the cluster waits for it."""
        return self.facts.queue if self.facts and self.facts.in_sync else 0

    @property
    def used(self) -> int:
        return sum(row.used for row in self.pool)

    @property
    def is_shunned_for_lag(self) -> bool:
        return any(row.status == "SHUNNED_REPLICATION_LAG" for row in self.pool)

    @property
    def failed_check(self) -> bool:
        return bool(self.checks) and self.checks[-1].facts is None

    @property
    def is_down_for_maintenance(self) -> bool:
        """Whether it is drained, and not in working order."""
        return self.drained and (self.failed_check or not self.role.present)

    @property
    def lacks_checks(self) -> bool:
        """ProxySQL stops checking a node that is down, which does not matter while that node is drained."""
        return self.checks_stale and not self.is_down_for_maintenance

    @property
    def returning(self) -> bool:
        """Whether it is out of service although its last check passed. The monitor is then about to bring it back."""
        passed = not (self.failed_check or self.checks_stale)
        healthy = self.verdict is not None and self.verdict.health in (Health.WRITABLE, Health.READ_ONLY)
        # A monitor leaves a row closed if that is how the node was drained, and not by its weight.
        stays_closed = self.drained and any(row.status == OFFLINE_SOFT and row.weight for row in self.rows)
        return self.role in (Role.OFFLINE, Role.FAILING) and passed and healthy and not stays_closed

    @property
    def latency_us(self) -> int | None:
        """The ping time, or None if the last check failed. ProxySQL keeps showing the last good ping of a dead node."""
        return None if self.failed_check else max((row.latency_us for row in self.pool), default=0) or None

    @property
    def label(self) -> str:
        return role_label(self.role, reads=self.serves_reads, drained=self.drained)

    @property
    def last_facts(self) -> Facts | None:
        """What ProxySQL's last check found, if that is recent."""
        return self.checks[-1].facts if self.checks and not (self.checks_stale or self.seems_down) else None

    @property
    def facts(self) -> Facts | None:
        """What the node tells our own login, or else what ProxySQL's last check found."""
        return (self.state.facts if self.state else None) or self.last_facts

    @property
    def synced(self) -> bool:
        """Whether it is a full member. With a node login the node itself is asked; otherwise a recent check counts."""
        facts = self.state.facts if self.state else self.last_facts
        return facts is not None and facts.in_sync

    @property
    def state_word(self) -> str:
        """The node's state in a word or two."""
        if self.facts:
            return self.facts.summary
        if self.state and not self.state.error:
            return self.state.not_a_member
        if self.lacks_quorum:
            return "no quorum"
        return "no reply" if self.failed_check or self.seems_down else "unknown"


def role_label(role: Role, *, reads: bool, drained: bool) -> str:
    if drained:
        return f"{role}, drained"
    return f"{role}, reads" if reads and role is not Role.READER else str(role)


@frozen
class Cluster:
    definition: Definition
    # Writers first, then by role and rank.
    members: tuple[Member, ...]
    # Whether writes are queueing in ProxySQL, as they do during the pause in a switch.
    paused: bool = False
    # Whether something would notice that a node has failed.
    watched: bool = True

    @cached_property
    def by_address(self) -> Mapping[Address, Member]:
        return {member.address: member for member in self.members}

    def sources_of(self, member: Member) -> list[Address]:
        """The members through which it gets its changes, the furthest first. A writer is shown as having none."""
        found: list[Address] = []
        while member.source and member.role is not Role.WRITER and member.source not in found:
            found.insert(0, member.source)
            member = self.by_address[member.source]
        return found

    @cached_property
    def as_tree(self) -> Sequence[Member]:
        """The members, with each replica after its source."""
        place = {member.address: number for number, member in enumerate(self.members)}
        return sorted(self.members, key=lambda m: [place[node] for node in (*self.sources_of(m), m.address)])

    @property
    def writers(self) -> tuple[Address, ...]:
        return tuple(member.address for member in self.members if member.role is Role.WRITER)

    @property
    def readers(self) -> tuple[Address, ...]:
        return tuple(member.address for member in self.members if member.serves_reads)

    @property
    def health(self) -> dict[Address, Verdict]:
        return {member.address: member.verdict for member in self.members if member.verdict}

    @cached_property
    def serving(self) -> tuple[Member, ...]:
        """Nodes that are placed to take traffic, and that can take it."""
        placed = (member for member in self.members if member.role.present and not member.drained)
        return tuple(m for m in placed if not (m.failed_check or m.seems_down or m.lacks_quorum or m.why_unusable))

    @cached_property
    def lacks_quorum(self) -> bool:
        """Whether every node whose state is known is without quorum."""
        known = [member for member in self.members if member.facts or member.lacks_quorum]
        return bool(known) and all(member.lacks_quorum for member in known)

    @property
    def with_long_queue(self) -> Member | None:
        """The node that is most likely the one to have paused replication, if commits hang."""
        member = max(self.members, key=lambda each: each.queue_in_sync, default=None)
        return member if member and member.queue_in_sync >= _LONG_QUEUE else None

    @property
    def lacks_writer(self) -> bool:
        """ProxySQL does not replace a writer after one slow check, so such a writer still counts."""
        writers = (m for m in self.members if m.role is Role.WRITER and not m.drained and not m.why_unusable)
        have_failed = (m.failed_check and m.verdict and m.verdict.health is Health.OFFLINE for m in writers)
        return self.definition.has_writer and all(have_failed)

    @property
    def lacks_server(self) -> bool:
        """For a plain hostgroup. A firewall can keep us from a server that ProxySQL reaches, so that proves nothing."""
        is_unproven = any(m.seems_down and m.role.present and not m.drained for m in self.members)
        return not (self.definition.has_writer or self.serving or is_unproven)

    @property
    def has_too_many_writers(self) -> bool:
        return len(self.writers) > max(1, self.definition.max_writers)

    @property
    def is_pausing(self) -> bool:
        """Whether writes are paused, or all reads are."""
        rows = (row for member in self.members if not member.drained for row in member.rows)
        return self.paused or (not self.readers and any(r.soft and r.hostgroup == self.definition.reader for r in rows))

    @property
    def summary(self) -> str:
        return f"{len(self.serving)} of {plural(len(self.members), 'node')} serving"
