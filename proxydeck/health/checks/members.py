"""The members of a cluster: which are out, unfit or behind, and whether they have quorum. Galera's come first."""

from collections.abc import Iterator

from proxydeck.errors import InputError
from proxydeck.health.checks.monitor import login_refused, shunned_though_passing
from proxydeck.health.finding import Evidence, Severity
from proxydeck.health.registry import ClusterScope, Kinds, Need, cluster_check, costs
from proxydeck.model import quorum
from proxydeck.model.address import split_address
from proxydeck.model.cluster import Member, Role
from proxydeck.model.condition import Condition
from proxydeck.model.config import Kind
from proxydeck.model.monitor import Health
from proxydeck.model.node import NodeState
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.text import number, plural, some
from proxydeck.observe import causes
from proxydeck.topology.galera.node import DONOR
from proxydeck.topology.replication.topology import LAG_CHECKS

# Flow control is reported if it pauses replication for at least this share of the time.
_PAUSED = 0.1

# Servers outside Galera's monitor: in plain and replication hostgroups, in a group, or under a script.
_OTHERS = Kinds.ALL - Kinds.GALERA
_REPLICATION = frozenset({Kind.REPLICATION})
_GROUP = frozenset({Kind.GROUP_REPLICATION})
# A replica that is this many seconds behind is reported although no limit is set.
_LONG_LAG = 30


def _lacks_galera(member: Member) -> bool:
    """Whether the server runs without Galera.

    MariaDB has the wsrep variables even when it runs alone. MySQL has none, which makes ProxySQL's check fail.
    """
    if member.state and not member.state.error:
        return not member.state.is_member or member.state.values.get("wsrep_on") == "OFF"
    return bool(member.checks) and "Unknown system variable 'wsrep" in (member.checks[-1].error or "")


def _primary(scope: ClusterScope) -> list[NodeState]:
    """The nodes that answered us from a Primary component, each once even if it has two addresses."""
    states = (state for state in scope.states if state.values.get("wsrep_cluster_status") == "Primary")
    return list({state.values.get("wsrep_gcomm_uuid") or state.address: state for state in states}.values())


@cluster_check("cluster-uuids-differ", Severity.CRITICAL, Need.NODES, kinds=Kinds.GALERA_NODES, vital=True)
@costs("These nodes hold different data. ProxySQL cannot tell, and sends reads and failovers across them.")
def cluster_uuids_differ(scope: ClusterScope) -> Iterator[Evidence]:
    nodes: dict[str | None, list[object]] = {}
    for state in _primary(scope):
        nodes.setdefault(state.uuid, []).append(state.address)
    if len(nodes) > 1:
        groups = some((f"{uuid} on {some(addresses)}" for uuid, addresses in nodes.items()), separator="; ")
        fix = f"Decide which side has the right data, and take the other out with {scope.command('remove NODE')}."
        yield Evidence(f"The nodes have different cluster UUIDs: {groups}.", fix).causing(Condition.SPLIT)


@cluster_check("split-brain", Severity.CRITICAL, Need.NODES, kinds=Kinds.GALERA_NODES, vital=True)
@costs("Each part accepts writes that the other never sees. One side's writes are lost when they are joined again.")
def split_brain(scope: ClusterScope) -> Iterator[Evidence]:
    primary = _primary(scope)
    sizes = {state.address: state.count("wsrep_cluster_size") for state in primary}
    if len({state.uuid for state in primary}) == 1 and 0 < max(sizes.values()) < len(primary):
        views = some(f"{address} counts {size}" for address, size in sizes.items())
        yield Evidence(
            f"{len(primary)} nodes are Primary, but no component has that many members: {views}.",
            f"Keep the writer's side. Run {scope.command('reject NODE')} on the others, then rejoin them by a full "
            "state transfer.",
        ).causing(Condition.SPLIT)


