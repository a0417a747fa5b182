"""ProxySQL's checks of the nodes: whether they run, pass, and would notice a failure in time."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from statistics import median

from proxydeck.health.finding import Evidence, Severity
from proxydeck.health.registry import ClusterScope, Kinds, Need, ProxyScope, cluster_check, costs, proxy_check
from proxydeck.model.address import Address, address_in
from proxydeck.model.cluster import Member, Role
from proxydeck.model.config import Kind
from proxydeck.model.frame import Record, Table
from proxydeck.model.monitor import Check, failure, refuses_login
from proxydeck.model.tables import catalog
from proxydeck.model.text import age, number, plural
from proxydeck.topology.galera.node import GaleraFacts

ENABLED = "mysql-monitor_enabled"
INTERVAL = "mysql-monitor_galera_healthcheck_interval"
TIMEOUT = "mysql-monitor_galera_healthcheck_timeout"
PING_FAILURES = "mysql-monitor_ping_max_failures"
# How many of a node's latest checks are looked at: five minutes at the default interval.
_WINDOW = 60
# With fewer milliseconds than this between checks, a switch may not fit between two checks.
_SHORTEST_INTERVAL = 1000
_ALLOW_MORE_TIME = f"Look at the node's load and the network, or allow more time with `proxydeck set {TIMEOUT} MS`."


def login_refused(member: Member) -> bool:
    return bool(member.checks) and refuses_login(member.checks[-1])


def _has_active_definition(scope: ProxyScope) -> bool:
    return any(definition.active for definition in scope.proxy.elections())


@proxy_check("monitor-disabled", Severity.CRITICAL, Need.DEFINITIONS, Need.VARIABLES)
@costs("There is no failover, and after the next LOAD or restart every node in the writer hostgroup takes writes.")
def monitor_disabled(scope: ProxyScope) -> Iterator[Evidence]:
    if scope.proxy.monitored_definitions and not scope.proxy.is_monitoring:
        yield Evidence(f"{ENABLED} is false.", "", repair="turns it on", value="true")


@cluster_check("monitor-login", Severity.CRITICAL, Need.CHECK_LOG, kinds=Kinds.MONITORED)
@costs("ProxySQL treats a node that it cannot check as dead, however healthy it is.")
def monitor_login(scope: ClusterScope) -> Iterator[Evidence]:
    for member in filter(login_refused, scope.members):
        error = member.checks[-1].error or ""
        yield Evidence(
            f"{member.address} refuses the monitor: {error[error.index('Access denied') :]}.",
            "Create that account on the nodes with USAGE and REPLICATION CLIENT, or correct mysql-monitor_username "
            "and mysql-monitor_password with `proxydeck set`.",
            member.address,
        )


@cluster_check("checks-stale", Severity.WARNING, Need.CHECK_LOG, Need.VARIABLES, kinds=Kinds.MONITORED)
@costs("If the node fails or falls out of sync, ProxySQL goes on sending it traffic.")
def checks_stale(scope: ClusterScope) -> Iterator[Evidence]:
    proxy = scope.proxy
    pings = proxy.table(catalog.PINGS).parse(_by_node)
    # ProxySQL stops checking a node that is down, so missing checks are a problem only for a node that is serving.
    for member in scope.members if scope.definition.active and proxy.is_monitoring else ():
        if member.checks_stale and member.role.present:
            since = f"for {age(proxy.now - member.checks[-1].at)}" if member.checks else "at all"
            message = (
                f"{member.address} has not been checked {since}; checks are due every {scope.timing.interval:g} s."
            )
            if error := pings.get(member.address, {}).get("ping_error"):
                message += f" Its last ping failed: {error}."
            fix = "ProxySQL skips a node that fails its pings. If they pass, look for monitor errors in ProxySQL's log."
            if scope.configured and member.address not in scope.configured:
                fix = "It is not in memory, so a check may have undone its removal. Run `proxydeck load servers`."
            yield Evidence(message, fix, member.address)


@cluster_check("checks-timing-out", Severity.WARNING, Need.CHECK_LOG, Need.VARIABLES)
@costs("A few in a row take the node offline and cut its connections, even if it is serving well.")
def checks_timing_out(scope: ClusterScope) -> Iterator[Evidence]:
    for member in scope.members:
        if not member.role.present or member.checks_stale or login_refused(member):
            continue
        recent = member.checks[-_WINDOW:]
        failed = [check for check in recent if check.error and check.timed_out]
        # A rolling restart causes two runs of timeouts: one when the node restarts, and a short one when another joins.
        if failed and (recent[-1].timed_out or _count_runs([check.timed_out for check in recent]) > 2):
            yield Evidence(
                f"{len(failed)} of the last {len(recent)} checks of {member.address} timed out "
                f"({failure(failed[-1])}). {scope.timing.max_timeouts} in a row take it offline.",
                _ALLOW_MORE_TIME,
                member.address,
            )


@cluster_check("checks-slow", Severity.WARNING, Need.CHECK_LOG, Need.VARIABLES)
@costs("A little more load turns them into timeouts, which take the node offline just when it is busiest.")
def checks_slow(scope: ClusterScope) -> Iterator[Evidence]:
    timeout = scope.timing.timeout
    for member in scope.members:
        times = [check.took for check in member.checks[-9:] if check.took is not None]
        if len(times) >= 3 and not member.checks_stale and (usual := median(times)) > timeout / 2:
            message = f"Checks of {member.address} take {usual * 1000:.0f} ms, of the {timeout * 1000:.0f} ms allowed."
            yield Evidence(message, _ALLOW_MORE_TIME, member.address)


@cluster_check("checks-flapping", Severity.WARNING, Need.CHECK_LOG, Need.VARIABLES)
@costs("Each time the node goes offline its connections are cut. If it ranks first, the writer also moves twice.")
def checks_flapping(scope: ClusterScope) -> Iterator[Evidence]:
    limit, max_timeouts = scope.definition.max_behind, scope.timing.max_timeouts
    for member in scope.members:
        recent = member.checks[-_WINDOW:]
        if not member.checks_stale and (outages := _outages(recent, limit, max_timeouts)) > 1:
            node = member.address
            yield Evidence(
                f"{node} dropped out {outages} times in its last {len(recent)} checks.",
                f"`proxydeck log --changes --node {node}` shows why. "
                + scope.drain(member, "{} keeps traffic off it meanwhile."),
                node,
            )


def _count_runs(flags: Sequence[bool]) -> int:
    return sum(flag for flag, _ in groupby(flags))


def _outages(checks: Sequence[Check], max_behind: int, max_timeouts: int) -> int:
    """How many times the node went offline.

    Rejecting queries, desync and maintenance are deliberate, and do not count.
    """
    outages, timeouts, was_out = 0, 0, False
    for check in checks:
        if isinstance(facts := check.facts, GaleraFacts):
            timeouts, out = 0, not facts.primary or (facts.read_only and facts.queue > max_behind)
        else:
            timeouts += 1
            out = was_out or timeouts >= max_timeouts or not check.timed_out
        outages += out and not was_out
        was_out = out
    return outages


def shunned_though_passing(member: Member) -> bool:
    return member.role is Role.FAILING and not member.is_shunned_for_lag and member.last_facts is not None


@cluster_check("new-connections-failing", Severity.WARNING, Need.CHECK_LOG, catalog.CONNECTS)
@costs("Checks reuse an open connection, so the node looks well until the pool must grow or that connection closes.")
def new_connections_failing(scope: ClusterScope) -> Iterator[Evidence]:
    fix = "Look at the node's max_connections, its blocked hosts, the monitor's password and any firewall between."
    for member in scope.members:
        node = member.address
        if error := _connect_error(scope, member):
            yield Evidence(f"{node} passes its checks, but a new connection failed: {error}.", fix, node)
        elif shunned_though_passing(member) and (errors := sum(row.errors for row in member.pool)):
            message = f"{node} passes its checks, but is shunned after {plural(errors, 'failed connection')}."
            yield Evidence(message, fix, node)


def _connect_error(scope: ProxyScope, member: Member) -> str | None:
    """The error of the monitor's last new connection to the node, if it still applies.

    ProxySQL tries a new connection only every minute or two, so its last failure may be out of date.
    """
    attempt = scope.proxy.table(catalog.CONNECTS).parse(_by_node).get(member.address, {})
    error, at = attempt.get("connect_error"), number(attempt.get("time_start_us")) / 1e6
    if not error or member.checks_stale:
        return None
    # The login may have been corrected since. An epoch is in whole seconds, and the monitor takes a moment to follow.
    if "Access denied" in error and at < scope.proxy.last_load("mysql_variables") + 2:
        return None
    # If checks were failing too, the attempt belongs to an outage that is over.
    for check in reversed(member.checks):
        if check.error:
            return None
        if check.at <= at:
            break
    return error


def _by_node(table: Table) -> dict[Address, Record]:
    return {address_in(row): row for row in table.records()}


@proxy_check("pings-outrun-checks", Severity.WARNING, Need.DEFINITIONS, Need.VARIABLES)
@costs("ProxySQL stops checking a dead node before the checks have taken it offline, and then no standby is elected.")
def pings_outrun_checks(scope: ProxyScope) -> Iterator[Evidence]:
    proxy, timing = scope.proxy, scope.proxy.timing(Kind.GALERA)
    if _has_active_definition(scope) and (figures := proxy.pings_outrun_checks):
        enough = math.ceil(timing.max_timeouts * timing.interval / proxy.ping_interval) + 1
        yield Evidence(
            figures,
            f"Or check more often, with `proxydeck set {INTERVAL} MS`.",
            repair=f"sets {PING_FAILURES} to {enough}",
            value=str(enough),
        )


@proxy_check("slow-failover", Severity.INFO, Need.DEFINITIONS, Need.VARIABLES)
@costs("When the writer dies, clients that are waiting for a connection may fail before a standby is elected.")
def slow_failover(scope: ProxyScope) -> Iterator[Evidence]:
    proxy, timing = scope.proxy, scope.proxy.timing(Kind.GALERA)
    detection = timing.max_timeouts * timing.interval + timing.timeout
    if not _has_active_definition(scope) or detection <= proxy.client_timeout:
        return
    # One interval to spare, for the election itself.
    interval = int((proxy.client_timeout - timing.timeout) * 10 / (max(1, timing.max_timeouts) + 1)) * 100
    yield Evidence(
        f"A dead node is noticed after up to {detection:g} s "
        f"({plural(timing.max_timeouts, 'check')}, {timing.interval:g} s apart), "
        f"and clients wait {proxy.client_timeout:g} s at most.",
        "Clients wait longer after `proxydeck set mysql-connect_timeout_server_max MS`.",
        repair=f"sets {INTERVAL} to {interval}" if interval >= _SHORTEST_INTERVAL else "",
        value=str(interval),
    )
