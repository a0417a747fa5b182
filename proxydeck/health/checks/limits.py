"""The limits that turn clients away or cut them off, on the proxies and on the nodes."""

from collections.abc import Iterator

from proxydeck.clients.pools import pools_of, usable_pools
from proxydeck.health.checks.members import lag_limit
from proxydeck.health.finding import Evidence, Severity
from proxydeck.health.registry import ClusterScope, Kinds, Need, ProxyScope, cluster_check, costs, proxy_check
from proxydeck.model import client_counts as counts
from proxydeck.model.client_counts import WaitsFor
from proxydeck.model.cluster import Role
from proxydeck.model.condition import Condition
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.text import number, plural, some
from proxydeck.observe import causes

# A limit is reported once this share of it is in use.
_NEARLY = 0.9
# Fewer new connections a second than this are too few to refill a pool after a switch.
_LOW_THROTTLE = 100
# Timeouts in milliseconds that have the name, or the job, of a MySQL timeout in seconds.
_MILLISECONDS = ("wait_timeout", "max_transaction_time", "max_transaction_idle_time", "default_query_timeout")
_USUAL_SECONDS = (60, 120, 180, 300, 600, 900, 1800, 3600, 7200, 14400, 28800, 43200, 86400)


@cluster_check("node-unusable", Severity.CRITICAL, kinds=Kinds.ALL, vital=True)
@costs("It stays ONLINE, so it can be or become the writer. A statement with no other server fails with error 9001.")
def node_unusable(scope: ClusterScope) -> Iterator[Evidence]:
    for member in scope.members:
        if member.why_unusable:
            readers = scope.definition.serving_hostgroups[-1]
            is_outage = member.role is Role.WRITER or not usable_pools(scope.proxy, readers)
            evidence = Evidence(
                f"ProxySQL sends nothing to {member.address} ({member.label}): {member.why_unusable}.",
                "Raise that limit: a variable with `proxydeck set`, or a column in mysql_servers and then "
                "`proxydeck load servers`.",
                member.address,
                None if is_outage else Severity.WARNING,
            )
            has_no_reader = is_outage and member.role is not Role.WRITER and bool(scope.proxy.routed_to(readers))
            yield evidence.causing(Condition.NO_SERVER) if has_no_reader else evidence


@cluster_check("pool-full", Severity.WARNING, catalog.POOL, kinds=Kinds.ALL)
@costs("Further statements wait for a connection, and may fail.")
def pool_full(scope: ClusterScope) -> Iterator[Evidence]:
    proxy, definition = scope.proxy, scope.definition
    names = ("writer's" if definition.has_writer else "hostgroup's", "readers'")
    for name, hostgroup in zip(names, definition.serving_hostgroups, strict=False):
        pools = usable_pools(proxy, hostgroup)
        if pools and all(pool.is_full for pool in pools):
            used, limit = sum(pool.used for pool in pools), sum(pool.limit for pool in pools)
            queues = (group for group in proxy.waiting_clients if group.waits_for is WaitsFor.CONNECTION)
            waiting = sum(group.clients for group in queues if group.hostgroup == hostgroup)
            yield Evidence(
                f"The {name} pool is full, {used} of {limit}, with {waiting} waiting. "
                f"{causes.pool_users(proxy, hostgroup)}".rstrip(),
                "`proxydeck sessions` shows why they keep their connections. If the nodes have room, raise "
                "max_connections in mysql_servers, then run `proxydeck load servers`.",
                value=str(hostgroup),
            )


@proxy_check("user-limit", Severity.WARNING, catalog.FULL_USERS)
@costs("That user's next client is refused, with error 1226.")
def user_limit(scope: ProxyScope) -> Iterator[Evidence]:
    for row in scope.proxy.records(catalog.FULL_USERS):
        yield Evidence(
            f"User {row.get('username')} has all {row.get('total')} clients that its max_connections allows."
            + _refusals(scope, counts.TOO_MANY_OF_USER),
            "Raise max_connections in mysql_users and run `proxydeck load users`, or shrink the application's pools.",
            value=row.get("username") or "",
        )


