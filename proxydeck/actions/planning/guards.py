"""Reasons not to act. Each function yields the guards that object; `plan.GUARDS` lists their names."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.planning.plan import Context
from proxydeck.actions.planning.recovered_rows import RecoveredRows
from proxydeck.actions.planning.staging import Staging
from proxydeck.model import drift, layers
from proxydeck.model.address import Address
from proxydeck.model.cluster import Cluster, Member, Role
from proxydeck.model.config import SHUNNED_FOR_SWITCHOVER, Server, read_servers
from proxydeck.model.edits import SERVERS_TABLE, Guard
from proxydeck.model.monitor import Check, Facts, failure
from proxydeck.model.normalise import variable_value
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer, Module
from proxydeck.model.tables.secrets import is_secret_variable
from proxydeck.model.text import listing, some
from proxydeck.model.topology import Topology
from proxydeck.rules import temporary_settings

Guards = Iterator[Guard]
PROTOCOLS = ("mysql", "pgsql")
# A node that keeps up has no more transactions than this in its receive queue.
LONGEST_QUEUE = 5
# A new primary of a group applies its backlog during the pause. It gets through this many well within one.
_LONGEST_BACKLOG = 200


def permission(context: Context) -> Guards:
    """The guards that apply to every action."""
    if context.read_only:
        yield Guard("read-only", "This console is read-only. Start it without --read-only, or use another profile.")
    dead = dead_claims(context)
    for proxy in context.snapshot.proxies:
        if proxy.error:
            yield Guard("unreachable-proxy", f"{proxy.error} It would be left as it is, and may disagree afterwards.")
        elif reason := proxy.why_not(SERVERS_TABLE) or proxy.why_not(catalog.POOL):
            yield Guard("read-only", f"Too little of {proxy.address} can be read to act on it: {reason}.")
        elif proxy.variables().get("admin-read_only") == "true":
            yield Guard("read-only", f"{proxy.address} has admin-read_only on.")
        elif proxy.address in context.unwritable:
            yield Guard(
                "read-only",
                f"{proxy.address} refuses changes, as a follower does under admin-cluster_leader_election. "
                "Send it `PROXYSQL READWRITE` for the time of this action, and `PROXYSQL READONLY AUTO` afterwards.",
            )
        claim = context.claims.get(proxy.address)
        if claim and claim.seconds_left > 0 and claim.token not in dead:
            yield claimed(proxy.address, claim.holder)


def dead_claims(context: Context) -> set[str]:
    """The tokens of claims whose actions are known to have ended. There is no need to wait until these run out."""
    ended = {entry.id for entry in context.entries if entry.status is not Status.RUNNING}
    return {claim.token for claim in context.claims.values()} & ended


def claimed(proxy: Address, holder: str) -> Guard:
    return Guard("claimed", f"Another action is under way on {proxy}: {holder}. Try again when it has ended.")


def unfinished(context: Context) -> Guards:
    """Refuse while an action that was cut off has staged rows in memory."""
    for entry in context.cut_off:
        if any(RecoveredRows(entry, proxy, True).has_staged_rows() for proxy in context.snapshot.answering):
            yield Guard(
                "unfinished-action",
                f"`{entry.title}` by {entry.who} was cut off and left its staged rows in memory. "
                "Run `proxydeck recover` first.",
            )


def unloaded_edits(proxy: Proxy, module: Module, expected: Collection[object] = ()) -> Guards:
    """Refuse a LOAD that would also load somebody's edits.

    `expected` has the nodes, and the names of other rows, whose differences this action is meant to load.
    """
    found = drift.compare(proxy, module, Layer.MEMORY, Layer.RUNTIME)
    if found := tuple(d for d in found if (d.node or d.subject) not in expected):
        more = f"; and {len(found) - 3} more" if len(found) > 3 else ""
        yield Guard(
            "unloaded-edits",
            f"This LOAD would also load edits that wait in memory on {proxy.address} "
            f"({'; '.join(map(str, found[:3]))}{more}). See `proxydeck diff`, then load or undo them.",
        )


def unloaded_passwords(proxy: Proxy) -> Guards:
    """Refuse if a password variable has an unloaded edit.

    A temporary LOAD of variables sets other unloaded edits aside and puts them back. It cannot do that with a password.
    """
    found = drift.compare(proxy, catalog.VARIABLES, Layer.MEMORY, Layer.RUNTIME)
    yield from unloaded_edits(proxy, catalog.VARIABLES, [d.subject for d in found if not is_secret_variable(d.subject)])


def left_settings(proxy: Proxy, module: Module) -> Guards:
    if module in (catalog.RULES, catalog.VARIABLES) and temporary_settings.left_on(proxy):
        yield Guard(
            "unfinished-action",
            f"A switch left temporary settings on {proxy.address}. Run `proxydeck recover` first.",
        )


def management(snapshot: Snapshot, proxy: Proxy, cluster: Cluster, wanted: Proxy, is_named: bool) -> Guards:
    """Refuse unless ProxySQL's own monitor is in charge of the cluster, as its plan assumes."""
    definition = cluster.definition
    reactivated = any(each.active and each.writer == definition.writer for each in wanted.definitions(Layer.MEMORY))
    if not definition.active and is_named and not reactivated:
        yield Guard(
            "inactive-definition", f"{definition.name} has active=0 on {proxy.address}: nothing elects a writer there."
        )
    yield from other_managers(snapshot, proxy, cluster)
    # ProxySQL stops checking a node that is down, so missing checks matter only for a node that is serving.
    stale = [member.address for member in cluster.members if member.checks_stale and member.role.present]
    if definition.active and stale:
        yield Guard("stale-checks", f"{proxy.address} has no recent check of {listing(stale)}. See `proxydeck doctor`.")


