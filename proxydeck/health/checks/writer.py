"""Who writes now, and who would after the next failure."""

from collections.abc import Iterator

from proxydeck.health.finding import Evidence, Severity
from proxydeck.health.registry import ClusterScope, Kinds, Need, ProxyScope, cluster_check, costs, proxy_check
from proxydeck.model import weight_tags
from proxydeck.model.cluster import Member, Role
from proxydeck.model.condition import Condition
from proxydeck.model.config import Kind
from proxydeck.model.monitor import failure
from proxydeck.model.text import plural, some
from proxydeck.observe import causes
from proxydeck.topology import move_of
from proxydeck.topology.galera.node import GaleraFacts


@cluster_check("no-writer", Severity.CRITICAL, kinds=Kinds.WITH_WRITER, vital=True)
@costs("Writes wait for mysql-connect_timeout_server_max, and then fail.")
def no_writer(scope: ClusterScope) -> Iterator[Evidence]:
    if scope.cluster.lacks_writer:
        cause = causes.of_no_writer(scope.cluster, scope.proxy.frame.skew)
        yield _why_no_writer(scope, cause).causing(Condition.NO_WRITER, cause)


def _why_no_writer(scope: ClusterScope, cause: str) -> Evidence:
    definition = scope.definition
    look = f"{scope.command('status')} gives the reason for each node."
    if scope.writers:
        first = scope.writers[0]
        if first.failed_check:
            cause = f"{first.address} is still the writer, but fails every check: {failure(first.checks[-1])}."
        return Evidence(cause, f"Bring it back, or promote another node. {look}", first.address)
    if not scope.members:
        return Evidence(f"{definition.name} has no nodes.", f"Add them with {scope.command('add NODE')}.")
    if definition.max_writers == 0:
        return Evidence("max_writers is 0, so nobody is elected.", f"Run {scope.command('set max_writers 1')}.")
    if scope.staged_rows(definition) or scope.cluster.paused:
        ends = "ProxySQL's next check ends the pause. `proxydeck recover` ends it too, and cleans up."
        stays = "Nothing in ProxySQL ends this pause. If it lasts, run `proxydeck recover`."
        return Evidence(
            f"An action has paused new transactions in writer hostgroup {definition.writer}, "
            "or was cut off during its pause.",
            stays if move_of(definition).has_handovers else ends,
        )
    roles = some(f"{member.address} is {member.role} ({causes.trouble_of(member)})" for member in scope.members)
    message = f"No node is ONLINE in writer hostgroup {definition.writer}: {roles}."
    return Evidence(message, f"Make one node healthy and writable. {look}")


@cluster_check("writer-weight-zero", Severity.CRITICAL, kinds=Kinds.WITH_WRITER)
@costs("ProxySQL sends nothing to a row of weight 0, even the only one in its hostgroup, so writes fail.")
def writer_weight_zero(scope: ClusterScope) -> Iterator[Evidence]:
    if not any(writer.weight for writer in scope.writers):
        for writer in scope.writers:
            yield Evidence(
                f"The writer {writer.address} has weight 0.", f"Run {_undrain(scope, writer)}.", writer.address
            )


@cluster_check("too-many-writers", Severity.CRITICAL, vital=True)
@costs("Transactions that touch the same rows on different nodes fail at commit, as deadlocks.")
def too_many_writers(scope: ClusterScope) -> Iterator[Evidence]:
    definition = scope.definition
    if scope.cluster.has_too_many_writers:
        message = f"{some(scope.cluster.writers)} all take writes, though max_writers is {definition.max_writers}."
        fix = "Nothing is checking these nodes. Fix that, and the monitor elects one."
        if definition.active and not any(writer.checks_stale for writer in scope.writers):
            fix = "The next check elects one. A plain LOAD is the usual cause: use `proxydeck load`."
        yield Evidence(message, fix).causing(Condition.SPLIT)


@cluster_check("last-resort-writer", Severity.WARNING)
@costs("Writes go to a node that fails ProxySQL's checks. They move to another node as soon as one recovers.")
def last_resort_writer(scope: ClusterScope) -> Iterator[Evidence]:
    for writer in scope.writers if len(scope.writers) == 1 else ():
        if writer.verdict and writer.verdict.last_resort:
            message = f"{writer.address} writes only because no node is healthy: {writer.verdict.reason}."
            yield Evidence(message, f"Make one node healthy. See {scope.command('status')}.", writer.address)


@cluster_check("inactive-definition", Severity.WARNING)
@costs("ProxySQL neither checks these nodes nor moves them: there is no failover, and max_writers is not enforced.")
def inactive_definition(scope: ClusterScope) -> Iterator[Evidence]:
    if scope.definition.active:
        return
    message = f"The Galera definition of {scope.definition.name} has active=0."
    if scripts := scope.snapshot.topology_of(scope.cluster).managers(scope.proxy, scope.definition):
        fix = "To hand over to ProxySQL's own monitor, stop the script first."
        yield Evidence(f"{message} The scheduler runs {some(scripts)} instead.", fix, severity=Severity.INFO)
    else:
        yield Evidence(message, "", repair="sets active=1", value="1")


