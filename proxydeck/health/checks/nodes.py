"""The nodes' settings, compared with one another and with the proxy's."""

from collections.abc import Iterator, Sequence

from proxydeck.health.finding import Evidence, Severity
from proxydeck.health.registry import ClusterScope, Kinds, Need, ProxyScope, cluster_check, costs, proxy_check
from proxydeck.model.cluster import Member
from proxydeck.model.node import NodeState
from proxydeck.model.tables import catalog
from proxydeck.model.text import number, plural, some
from proxydeck.model.versions import as_announced, release

SERVER_VERSION = "mysql-server_version"
# The first version with fractional seconds. Connector/J drops them when it is told of an older one.
_FRACTIONS = (5, 6, 4)
_ALIGN = "Give every node the same value, in its option file too."
# The share of a node's max_connections that pools may take, leaving the rest for monitors and administrators.
_POOL_SHARE = 0.9


def _differences(states: Sequence[NodeState], *variables: str) -> Iterator[str]:
    for variable in variables:
        nodes: dict[str, list[object]] = {}
        for state in states:
            if (value := _setting(state, variable)) is not None:
                nodes.setdefault(value, []).append(state.address)
        if len(nodes) > 1:
            values = (f"{value or 'empty'} on {some(addresses, 3)}" for value, addresses in nodes.items())
            yield f"{variable} is {some(values, separator='; ')}."


def _setting(state: NodeState, variable: str) -> str | None:
    value = state.values.get(variable)
    return state.values.get("system_time_zone") if (variable, value) == ("time_zone", "SYSTEM") else value


@cluster_check("versions-differ", Severity.WARNING, Need.NODES, kinds=Kinds.WITH_WRITER)
@costs("A statement may work on one node and fail on another, and a state transfer to an older series can fail.")
def versions_differ(scope: ClusterScope) -> Iterator[Evidence]:
    releases = {release(state.values["version"]) for state in scope.states if "version" in state.values}
    for message in _differences(scope.states, "version") if len(releases) > 1 else ():
        one_series = len({each[:2] for each in releases}) == 1
        yield Evidence(message, "Finish the rolling upgrade.", severity=Severity.INFO if one_series else None)


@cluster_check("charsets-differ", Severity.WARNING, Need.NODES, kinds=Kinds.WITH_WRITER)
@costs("A schema created without a character set gets a different one on each node, so the data can diverge.")
def charsets_differ(scope: ClusterScope) -> Iterator[Evidence]:
    if found := list(_differences(scope.states, "character_set_server", "collation_server")):
        yield Evidence(" ".join(found), _ALIGN)


@cluster_check("durability-differs", Severity.WARNING, Need.NODES, kinds=Kinds.GALERA_NODES)
@costs("How fast a commit is, and what a power cut loses, change with the writer.")
def durability_differs(scope: ClusterScope) -> Iterator[Evidence]:
    if found := list(_differences(scope.states, "innodb_flush_log_at_trx_commit", "innodb_doublewrite", "sync_binlog")):
        yield Evidence(" ".join(found), _ALIGN)


@cluster_check("settings-differ", Severity.WARNING, Need.NODES, kinds=Kinds.GALERA_NODES)
@costs("The same statement behaves differently on a reader, or after a failover.")
def settings_differ(scope: ClusterScope) -> Iterator[Evidence]:
    variables = ("sql_mode", "time_zone", "lower_case_table_names", "max_allowed_packet", "wsrep_osu_method")
    if found := list(_differences(scope.states, *variables, "wait_timeout")):
        yield Evidence(" ".join(found), _ALIGN)


@proxy_check("server-version", Severity.WARNING, Need.DEFINITIONS, Need.VARIABLES, Need.NODES)
@costs(
    "Drivers choose their SQL by this version. Below 5.6.4, Java drivers drop fractional seconds. "
    "If it is too high, drivers use features that the nodes lack."
)
def server_version(scope: ProxyScope) -> Iterator[Evidence]:
    announced = scope.proxy.variables().get(SERVER_VERSION)
    if announced is None or not scope.clusters:
        return
    known = [
        {m.state.handshake_version for m in cluster.members if m.state and m.state.is_member} - {""}
        for cluster in scope.clusters
    ]
    # One value serves every cluster, so nothing is concluded while the nodes of any cluster have not answered.
    versions = sorted({version for own in known for version in own}, key=release) if all(known) else []
    if versions and release(announced)[:2] not in {release(version)[:2] for version in versions}:
        message = f"{SERVER_VERSION} is {announced}, and the nodes run {some(versions)}."
        yield Evidence(message, "", repair=f"sets it to {versions[0]}", value=versions[0])
    elif as_announced(announced) != announced:
        value = versions[0] if versions else as_announced(announced)
        message = (
            f"{SERVER_VERSION} is {announced}, without the 5.5.5- that MariaDB 10 puts in front. "
            "MySQL Connector/J takes that for MySQL 8, and cannot connect."
        )
        yield Evidence(message, "", repair=f"sets it to {value}", value=value)
    elif not versions and release(announced) < _FRACTIONS:
        message = f"{SERVER_VERSION} is {announced}, a version that has no fractional seconds."
        yield Evidence(message, f"Give it the nodes' version, with `proxydeck set {SERVER_VERSION} VERSION`.")


@cluster_check("pool-above-node-limit", Severity.INFO, Need.NODES, catalog.POOL, kinds=Kinds.ALL)
@costs('Under load the node answers "Too many connections" and is shunned. With a lower limit, clients would wait.')
def pool_above_node_limit(scope: ClusterScope) -> Iterator[Evidence]:
    proxies = max(len(scope.snapshot.proxies), len(scope.proxy.members))
    # Any node may become the writer, and with writer_is_also_reader=1 it then has a reader pool too.
    for member in scope.members:
        serving = sum(row.serving and row.hostgroup in scope.definition.serving_hostgroups for row in member.rows)
        pools = proxies * max(serving, 2 if scope.definition.reader_mode == 1 else 1)
        limit = member.state.count("max_connections") if member.state else 0
        each = max(number(dict(row.extra).get("max_connections")) for row in member.rows) if limit else 0
        if each * pools <= limit:
            continue
        message = f"ProxySQL may open {each * pools} connections to {member.address}"
        message += f" ({plural(pools, 'pool')} of {each})" if pools > 1 else ""
        message += f", which accepts {limit}."
        near = (opened := _open_connections(scope, member)) >= 0.8 * limit
        share = int(limit * _POOL_SHARE) // pools
        yield Evidence(
            f"{message} {opened} are open." if near else message,
            "Or raise max_connections on the node." if share else "Raise max_connections on the node.",
            member.address,
            Severity.WARNING if near else None,
            repair=f"lowers max_connections on its rows to {share}" if share else "",
            value=str(share),
        )


def _open_connections(scope: ClusterScope, member: Member) -> int:
    keys = [(hostgroup, member.address) for hostgroup in scope.definition.hostgroups]
    rows = (proxy.pool_by_key.get(key) for proxy in scope.snapshot.answering for key in keys)
    return sum(row.used + row.free for row in rows if row)