def other_managers(snapshot: Snapshot, proxy: Proxy, cluster: Cluster) -> Guards:
    for script in snapshot.topology_of(cluster).managers(proxy, cluster.definition):
        message = f"{script} may manage {cluster.definition.name} on {proxy.address}, and would then undo this."
        yield Guard("scheduler-managed", message)


def switchover(proxy: Proxy) -> Guards:
    """Refuse a LOAD of servers that would open the readers which a switchover has closed."""
    if nodes := sorted({row.address for row in proxy.pool if row.status == SHUNNED_FOR_SWITCHOVER}):
        yield Guard(
            "switchover-running",
            f"{proxy.address} has shunned {listing(nodes)} for an Amazon RDS blue/green switchover. A LOAD could send "
            "reads there again, and they would get old data. Try again when the switchover has ended.",
        )


def members(context: Context) -> Guards:
    listed = context.snapshot.unlisted_members
    if unlisted := list(dict.fromkeys([*listed, *context.satellites])):
        yield Guard(
            "unlisted-members",
            f"This is a ProxySQL Cluster with {listing(unlisted)}. A proxy that only syncs switches with no pause and "
            "runs several writers for a moment, so transactions may fail. Add --members, or list them all with -h.",
        )


def agreement(stagings: Sequence[Staging], groups: Collection[int]) -> Guards:
    for group in sorted(groups):
        moves = {staging.proxy: staging.move(group) for staging in stagings}
        if len({frozenset(move.new_writers) if move else None for move in moves.values()}) > 1:
            outlook = "; ".join(
                f"{listing(m.new_writers) if m else 'no such cluster'} on {p}" for p, m in moves.items()
            )
            yield Guard("proxies-differ", f"The writers would be {outlook}. `proxydeck promote` makes proxies agree.")