@cluster_check("all-nodes-down", Severity.CRITICAL, kinds=Kinds.WITH_WRITER)
@costs("Every statement waits, and then fails.")
def all_nodes_down(scope: ClusterScope) -> Iterator[Evidence]:
    if quorum.is_all_down(scope.cluster):
        seen = quorum.seen_last_sentence(scope.cluster, scope.proxy.frame.skew)
        yield Evidence(
            f"No node of {scope.definition.name} answers. {seen}",
            f"Check the network from the proxy first. {scope.snapshot.topology_of(scope.cluster).cold_start_advice}",
            value="all",
        )


@cluster_check("no-quorum", Severity.CRITICAL, kinds=Kinds.ALL - {Kind.GROUP_REPLICATION}, vital=True)
@costs("Every statement fails, until a majority is back or a node is bootstrapped.")
def no_quorum(scope: ClusterScope) -> Iterator[Evidence]:
    if scope.cluster.lacks_quorum and not all(map(_lacks_galera, scope.members)):
        evidence = Evidence(causes.of_lost_quorum(scope.cluster), _regain_quorum(scope), value="all")
        yield evidence.causing(Condition.NO_QUORUM)


def _regain_quorum(scope: ClusterScope) -> str:
    furthest = next((str(member.address) for member, _ in quorum.positions(scope.cluster)), "NODE")
    return (
        "Restore the network between the nodes, or start those that have stopped. If they cannot come back soon, "
        f"{scope.command(f'bootstrap {furthest}')} goes on without them."
    )


@cluster_check("non-primary", Severity.CRITICAL, kinds=Kinds.GALERA_NODES)
@costs("A node outside the Primary component refuses queries. If all are outside it, the cluster is down.")
def non_primary(scope: ClusterScope) -> Iterator[Evidence]:
    fix = "Restore its network path to the other nodes, and it rejoins by itself. Do not bootstrap it."
    if not any(facts.primary for facts in scope.facts.values()):
        fix = _regain_quorum(scope)
    for member in scope.members:
        facts = scope.facts.get(member.address)
        if facts and not facts.primary and not _lacks_galera(member):
            if member.state and member.state.values.get("wsrep_local_state_comment") == "Inconsistent":
                message = f"{member.address} has left the cluster, because its data differs from that of the others."
                yield Evidence(message, "Restart it. It then takes a full state transfer.", member.address)
            else:
                yield Evidence(f"{member.address} is not in the Primary component.", fix, member.address)


@cluster_check("not-galera", Severity.WARNING, Need.NODES, kinds=Kinds.GALERA_NODES, vital=True)
@costs("ProxySQL keeps it offline while another node is healthy. With none, it can become the writer of last resort.")
def not_galera(scope: ClusterScope) -> Iterator[Evidence]:
    for member in filter(_lacks_galera, scope.members):
        fix = f"Start it with Galera, or run {scope.command(f'remove {member.address}')}."
        severity = Severity.CRITICAL if member.role.present else None
        evidence = Evidence(f"{member.address} ({member.role}) does not run Galera.", fix, member.address, severity)
        yield evidence.causing(Condition.DEGRADED) if severity else evidence


@cluster_check("node-out", Severity.WARNING)
@costs("The other nodes carry its share, and there is one fewer to fail over to.")
def node_out(scope: ClusterScope) -> Iterator[Evidence]:
    in_a_pause = not scope.writers and scope.staged_rows(scope.definition)
    for member in () if in_a_pause else scope.members:
        if member.role not in (Role.OFFLINE, Role.FAILING) or _has_own_finding(scope, member):
            continue
        node, facts, verdict = member.address, scope.facts.get(member.address), member.verdict
        cannot_serve = verdict is not None and verdict.health in (Health.OFFLINE, Health.MAINTENANCE)
        if facts and (facts.rejects or facts.maintenance):
            verb = "accept" if facts.rejects else "undrain"
            fix = f"When it should serve again, run {scope.command(f'{verb} {node}')}."
        else:
            fix = f"`proxydeck log --changes --node {node}` shows what happened. It returns once it passes a check."
        why = f": {verdict.reason}" if verdict and verdict.reason and cannot_serve else ""
        on_purpose = verdict is not None and verdict.health is Health.MAINTENANCE
        yield Evidence(f"{node} is {member.role}{why}.", fix, node, Severity.INFO if on_purpose else None)


