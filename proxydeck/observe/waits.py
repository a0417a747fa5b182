"""Which of the waiting clients are held up, be it by a proxy's own delay, and which only run a long job."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import dropwhile
from typing import NamedTuple

from proxydeck.clients import locks
from proxydeck.model import client_counts as counts
from proxydeck.model.client_counts import Pace, WaitingClients, WaitsFor
from proxydeck.model.cluster import Cluster
from proxydeck.model.frame import Table
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.columns import RULES
from proxydeck.model.text import age, number, plural
from proxydeck.observe.activity import Course

# Clients that time out and start again are often missed by a reading, so the readings of this many seconds count.
_SIGHTED_SECONDS = 3
# One client keeps waiting after this many seconds if its statement has stopped, and several otherwise after this many.
_STOPPED_SECONDS, _KEEPS_SECONDS = 2, counts.STALLED_WAIT
# A statement that is broken off after this many seconds was not just cancelled by a user who moved on.
_GIVING_UP_SECONDS = 0.5
# The shares of statements that are broken off: in a stall, as a sign by themselves, and as one beside a late statement.
STALL_SHARE, IMPAIRED_SHARE, _SIGN_SHARE = 0.1, 0.02, 0.005
# No report takes this many times as long as it usually does.
_NO_REPORT_FACTOR = 1000
# More writes than this that have no history are not taken for batch jobs.
_MOST_JOBS = 2
# For this many seconds after the servers were loaded, short waits may be those of a switch whose pause no reading met.
_SETTLING_SECONDS = 6
_STATEMENTS = (WaitsFor.WRITE, WaitsFor.READ)

_DEFAULT_DELAY = "mysql-default_query_delay"
_LONG_DELAY_MS = 1000


def is_for(snapshot: Snapshot, cluster: Cluster, hostgroup: int) -> bool:
    """With only one cluster, clients that are sent to a hostgroup with no server at all are taken to be its own."""
    if hostgroup in cluster.definition.hostgroups:
        return True
    return cluster is snapshot.main_cluster and not any(proxy.servers_in([hostgroup]) for proxy in snapshot.answering)


class Waits:
    """The waiting clients of one cluster."""

    def __init__(self, snapshot: Snapshot, cluster: Cluster, course: Course, *, was_paused: bool) -> None:
        self._snapshot, self._course = snapshot, Course() if was_paused else course
        self._is_alone = cluster is (snapshot.main_cluster or snapshot.clusters[0]) and not any(
            other.definition.has_writer for other in snapshot.clusters if other is not cluster
        )
        now = [group for proxy in snapshot.answering for group in proxy.waiting_clients]
        sightings = [] if was_paused else [now, *(step.waiting for step in course.last(_SIGHTED_SECONDS)[::-1])]
        self._sightings = [[each for each in seen if is_for(snapshot, cluster, each.hostgroup)] for seen in sightings]
        self.now: Sequence[WaitingClients] = self._sightings[0] if sightings else ()

    @cached_property
    def is_settling(self) -> bool:
        loads = (proxy.now - proxy.last_load(*catalog.SERVERS.checksums) for proxy in self._snapshot.answering)
        return any(0 <= seconds < _SETTLING_SECONDS for seconds in loads)

    @cached_property
    def gave_up(self) -> int:
        """The statements that were broken off lately: as ProxySQL counts them for the whole proxy, or else as seen."""
        counted = sum(step.broken_off for step in self._course.last(_SIGHTED_SECONDS))
        return counted or sum({(group.user, group.statement): group.broken_off for group in self.now}.values())

    def are_giving_up(self, share: float) -> bool:
        """Whether that is so of this cluster's clients, with no waiting one to show it."""
        return self._is_alone and self.are_any_giving_up(share)

    def are_any_giving_up(self, share: float) -> bool:
        """The same for the clients of all the proxies' clusters together."""
        return self.gave_up > 1 and self._give_up_often(share)

    def _give_up_often(self, share: float) -> bool:
        asked = sum(step.counters[counts.QUESTIONS] for step in self._course.last(_SIGHTED_SECONDS))
        return self.gave_up >= max(1, share * asked) and self._course.keeps(lambda step: step.broken_off)

    @cached_property
    def long(self) -> list[WaitingClients]:
        """Those that have now waited long, and of which nothing shows that they only run a long job."""
        return [group for group in self.now if group.long_waiting and self._is_held(group)]

    @cached_property
    def lasting(self) -> list[WaitingClients]:
        """Those that keep waiting, be it in one long wait or in one attempt after another."""
        found = ([group for group in seen if self._lasts(group, is_now=seen is self.now)] for seen in self._sightings)
        return next(filter(None, found), [])

    @cached_property
    def undecided(self) -> list[WaitingClients]:
        """Those that have waited long, with nothing to tell whether they are held up."""
        unknown = (group for group in self.now if group.node and group.pace is not Pace.USUAL)
        keep_giving_up = self._give_up_often(0)
        late = (group for group in unknown if keep_giving_up or group.seconds >= _KEEPS_SECONDS)
        return [group for group in late if self._node_holds(group) is None and group not in self.lasting]

    def describe(self, groups: Sequence[WaitingClients]) -> str:
        clients = sum(group.long_waiting or group.clients for group in groups)
        seconds = max((group.seconds for group in groups), default=0)
        waited = age(seconds) if seconds >= 1 else f"{seconds:.1f}s"
        span = f" for up to {waited}" if seconds >= counts.SHORT_WAIT else ""
        waiting = f"{plural(clients, 'client')} waiting{span}" if groups else ""
        gave_up = f"{plural(self.gave_up, 'statement')} broken off in {_SIGHTED_SECONDS}s" if self.gave_up else ""
        return ", and ".join(filter(None, (waiting, gave_up)))

    def _is_held(self, group: WaitingClients) -> bool:
        if group.waits_for not in _STATEMENTS or group.is_overdue:
            return True
        if group.pace is Pace.USUAL:
            return False
        if (is_held := self._node_holds(group)) is not None:
            return is_held
        writes = sum(each.long_waiting for each in self.now if each.waits_for is WaitsFor.WRITE)
        return group.waits_for is WaitsFor.WRITE and (group.pace is Pace.UNKNOWN or writes > _MOST_JOBS)

    def _lasts(self, group: WaitingClients, *, is_now: bool) -> bool:
        if group.waits_for is WaitsFor.CONNECTION and group.seconds >= counts.SHORT_WAIT and self._keep_queueing:
            return True
        if group.waits_for is WaitsFor.DELAY and self._leave_while_delayed:
            return True
        return self._keeps_trying(group) or (is_now and self._has_waited_too_long(group))

    def _keeps_trying(self, group: WaitingClients) -> bool:
        if group.pace is Pace.USUAL or group.node is None:
            return False
        if group.pace is Pace.STOPPED and (self.gave_up or self._readings_with_stopped(group.statement) > 1):
            return True
        if (group.is_overdue or self.gave_up) and self._is_behind_old_lock(group):
            return True
        share = 0 if self._node_holds(group) else _SIGN_SHARE
        is_broken_off = self.gave_up or self._no_slow_statement_ends
        return group.is_overdue and (self._give_up_often(share) or bool(is_broken_off and self._is_late_again(group)))

    @cached_property
    def _no_slow_statement_ends(self) -> bool:
        """An overdue statement that is gone was then broken off, even where ProxySQL does not count that."""
        steps = self._course.last(_SIGHTED_SECONDS)
        return all(step.counts_statements and not step.counters[counts.SLOW] for step in steps)

    @cached_property
    def _leave_while_delayed(self) -> bool:
        """Each statement that is seen to be held back would end as a slow one, if its client stayed."""
        steps = self._course.last(_SIGHTED_SECONDS)
        delayed = [sum(group.clients for group in step.waiting if group.waits_for is WaitsFor.DELAY) for step in steps]
        ended = sum(step.counters[counts.SLOW] for step in steps)
        return len(steps) > 1 and all(step.counts_statements for step in steps) and 2 * ended < min(delayed)

    def _readings_with_stopped(self, statement: str) -> int:
        # The first sighting is the snapshot's, which is that of the latest step too.
        readings = self._sightings[1:]
        return sum(any((each.statement, each.pace) == (statement, Pace.STOPPED) for each in seen) for seen in readings)

    def _has_waited_too_long(self, group: WaitingClients) -> bool:
        if group.waits_for in (WaitsFor.CONNECTION, WaitsFor.DELAY):
            return group.long_waiting > 0 or group.is_overdue
        is_held = self._node_holds(group)
        if group.seconds < _KEEPS_SECONDS:
            return group.pace is Pace.STOPPED and group.seconds >= _STOPPED_SECONDS
        if group.waits_for is WaitsFor.COMMIT or group.pace is Pace.STOPPED:
            return True
        is_no_report = group.long_waiting > 1 or (is_held is None and group.seconds >= _NO_REPORT_FACTOR * group.usual)
        return self._is_held(group) and bool(is_held or (group.is_overdue and is_no_report))

    def _is_late_again(self, group: WaitingClients) -> bool:
        """Whether the same statement was further overdue at an earlier reading, and so this is another attempt."""
        earlier = dropwhile(lambda seen: group not in seen, self._sightings)
        same = (
            each for seen in earlier for each in seen if each[:3] == group[:3] and each.statement == group.statement
        )
        return any(each.is_overdue and each.seconds > max(group.seconds, _GIVING_UP_SECONDS) for each in same)

    def _is_behind_old_lock(self, group: WaitingClients) -> bool:
        if not self._node_holds(group):
            return False
        rows = locks.lock_rows(self._snapshot, self._snapshot.nodes[group.node].frame) if group.node else []
        ages = (row.session.lasted for row in rows if row.blocks)
        return max(ages, default=0) >= _KEEPS_SECONDS

    @cached_property
    def _keep_queueing(self) -> bool:
        keeps = self._course.keeps(lambda step: step.counters[counts.NO_FREE_CONNECTION] + step.failed_connections)
        return keeps and not self.is_settling

    def _node_holds(self, group: WaitingClients) -> bool | None:
        """Whether the node says that a session of that user waits. None if it has not been asked."""
        state = self._snapshot.nodes.get(group.node) if group.node else None
        if state is None or locks.why_no_locks(state.frame):
            return None
        # Any statement is held for a moment, as in its commit, and that does not explain a long wait.
        held = (each for each in locks.sessions_of(state.frame).values() if each.is_held)
        return any(group.user in ("", each.user) and (each.seconds or not group.long_waiting) for each in held)


