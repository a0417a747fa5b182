"""How a Galera cluster is read: what to ask its nodes, each node's role on a proxy, and why it has that role."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from proxydeck.errors import InputError
from proxydeck.model.address import Address, split_address
from proxydeck.model.cluster import Cluster, Member, Role
from proxydeck.model.config import OFFLINE_SOFT, SHUNNED, Definition, Server
from proxydeck.model.frame import NodeFrame
from proxydeck.model.monitor import Health, Verdict, failure, failures_in_a_row
from proxydeck.model.node import NodeState
from proxydeck.model.proxy import Proxy
from proxydeck.model.text import age, clock, plural
from proxydeck.model.topology import Members, NodeControls, NodeSetting, PeerList, Topology
from proxydeck.model.weight_tags import weight_before_drain
from proxydeck.topology import jobs
from proxydeck.topology.galera.monitor import GaleraMonitor
from proxydeck.topology.galera.node import STATUS, VARIABLES, GaleraNode
from proxydeck.topology.members import nodes_with_roles

CONFIGURED = PeerList("SHOW GLOBAL VARIABLES LIKE 'wsrep_cluster_address'", False)
LISTS = (
    PeerList("SHOW GLOBAL STATUS LIKE 'wsrep_incoming_addresses'", True),
    PeerList("SELECT node_incoming_address FROM mysql.wsrep_cluster_members", True),
    CONFIGURED,
    PeerList("SELECT node_name FROM mysql.wsrep_cluster_members", False),
)
_UNKNOWN = ("auto", "unspecified", "0.0.0.0", "::")

_PLACED = {
    Role.WRITER: Verdict(Health.WRITABLE),
    Role.STANDBY: Verdict(Health.WRITABLE),
    Role.READER: Verdict(Health.READ_ONLY),
    Role.OFFLINE: Verdict(Health.OFFLINE),
}


def reported_addresses(text: str, port: int, client_ports: bool) -> list[Address]:
    """The addresses in a list as Galera writes it.

    `port` is used where the list has no port, port 0, or a replication port.
    """
    found = []
    for item in text.partition("?")[0].removeprefix("gcomm://").split(","):
        with contextlib.suppress(InputError):
            host, own = split_address(item.strip().removesuffix(":0"))
            if host.lower() not in _UNKNOWN and own != 0:
                found.append(Address(host, own if own and client_ports else port))
    return found


def votes(provider_options: str) -> int:
    """A node's pc.weight, which is 1 unless it has been set."""
    found = re.search(r"(?:^|;)\s*pc\.weight\s*=\s*([0-9]{1,3})\b", provider_options)
    return int(found[1]) if found else 1


class GaleraNodes(Topology):
    """What is the same whoever places the nodes."""

    shows = ("next", "queue", "flow")
    state_title = "GALERA"
    controls: NodeControls = NodeControls(
        reject=NodeSetting("wsrep_reject_queries", "ALL"),
        reject_and_kill=NodeSetting("wsrep_reject_queries", "ALL_KILL"),
        accept=NodeSetting("wsrep_reject_queries", "NONE"),
        enter_maintenance=NodeSetting("pxc_maint_mode", "MAINTENANCE"),
        leave_maintenance=NodeSetting("pxc_maint_mode", "DISABLED"),
        switches=("read_only", "wsrep_desync"),
        # A read-only node goes on serving reads.
        switches_that_empty=("wsrep_desync",),
    )
    node_status = STATUS
    node_variables = VARIABLES
    position_counter = "wsrep_last_committed"
    commit_counter = "wsrep_replicated"
    name_variable = "wsrep_node_name"
    read_without_waiting = ("SET SESSION wsrep_sync_wait = 0",)
    schema_change_stops_commits = True
    members: Members = Members(
        LISTS,
        reported_addresses,
        identity_sql="SHOW GLOBAL STATUS LIKE 'wsrep_gcomm_uuid'",
        bootstrap_sql="SET GLOBAL wsrep_provider_options='pc.bootstrap=YES'",
        # MariaDB's plugin wsrep_provider makes a variable of each option, and wsrep_provider_options read-only.
        bootstrap_setting=NodeSetting("wsrep_provider_pc_bootstrap", "ON"),
        configured_peers=CONFIGURED,
        votes_sql="SHOW GLOBAL VARIABLES LIKE 'wsrep_provider_options'",
        votes_in=votes,
    )
    cold_start_advice = (
        "If the servers have stopped, read seqno in grastate.dat on every host. Where it is -1, get the position with "
        "`galera_recovery` (Percona: `mysqld --wsrep-recover`). On the host with the highest, set safe_to_bootstrap: 1 "
        "in that file and run `galera_new_cluster` (Percona: `systemctl start mysql@bootstrap`). Then start the others."
    )

    def node(self, frame: NodeFrame) -> NodeState:
        return GaleraNode(frame)