def abandoned(snapshot: Snapshot, stagings: Sequence[Staging]) -> Guards:
    """Refuse if a cluster in use would lose both its definition and its writers.

    No `Move` describes such a cluster, so `routing` does not see it.
    """
    for proxy, staging in zip(snapshot.answering, stagings, strict=True):
        serving = {row.hostgroup for row in staging.final.values() if row.serving}
        homes = {row.get("default_hostgroup") for row in proxy.records("mysql_users", Layer.RUNTIME)}
        for cluster in snapshot.clusters_of(proxy):
            group = cluster.definition.writer
            in_use = str(group) in homes or any(member.used for member in cluster.members)
            if in_use and cluster.writers and group not in serving and staging.move(group) is None:
                yield Guard("last-writer", f"{cluster.definition.name} would have no writer, cutting off its clients.")


def destinations(proxy: Proxy, module: Module, serving: Collection[int]) -> Guards:
    """Refuse a LOAD of users or rules that newly point at a hostgroup which cannot take traffic."""
    column = {catalog.USERS: "default_hostgroup", catalog.RULES: "destination_hostgroup"}.get(module, "")

    def targets(layer: Layer) -> set[str | None]:
        tables = (proxy.table(name, layer).distinct(column, "active") for name in module.tables)
        return {row.get(column) for table in tables for row in table.records() if row.get("active") != "0"}

    if empty := sorted(filter(None, targets(Layer.MEMORY) - targets(Layer.RUNTIME) - set(map(str, serving)))):
        yield Guard(
            "empty-hostgroup", f"Hostgroup {listing(empty)} has no usable server, so queries sent there would fail."
        )


def fitness(topology: Topology, proxy: Proxy, cluster: Cluster, member: Member, row: Server, *, edited: bool) -> Guards:
    """The guards that object to a node as the new writer.

    `edited` means that the plan changes the node, so its checks are out of date.
    """
    node, state = member.address, member.state
    last = member.checks[-1] if member.checks and not member.checks_stale else None
    facts = [each.facts for each in (state, None if edited else last) if each and each.facts]
    if problem := next(_health_problems(topology, member, last, facts, edited=edited), None):
        yield Guard("target-unhealthy", f"{node} cannot be the writer: {problem}.")
    if any(each.read_only for each in facts):
        yield Guard("target-read-only", f"{node} has read_only on, so ProxySQL will not elect it.")
    yield from _capacity(proxy, member, row)
    yield from _backlog(topology, member, last)
    if row.weight == 0:
        yield Guard("target-drained", f"{node} has weight 0, so it would get no writes. Undrain it first.")
    if state and state.uuid and (home := _home_uuid(cluster)) and state.uuid != home:
        yield Guard(
            "target-foreign",
            f"{node} belongs to another {topology.name} cluster: its UUID is {state.uuid}, not {home}.",
        )


def _health_problems(
    topology: Topology, member: Member, last: Check | None, facts: Sequence[Facts], *, edited: bool
) -> Iterator[str]:
    """Why the node cannot write, the most exact reason first."""
    state = member.state
    yield from filter(None, (each.why_not_writer(ignore_read_only=True) for each in facts))
    if last and last.error:
        yield f"its last check failed ({failure(last)})"
    if state and state.error:
        yield f"we cannot ask it ({state.error.rstrip('.')})"
    elif state and not state.is_member:
        yield f"it is not a {topology.name} node"
    if not edited and member.role in (Role.OFFLINE, Role.FAILING):
        yield f"ProxySQL has it as {member.role}"


def _backlog(topology: Topology, member: Member, last: Check | None) -> Guards:
    node, state = member.address, member.state
    if not state and last and last.facts and last.facts.queue > LONGEST_QUEUE:
        yield behind(node, last.facts.queue)
    if topology.position_counter is None and state and state.facts and state.facts.queue > _LONGEST_BACKLOG:
        message = f"{node} has {state.facts.queue} transactions still to apply, and writes would wait for them all."
        yield Guard("target-behind", f"{message} Try again when it has caught up.")