@proxy_check("no-definition", Severity.WARNING, Need.DEFINITIONS)
@costs("ProxySQL does not follow the state of the nodes, and would send traffic to one that is out of sync.")
def no_definition(scope: ProxyScope) -> Iterator[Evidence]:
    fix = "`proxydeck setup` creates a definition."
    if not scope.clusters:
        yield Evidence("At runtime there are no servers for MySQL, and no definition of their hostgroups.", fix)
    plain = (node for node, kind in scope.proxy.kind_of.items() if kind is Kind.PLAIN)
    states = (scope.snapshot.nodes.get(node) for node in sorted(plain))
    if nodes := [state.address for state in states if state and isinstance(state.facts, GaleraFacts)]:
        yield Evidence(f"The Galera nodes {some(nodes)} are only in plain hostgroups.", fix)


@cluster_check("failback-pending", Severity.WARNING)
@costs("The writer moves again, at a moment that nobody chose, to a node with cold caches. Transactions may fail.")
def failback_pending(scope: ClusterScope) -> Iterator[Evidence]:
    definition = scope.definition
    if not definition.active or not scope.writers or len(scope.writers) < definition.max_writers:
        return
    writer = scope.writers[-1]
    for member in scope.members:
        node = member.address
        ranks = f"(weight {member.weight} against {writer.weight})"
        if member.takes_writer_back:
            message = f"{node} is {member.role}, and takes over from {writer.address} when it is back {ranks}."
            repair = f"ranks {writer.address} first, as {scope.command('keep-writer')} does" if writer.weight else ""
            yield Evidence(
                message, f"Once it is back, {scope.command(f'promote {node}')} returns to it.", node, repair=repair
            )
        elif member.role is Role.READER and member.rows[0].rank > writer.rows[0].rank:
            message = f"{node} takes the writer from {writer.address} if its read_only is turned off {ranks}."
            fix = f"If that is not wanted, lower it first with {scope.command(f'reweight {node} WEIGHT')}."
            yield Evidence(message, fix, node, Severity.INFO)


@cluster_check("no-standby", Severity.WARNING)
@costs("If the writer fails, writes stop until somebody steps in.")
def no_standby(scope: ClusterScope) -> Iterator[Evidence]:
    if scope.definition.active and len(scope.writers) == 1 and not any(m.next_in_line for m in scope.members):
        others = some(f"{m.address} is {m.role}" for m in scope.members if m.role is not Role.WRITER)
        message = f"No node can take over from {scope.writers[0].address}: {others or 'it is the only one'}."
        yield Evidence(message, f"Make another node healthy and writable, or run {scope.command('add NODE')}.")


@cluster_check("drained-next-in-line", Severity.WARNING)
@costs("If the writer fails, ProxySQL elects this node and then sends it nothing, so writes stop.")
def drained_next_in_line(scope: ClusterScope) -> Iterator[Evidence]:
    serving = [writer for writer in scope.writers if writer.weight]
    if not scope.definition.active or len(serving) != 1:
        return
    next_writer = next((m for m in scope.members if m.next_in_line or (m.role is Role.WRITER and not m.weight)), None)
    if next_writer and not next_writer.weight:
        message = f"{next_writer.address} has weight 0, and is next in line after {serving[0].address}."
        yield Evidence(message, f"Run {_undrain(scope, next_writer)} as soon as it can serve.", next_writer.address)


@cluster_check("node-drained", Severity.INFO, kinds=Kinds.ALL)
@costs("It takes no traffic, and the other nodes carry its share.")
def node_drained(scope: ClusterScope) -> Iterator[Evidence]:
    for member in scope.members:
        if member.drained and (member.role.present or scope.definition.kind is not Kind.GALERA):
            how = "is out of service on purpose" if member.weight else "has weight 0"
            busy = f", with {plural(member.used, 'connection')} still in use" if member.used else ""
            fix = f"When it should serve again, run {_undrain(scope, member)}."
            yield Evidence(f"{member.address} {how}{busy}.", fix, member.address)


@cluster_check("multi-writer", Severity.INFO)
@costs("Transactions that touch the same rows on different nodes fail at commit, so the application must retry them.")
def multi_writer(scope: ClusterScope) -> Iterator[Evidence]:
    if scope.definition.max_writers > 1 and len(scope.members) > 1:
        fix = f"For a single writer, run {scope.command('set max_writers 1')}."
        yield Evidence(f"max_writers is {scope.definition.max_writers}.", fix)


def _undrain(scope: ClusterScope, member: Member) -> str:
    marked = member.weight or weight_tags.weight_before_drain(member.rows[0]) is not None
    return scope.command(f"undrain {member.address}" if marked else f"reweight {member.address} WEIGHT")


@cluster_check("old-writer-in-use", Severity.WARNING, vital=True)
@costs("Two nodes may be taking writes, and transactions that touch the same rows then fail at commit.")
def old_writer_in_use(scope: ClusterScope) -> Iterator[Evidence]:
    for member in (member for member in scope.members if member.left_behind):
        yield Evidence(
            f"{member.called} is not the writer, but {plural(member.left_behind, 'session')} can write there.",
            f"{scope.command(f'drain {member.address}')} frees those that only keep an insert id, "
            "and names the others. Undrain it afterwards.",
            member.address,
        ).causing(Condition.DEGRADED)