@proxy_check("client-limit", Severity.WARNING, Need.RATES, Need.VARIABLES)
@costs("At the limit, every new client is refused, with error 1040.")
def client_limit(scope: ProxyScope) -> Iterator[Evidence]:
    clients = scope.proxy.counters.get(counts.CONNECTED, 0)
    limit = number(scope.proxy.variables().get("mysql-max_connections"))
    if limit and clients >= _NEARLY * limit:
        yield Evidence(
            f"The proxy has {clients} of the {limit} clients that mysql-max_connections allows."
            + _refusals(scope, counts.TOO_MANY_CLIENTS),
            "`proxydeck sessions` shows who they are. `proxydeck set mysql-max_connections N` raises the limit.",
            value="clients",
        )


def _refusals(scope: ProxyScope, counter: str) -> str:
    count = scope.recent.counters[counter]
    return f" {plural(count, 'login')} met such a limit {scope.lately}." if count else ""


@proxy_check("host-blocked", Severity.WARNING, Need.RATES)
@costs("No client on that host can connect, even with a good password.")
def host_blocked(scope: ProxyScope) -> Iterator[Evidence]:
    if count := scope.recent.counters[counts.BLOCKED_HOST]:
        yield Evidence(
            f"ProxySQL dropped {plural(count, 'connection')} {scope.lately}, from hosts that had failed to log in "
            "more often than mysql-client_host_error_counts allows.",
            "stats_mysql_client_host_cache lists the hosts. PROXYSQL FLUSH MYSQL CLIENT HOSTS lets them in again.",
            value="hosts",
        )


@cluster_check("node-limit", Severity.WARNING, Need.NODES, kinds=Kinds.ALL)
@costs("At the limit, ProxySQL can open no more connections, and shuns it.")
def node_limit(scope: ClusterScope) -> Iterator[Evidence]:
    for state in scope.states:
        connected, limit = state.count("threads_connected"), state.count("max_connections")
        if limit and connected >= _NEARLY * limit:
            pooled = (row for proxy in scope.snapshot.answering for row in proxy.pool if row.address == state.address)
            yield Evidence(
                f"{state.address} has {connected} connections, and its max_connections is {limit}. "
                f"The proxies' pools have {sum(row.used + row.free for row in pooled)} of them.",
                "Raise max_connections on the node, or end the connections that are not needed.",
                state.address,
            )


@cluster_check("node-user-limit", Severity.INFO, Need.NODES, kinds=Kinds.ALL)
@costs("ProxySQL's connections beyond the node's limit fail with error 1203, and it may then shun the node.")
def node_user_limit(scope: ClusterScope) -> Iterator[Evidence]:
    for member in scope.members:
        limit = member.state.count("max_user_connections") if member.state else 0
        pools = pools_of(scope.snapshot, scope.cluster, member) if limit > 0 else []
        if (allowed := sum(pool.limit for pool in pools)) > limit > 0:
            used = sum(pool.used for pool in pools)
            yield Evidence(
                f"{member.address} allows each user {limit} connections (max_user_connections), and ProxySQL may open "
                f"{allowed}. {used} are in use.",
                "Raise max_user_connections on the node, or lower max_connections in mysql_servers.",
                member.address,
                Severity.WARNING if used >= _NEARLY * limit else None,
            )


@proxy_check("connection-throttle", Severity.INFO, Need.VARIABLES)
@costs("After a switch or in a burst, clients wait while ProxySQL opens its connections slowly.")
def connection_throttle(scope: ProxyScope) -> Iterator[Evidence]:
    name = "throttle_connections_per_sec"
    rows = scope.proxy.records("mysql_hostgroup_attributes", Layer.RUNTIME)
    settings = {f"{name} of hostgroup {row.get('hostgroup_id')}": row.get(name) for row in rows}
    settings[f"mysql-{name}_to_hostgroup"] = scope.proxy.variables().get(f"mysql-{name}_to_hostgroup")
    for setting, value in settings.items():
        if number(value, _LOW_THROTTLE) < _LOW_THROTTLE:
            yield Evidence(f"{setting} is {value}.", "Raise it, unless the nodes cannot take connections faster.")