class Galera(GaleraNodes):
    name = "Galera"
    monitor = GaleraMonitor()

    def read_cluster(self, proxy: Proxy, definition: Definition, nodes: Mapping[Address, NodeState]) -> Cluster:
        placed = nodes_with_roles(proxy, definition)
        members = [_member(proxy, definition, rows, role, nodes.get(rows[0].address)) for rows, role in placed]
        members.sort(key=lambda member: member.rows[0].rank, reverse=True)
        members.sort(key=lambda member: list(Role).index(member.role))

        writers = [member for member in members if member.role is Role.WRITER]
        next_writer = next((member for member in members if member.role is Role.STANDBY), None)
        furthest: dict[str | None, int] = {}
        for state in (member.state for member in members if member.state and member.state.is_member):
            furthest[state.uuid] = max(furthest.get(state.uuid, 0), state.position)

        def complete(member: Member) -> Member:
            state = member.state
            absent = member.role in (Role.OFFLINE, Role.FAILING)
            outranks = bool(writers) and member.rows[0].rank > writers[-1].rows[0].rank
            member = replace(
                member,
                next_in_line=member is next_writer,
                takes_writer_back=definition.active and absent and outranks and len(writers) >= definition.max_writers,
                lag=furthest[state.uuid] - state.position if state and state.is_member else None,
            )
            sentences = [
                _placement(member, definition, writers, next_writer),
                *_caveats(member, proxy, definition, writers),
            ]
            return replace(member, reason=" ".join(sentences))

        closed = any(row.soft for member in members for row in member.rows if row.hostgroup == definition.writer)
        watched = definition.active and not any(member.lacks_checks for member in members)
        return Cluster(definition, tuple(map(complete, members)), closed and not writers, watched)

    def managers(self, proxy: Proxy, definition: Definition) -> list[str]:
        return jobs.managers(proxy, definition)


def _member(proxy: Proxy, definition: Definition, rows: list[Server], role: Role, state: NodeState | None) -> Member:
    address = rows[0].address
    checks = proxy.checks_by(definition.kind).get(address, ()) if definition.active else ()
    stale = not checks or proxy.is_stale(checks[-1], definition.kind)
    verdict = proxy.verdict(checks, definition)
    placed = _PLACED.get(role)
    # ProxySQL stops checking a node that fails its pings, so an old verdict counts only if the rows agree with it.
    if verdict is None or (stale and (placed is None or placed.health is not verdict.health)):
        verdict = placed
    pool = (proxy.pool_by_key.get((hostgroup, address)) for hostgroup in definition.hostgroups)
    serves_in = definition.writer if role is Role.WRITER else definition.reader
    as_writer = proxy.pool_by_key.get((definition.writer, address))
    return Member(
        address=address,
        role=role,
        reason="",
        weight=rows[0].weight,
        serves_reads=role is not Role.MISSING and bool(definition.readers(rows)),
        drained=all(row.weight == 0 for row in rows),
        next_in_line=False,
        takes_writer_back=False,
        rows=rows,
        pool=[row for row in pool if row],
        checks=checks,
        checks_stale=stale,
        verdict=verdict,
        state=state,
        lag=None,
        left_behind=as_writer.used if as_writer and as_writer.status == SHUNNED and role is not Role.FAILING else 0,
        why_unusable=next((proxy.why_unusable(row) for row in rows if row.hostgroup == serves_in and row.online), None),
    )


def _why_outranks(high: Member, low: Member) -> str:
    if high.weight == low.weight:
        return f"equal weight {high.weight}; the address that sorts last wins"
    return f"weight {high.weight} > {low.weight}"