class Delay(NamedTuple):
    """A setting with which a proxy holds statements back."""

    source: str
    milliseconds: int
    # proxydeck's own rules hold statements back on purpose.
    is_ours: bool = False

    def __str__(self) -> str:
        return f"{self.source} ({self.milliseconds} ms)"


def delays(proxies: Iterable[Proxy]) -> list[Delay]:
    found: list[Delay] = []
    for proxy in proxies:
        found += proxy.table(RULES, Layer.RUNTIME).parse(_delays_of_rules)
        if milliseconds := number(proxy.variables().get(_DEFAULT_DELAY)):
            found.append(Delay(_DEFAULT_DELAY, milliseconds))
    return list(dict.fromkeys(found))


def _delays_of_rules(rules: Table) -> list[Delay]:
    return [
        Delay(f"rule {rule.get('rule_id')}", milliseconds, (rule.get("comment") or "").startswith("proxydeck:"))
        for rule in rules.parse(Table.records)
        if (milliseconds := number(rule.get("delay")))
    ]


def delays_are_long(proxy: Proxy) -> bool:
    """Whether any statement that is held back waits long. An idle proxy does not wind the age of its statements on."""
    own = delays([proxy])
    return not all(each.is_ours for each in own) and all(each.milliseconds >= _LONG_DELAY_MS for each in own)