def _has_own_finding(scope: ClusterScope, member: Member) -> bool:
    facts = scope.facts.get(member.address)
    if facts and (not facts.primary or facts.desync or facts.state == DONOR):
        return True
    failed_connections = shunned_though_passing(member) and any(row.errors for row in member.pool)
    return _lacks_galera(member) or login_refused(member) or failed_connections or member.is_shunned_for_lag


@cluster_check("desynced", Severity.WARNING)
@costs("It is exempt from flow control and may fall far behind, so ProxySQL keeps it offline.")
def desynced(scope: ClusterScope) -> Iterator[Evidence]:
    for node, facts in scope.facts.items():
        if facts.desync:
            fix = f"Unless a backup is running there, run {scope.command(f'set wsrep_desync OFF --node {node}')}."
            yield Evidence(f"wsrep_desync is on at {node}.", fix, node)


@cluster_check("donor", Severity.WARNING)
@costs("It is exempt from flow control, so its reads may be old, and some transfer methods block its writes.")
def donor(scope: ClusterScope) -> Iterator[Evidence]:
    for node, facts in scope.facts.items():
        if facts.state == DONOR and not facts.desync:
            member = scope.cluster.by_address[node]
            move = f" {scope.drain(member, '{} moves its traffic away.')}" if member.role.present else ""
            message = f"{node} ({member.label}) is a donor: it is serving a state transfer or a backup."
            yield Evidence(message, f"It is Synced again when that ends.{move}", node)


@cluster_check("quorum-at-risk", Severity.WARNING, Need.NODES, kinds=Kinds.GALERA_NODES)
@costs("One crash or network cut can leave no Primary component, which stops all reads and writes.")
def quorum_at_risk(scope: ClusterScope) -> Iterator[Evidence]:
    # The size counts arbitrators too.
    size = max((state.count("wsrep_cluster_size") for state in _primary(scope)), default=0)
    if size in (1, 2):
        fix = "Bring it to three members, with a node or an arbitrator (garbd), before any other maintenance."
        yield Evidence(f"The Primary component has {plural(size, 'member')}.", fix)


@cluster_check("unknown-member", Severity.WARNING, Need.NODES, kinds=Kinds.GALERA_NODES)
@costs("ProxySQL cannot fail over to it and shows nothing of it, yet it can delay every write through flow control.")
def unknown_member(scope: ClusterScope) -> Iterator[Evidence]:
    reporter = max(_primary(scope), key=lambda state: state.count("wsrep_cluster_size"), default=None)
    if reporter is None:
        return
    # An arbitrator has an empty address.
    listed = [entry for entry in reporter.values.get("wsrep_incoming_addresses", "").split(",") if entry.strip()]
    # A node that ProxySQL knows under another name could be any of the entries that remain.
    unmatched = 0
    for member in scope.members:
        if entry := _entry_of(member, listed):
            listed.remove(entry)
        elif member.state is None or member.state.error or member.state.uuid == reporter.uuid:
            unmatched += 1
    if (count := len(listed) - unmatched) > 0:
        yield Evidence(
            f"The cluster has {plural(count, 'member')} that ProxySQL does not know: "
            f"{'among ' * bool(unmatched)}{some(sorted(listed))}.",
            f"Run {scope.command('add NODE')}, or silence this if it is left out on purpose.",
        )


def _entry_of(member: Member, listed: list[str]) -> str | None:
    if str(member.address) in listed:
        return str(member.address)
    own = member.state.values.get("wsrep_node_address", "") if member.state else ""
    hosts = {member.address.host, _host(own)} - {""}
    return next((entry for entry in listed if _host(entry) in hosts), None)


def _host(address: str) -> str:
    try:
        # MariaDB reports port 0 when it has not been told which.
        return split_address(address.removesuffix(":0"))[0]
    except InputError:
        return ""