@cluster_check("packet-limit", Severity.INFO, Need.NODES, Need.VARIABLES, kinds=Kinds.ALL)
@costs("ProxySQL fails a statement between the two sizes with error 1153, although the nodes would take it.")
def packet_limit(scope: ClusterScope) -> Iterator[Evidence]:
    own = number(scope.proxy.variables().get("mysql-max_allowed_packet"))
    nodes = min((state.count("max_allowed_packet") for state in scope.states), default=0)
    if 0 < own < nodes:
        fix = f"Run `proxydeck set mysql-max_allowed_packet {nodes}`."
        yield Evidence(f"mysql-max_allowed_packet is {own}, and the nodes allow {nodes}.", fix)


@cluster_check("idle-cut-off", Severity.WARNING, Need.NODES, Need.VARIABLES, kinds=Kinds.ALL)
@costs("The node closes the connection that an idle client keeps, and that client's next statement fails.")
def idle_cut_off(scope: ClusterScope) -> Iterator[Evidence]:
    proxy, definition = scope.proxy, scope.definition
    allowed = proxy.seconds("mysql-wait_timeout", 28_800_000)
    timeouts = (state.count("wait_timeout") for state in scope.states if "wait_timeout" in state.values)
    shortest = min(timeouts, default=allowed)
    reasons = ["mysql-multiplexing is false"] * (proxy.variables().get("mysql-multiplexing") == "false")
    for row in proxy.records("mysql_hostgroup_attributes", Layer.RUNTIME):
        if row.get("multiplex") == "0" and number(row.get("hostgroup_id")) in definition.hostgroups:
            reasons.append(f"hostgroup {row.get('hostgroup_id')} has multiplex=0")
    for row in proxy.records("mysql_users", Layer.RUNTIME):
        if row.get("fast_forward") == "1" and number(row.get("default_hostgroup")) in definition.hostgroups:
            reasons.append(f"user {row.get('username')} has fast_forward=1")
    if reasons and shortest < allowed:
        yield Evidence(
            f"Idle clients will be cut off after {shortest:g} s, the nodes' wait_timeout, although mysql-wait_timeout "
            f"allows {allowed:g} s. They keep their connections because {some(dict.fromkeys(reasons))}.",
            "Raise wait_timeout on the nodes, or have the application's pools close idle connections sooner.",
        )


@proxy_check("timeout-in-milliseconds", Severity.WARNING, Need.VARIABLES)
@costs("ProxySQL ends sessions or statements a thousand times sooner than was probably meant.")
def timeout_in_milliseconds(scope: ProxyScope) -> Iterator[Evidence]:
    for name in (f"mysql-{each}" for each in _MILLISECONDS):
        if (value := number(scope.proxy.variables().get(name))) in _USUAL_SECONDS:
            yield Evidence(
                f"{name} is {value}. That is in milliseconds, and so only {value / 1000:g} s.",
                f"If seconds were meant, run `proxydeck set {name} {value * 1000}`.",
            )


@cluster_check("replication-lag-limit", Severity.INFO, catalog.POOL)
@costs("It measures an asynchronous replica channel, not Galera. If such a channel lags or stops, the node is shunned.")
def replication_lag_limit(scope: ClusterScope) -> Iterator[Evidence]:
    fix = "Set max_replication_lag to 0 in mysql_servers, then run `proxydeck load servers`."
    shunned = [member for member in scope.members if member.is_shunned_for_lag]
    for member in shunned:
        yield Evidence(
            f"{member.address} is shunned because its replica channel is stopped, or lags by more than "
            f"max_replication_lag, {lag_limit(member)} s.",
            f"Start that channel, or remove it with RESET REPLICA ALL. Or: {fix}",
            member.address,
            Severity.WARNING if scope.writers else Severity.CRITICAL,
        )
    if not shunned and (limited := [member.address for member in scope.members if lag_limit(member)]):
        yield Evidence(f"max_replication_lag is set for {some(limited)}.", fix)