def behind(node: Address, queue: int) -> Guard:
    return Guard(
        "target-behind",
        f"{node} had {queue} transactions still to apply at its last check, and new writes would conflict with them. "
        "Try again, or give a node login so that the switch can wait for them.",
    )


def _capacity(proxy: Proxy, member: Member, row: Server) -> Guards:
    cells, node = row.record(), member.address
    slowest = proxy.latency_limit(row)
    if cells.get("max_connections") == "0":
        yield Guard("target-full", f"{node} has max_connections=0 in {SERVERS_TABLE}, so it would get no connection.")
    elif member.state and member.state.is_full:
        yield Guard(
            "target-full", f"{node} already has all {member.state.count('max_connections')} connections that it allows."
        )
    elif member.latency_us and member.latency_us >= 1000 * slowest:
        yield Guard("target-full", f"ProxySQL sends nothing to {node}: its latency is over the limit of {slowest} ms.")


def _home_uuid(cluster: Cluster) -> str | None:
    """The cluster's UUID: that of the writer or, if it is unknown, the most common one among the nodes."""
    known = [(member.role, member.state.uuid) for member in cluster.members if member.state and member.state.uuid]
    uuids = [uuid for role, uuid in known if role is Role.WRITER] or [uuid for _, uuid in known]
    return Counter(uuids).most_common(1)[0][0] if uuids else None


def other_modules(wanted: Proxy, loaded: Collection[Module]) -> Guards:
    """The guards for a LOAD of the firewall or of PostgreSQL's servers. `wanted` has the action's edits in memory."""
    for protocol in PROTOCOLS:
        if _blocks_everything(wanted, protocol, loaded) and not _blocks_everything(wanted, protocol, ()):
            yield Guard(
                "lock-out",
                f"The firewall of {wanted.address} would be on with nothing in its lists, and refuse every query. "
                f"Fill {protocol}_firewall_whitelist_users, or leave {protocol}-firewall_whitelist_enabled off.",
            )
    if catalog.module_of(drift.PGSQL_SERVERS) in loaded:
        yield from _standbys_made_writers(wanted)


def firewall_of(protocol: str) -> Module:
    return catalog.module_of(f"{protocol}_firewall_whitelist_users")


def is_on(proxy: Proxy, variable: str, layer: Layer) -> bool:
    return variable_value(proxy.variables(layer).get(variable, "")) == "1"


def _blocks_everything(proxy: Proxy, protocol: str, loaded: Collection[Module]) -> bool:
    """Whether the firewall lets nothing through once those modules are loaded."""
    switch = f"{protocol}-firewall_whitelist_enabled"
    modules = catalog.module_of("global_variables", switch), firewall_of(protocol)
    of_switch, of_lists = (Layer.MEMORY if module in loaded else Layer.RUNTIME for module in modules)
    tables = [f"{protocol}_firewall_whitelist_{name}" for name in ("users", "rules")]
    if firewall_of(protocol).name in layers.not_compared(proxy):
        return False
    rows = (row for table in tables for row in proxy.records(table, of_lists))
    return is_on(proxy, switch, of_switch) and not any(row.get("active") == "1" for row in rows)


def _standbys_made_writers(proxy: Proxy) -> Guards:
    """A LOAD puts each server where memory has it, and only the monitor's next check moves it back."""
    stored, live = (
        {row.key for row in proxy.table(drift.PGSQL_SERVERS, layer).parse(read_servers) if row.online}
        for layer in (Layer.MEMORY, Layer.RUNTIME)
    )
    for writer, reader in sorted({*drift.pgsql_pairs(proxy)} & {*drift.pgsql_pairs(proxy, Layer.MEMORY)}):
        if moved := sorted(node for group, node in stored - live if group == writer and (reader, node) in live):
            yield Guard(
                "target-read-only",
                f"The monitor of {proxy.address} has made {some(moved)} a reader, and this LOAD would send it writes "
                f"until the next check. Give its row in {drift.PGSQL_SERVERS} the hostgroup {reader}.",
            )