@cluster_check("duplicate-node", Severity.WARNING, Need.NODES)
@costs("It counts twice, so there are fewer standbys than there seem to be, and draining one address leaves the other.")
def duplicate_node(scope: ClusterScope) -> Iterator[Evidence]:
    names: dict[str, list[object]] = {}
    for state in scope.states:
        if identity := state.values.get("wsrep_gcomm_uuid", "").strip("0-"):
            names.setdefault(identity, []).append(state.address)
    for addresses in names.values():
        if len(addresses) > 1:
            fix = f"Keep one address, and drop the rest with {scope.command('remove NODE')}."
            yield Evidence(f"{some(addresses)} are the same Galera node.", fix)


@cluster_check("flow-control", Severity.WARNING, Need.NODES, kinds=Kinds.GALERA_NODES)
@costs("While replication is paused, no node can commit a write.")
def flow_control(scope: ClusterScope) -> Iterator[Evidence]:
    paused, asked = scope.recent.paused_share(scope.cluster.by_address), scope.recent.pauses_asked
    active = any(state.values.get("wsrep_flow_control_active") == "true" for state in scope.states)
    if not scope.states or (not active and paused < _PAUSED):
        return
    slowest = max(scope.states, key=lambda s: (asked[s.address], s.count("wsrep_local_recv_queue")))
    queue, sent = slowest.count("wsrep_local_recv_queue"), asked[slowest.address]
    when = "is paused now" if active else f"was paused {paused:.0%} of the time {scope.lately}"
    asking = f", and asked for {plural(sent, 'pause')}" if sent else ""
    yield Evidence(
        f"Replication {when}."
        + (f" {slowest.address} has {queue} write sets queued{asking}." if queue or sent else ""),
        "Look for locks, slow disks or too few applier threads on the node that falls behind. "
        f"{scope.command('drain NODE')} moves its reads to other nodes.",
        slowest.address if queue or sent else None,
        value="paused",
    )


@cluster_check("server-down", Severity.WARNING, kinds=_OTHERS)
@costs("It serves nobody, and the others carry its share.")
def server_down(scope: ClusterScope) -> Iterator[Evidence]:
    is_outage = scope.cluster.lacks_server and scope.proxy.is_in_use(scope.definition.writer)
    for member in scope.members:
        is_out = member.role in (Role.OFFLINE, Role.FAILING) or member.failed_check or member.seems_down
        if is_out and not (member.drained or member.is_shunned_for_lag):
            yield Evidence(
                f"{member.address} is not serving in {scope.definition.name}. {member.reason}",
                f"Look at that server. {scope.drain(member, 'To keep it out for a while, run {}.')}",
                member.address,
                Severity.CRITICAL if is_outage else None,
            )


@cluster_check("server-unfit", Severity.WARNING, kinds=_OTHERS)
@costs("Its clients get old data or errors, and nothing takes it out.")
def server_unfit(scope: ClusterScope) -> Iterator[Evidence]:
    for member in (member for member in scope.members if member.why_unfit):
        errno = member.state.count("replica_errno") if member.state else 0
        yield Evidence(
            f"{member.address}: {member.why_unfit}.{f' Its last replication error is {errno}.' if errno else ''}",
            f"Repair it. {scope.drain(member, '{} keeps clients off it meanwhile.')}",
            member.address,
        )


@cluster_check("several-writers", Severity.CRITICAL, kinds=Kinds.WITH_WRITER - Kinds.GALERA, vital=True)
@costs("Writes are spread over these servers. Without replication in both directions, their data drifts apart.")
def several_writers(scope: ClusterScope) -> Iterator[Evidence]:
    if not scope.cluster.has_too_many_writers:
        return
    checked = scope.definition.check_type
    fix = f"Set {checked}=1 on every server but the primary. If two primaries are meant, silence this finding."
    if script := scope.definition.script:
        fix = (
            f"{script.name} should have parked all but {scope.definition.max_writers}. See in its log whether it runs."
        )
    elif scope.definition.kind is Kind.GROUP_REPLICATION:
        fix = "The next check moves them. A plain LOAD is the usual cause: use `proxydeck load`."
    writers = some(scope.cluster.writers)
    cause = f"{checked} is off on {writers}, so writes are spread over servers that may not share them."
    evidence = Evidence(f"{writers} all take writes in hostgroup {scope.definition.writer}.", fix)
    yield evidence.causing(Condition.SPLIT, cause if scope.definition.kind is Kind.REPLICATION else None)