def _placement(member: Member, definition: Definition, writers: Sequence[Member], next_writer: Member | None) -> str:
    if member.role is Role.MISSING:
        return "Configured in memory but absent from runtime."
    if not definition.active:
        return "The definition is inactive, so the node stays where it was loaded, healthy or not."
    if member.role is Role.WRITER:
        return _why_writer(member, definition, writers, next_writer)
    if member.role is Role.STANDBY:
        if writers and member.rows[0].rank < writers[-1].rows[0].rank:
            ahead = f"Outranked by {writers[-1].address} ({_why_outranks(writers[-1], member)})."
            return f"{ahead} Next in line." if member.next_in_line else ahead
        return "Outranks the writer, and takes over at the next check." if writers else "Waiting to be elected."
    if member.role is Role.READER:
        if member.verdict and member.verdict.health is Health.WRITABLE:
            return "Only in the reader hostgroup, until the next check makes it a candidate."
        return "read_only is on, so it cannot be elected."
    return _why_out(member, definition)


def _why_out(member: Member, definition: Definition) -> str:
    if member.role is Role.FAILING and member.is_shunned_for_lag:
        return "Shunned because its replica channel is stopped, or lags by more than max_replication_lag."
    if member.role is Role.FAILING and member.returning:
        return "Shunned although its last check passed: after failed connections, or between two moves of the monitor."
    if member.role is Role.FAILING:
        return "Shunned by ProxySQL after failed connections or pings."
    if all(row.hostgroup != definition.offline for row in member.rows):
        return f"{OFFLINE_SOFT}: it takes no new transactions until the next check undoes that."
    if member.verdict and member.verdict.health in (Health.WRITABLE, Health.READ_ONLY):
        return "Passed its last check, and returns at the next one."
    return f"Offline: {(member.verdict and member.verdict.reason) or 'no check says why'}."


def _why_writer(member: Member, definition: Definition, writers: Sequence[Member], next_writer: Member | None) -> str:
    if len(writers) > definition.max_writers:
        return f"One of {len(writers)} writers where max_writers is {definition.max_writers}, until the next check."
    if member.verdict and member.verdict.last_resort:
        return f"Kept as the last resort although unhealthy: {member.verdict.reason}."
    if next_writer is None:
        return "No other node can take writes." if len(writers) == 1 else "Every writable node is a writer."
    if next_writer.rows[0].rank > member.rows[0].rank:
        return f"Outranked by {next_writer.address}, which takes over at the next check."
    return f"Ranks above {next_writer.address} ({_why_outranks(member, next_writer)})."


def _caveats(member: Member, proxy: Proxy, definition: Definition, writers: Sequence[Member]) -> list[str]:
    notes = [f"ProxySQL sends nothing to it: {member.why_unusable}."] if member.why_unusable else []
    if member.drained:
        before = weight_before_drain(member.rows[0])
        notes.append("Weight 0, so it gets no traffic." if before is None else f"Drained (weight was {before}).")
        if member.used:
            notes.append(f"{plural(member.used, 'connection')} still in use.")
    if member.left_behind:
        notes.append(f"{plural(member.left_behind, 'session')} can still WRITE here.")
    if failed := failures_in_a_row(member.checks):
        cause = failure(member.checks[-1])
        # An offline node's placement has already given the cause.
        cause_given = member.role is Role.OFFLINE and member.verdict is not None and member.verdict.reason == cause
        because = "" if cause_given else f": {cause}"
        if failed < len(member.checks):
            good = clock(member.checks[-failed - 1].at - proxy.frame.skew)
            notes.append(f"Last good check {good}; {failed} failed since{because}.")
        else:
            notes.append(f"{plural(failed, 'check')} failed{because}.")
    if definition.active and member.checks_stale and member.role is not Role.MISSING:
        since = f"for {age(proxy.now - member.checks[-1].at)}" if member.checks else "yet"
        notes.append(f"Not checked {since}.")
    if member.takes_writer_back:
        notes.append(f"When it returns it TAKES THE WRITER BACK ({_why_outranks(member, writers[-1])}).")
    return notes