def lag_limit(member: Member) -> int:
    return max(number(dict(row.extra).get("max_replication_lag")) for row in member.rows)


@cluster_check("replica-behind", Severity.WARNING, kinds=_REPLICATION | {Kind.PLAIN})
@costs("Its readers see old data or, once ProxySQL shuns it, lose their connections.")
def replica_behind(scope: ClusterScope) -> Iterator[Evidence]:
    for member in (member for member in scope.members if not member.drained):
        lag = "stopped" if member.lag is None else f"{member.lag} s behind"
        if member.is_shunned_for_lag:
            message = f"{member.address} is shunned: it is {lag}, and max_replication_lag is {lag_limit(member)}."
            yield Evidence(message, "Look at its replication. ProxySQL takes it back by itself.", member.address)
        elif member.role in (Role.READER, Role.SERVER) and (member.lag or 0) > (lag_limit(member) or _LONG_LAG):
            fix = scope.drain(member, "Run {} until it has caught up.")
            yield Evidence(f"{member.address} is {lag}, and serves reads.", fix, member.address)


@cluster_check("lag-unchecked", Severity.WARNING, LAG_CHECKS, kinds=_REPLICATION)
@costs("A replica that stops or falls behind goes on serving old data.")
def lag_unchecked(scope: ClusterScope) -> Iterator[Evidence]:
    replicas = [member for member in scope.members if member.role is Role.READER]
    rows = sorted(scope.proxy.records(LAG_CHECKS), key=lambda row: number(row.get("time_start_us")))
    errors = {(row.get("hostname"), number(row.get("port"))): row.get("error") for row in rows}
    for member in replicas:
        if lag_limit(member) and not member.failed_check and (error := errors.get(member.address)):
            yield Evidence(
                f"ProxySQL's lag check of {member.address} fails: {error.rstrip('.')}.",
                "The monitor needs REPLICATION CLIENT (MariaDB: REPLICA MONITOR). MySQL 8.4 needs ProxySQL 3.",
                member.address,
            )
    if unlimited := [member.address for member in replicas if not lag_limit(member)]:
        fix = "Run `proxydeck set max_replication_lag SECONDS --node NODE`."
        yield Evidence(f"max_replication_lag is 0 for {some(unlimited)}.", fix, severity=Severity.INFO)


@cluster_check("old-writer-in-memory", Severity.INFO, Need.MEMORY, kinds=_REPLICATION | _GROUP)
@costs("A LOAD typed by hand, or a restart, sends writes there until the next check, and they fail with error 1290.")
def old_writer_in_memory(scope: ClusterScope) -> Iterator[Evidence]:
    listed = scope.definition.writers(scope.proxy.servers_in([scope.definition.writer], Layer.MEMORY))
    if readers := [node for node in listed if scope.cluster.by_address[node].role is Role.READER]:
        yield Evidence(
            f"Memory has {some(readers)} in writer hostgroup {scope.definition.writer}, where runtime has not.",
            "`proxydeck load servers` keeps the roles. `proxydeck save servers --from-runtime` updates memory.",
        )


@cluster_check("group-no-majority", Severity.CRITICAL, kinds=_GROUP, vital=True)
@costs("Nothing can commit.")
def group_no_majority(scope: ClusterScope) -> Iterator[Evidence]:
    if scope.cluster.lacks_quorum:
        states = some(f"{member.address} is {member.state_word}" for member in scope.members)
        yield Evidence(
            f"No member is in a part of the group that has the majority: {states}.",
            "Bring the other members back. If they are gone, set group_replication_force_members on a survivor.",
        ).causing(Condition.NO_QUORUM, causes.of_lost_quorum(scope.cluster))
