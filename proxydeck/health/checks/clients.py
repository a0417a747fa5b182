"""What clients experience: waiting, errors and refused logins. A counter is graded by its recent rise."""

from collections.abc import Iterator

from proxydeck.clients.locks import SCHEMA_CHANGE
from proxydeck.health import routes
from proxydeck.health.finding import Evidence, Severity, Undecided
from proxydeck.health.registry import IMPAIRED, ClusterScope, Kinds, Need, ProxyScope, cluster_check, costs, proxy_check
from proxydeck.model import client_counts as counts
from proxydeck.model.condition import Condition
from proxydeck.model.digests import Effect
from proxydeck.model.text import number, plural, some
from proxydeck.observe.causes import CauseKind, blocking, main_blocker, time_limits
from proxydeck.observe.symptoms import Service

# Fewer wrong passwords than this are probably a person's typing.
_MANY_WRONG_PASSWORDS = 5
# Both 0 and its highest value mean no limit.
_THROTTLE, _NO_THROTTLE = "mysql-throttle_max_bytes_per_second_to_client", 2**31 - 1
_FIXES_OF_STALLS = {
    CauseKind.SCHEMA_CHANGE: "Wait for it. It runs on every node, and ending it on one can break that node.",
    CauseKind.SILENT_NODE: "Look at that host. ProxySQL takes the node offline after a few more failed checks.",
    CauseKind.DELAY: "Remove the delay. `proxydeck rules` shows it among each rule's effects.",
}


def _is_down(scope: ClusterScope) -> bool:
    return scope.cluster.lacks_quorum or scope.cluster.lacks_writer or scope.cluster.lacks_server


def _felt(scope: ClusterScope) -> Service:
    """What the clients experience, unless the cluster is down anyway."""
    return (not _is_down(scope) and scope.watch.felt_in(scope.cluster)) or Service(Condition.HEALTHY)


@cluster_check("clients-stalled", Severity.CRITICAL, Need.RATES, kinds=Kinds.ALL, vital=True)
@costs("The application waits, and its own timeouts then fail it.")
def clients_stalled(scope: ClusterScope) -> Iterator[Evidence]:
    service = _felt(scope)
    if service.condition is Condition.STALLED:
        fix = "`proxydeck sessions` shows what the clients are running, and `proxydeck locks` what they wait for."
        yield Evidence(service.explanation, _FIXES_OF_STALLS.get(service.kind, fix), value="stalled", service=service)


@cluster_check("clients-failing", Severity.CRITICAL, Need.RATES, kinds=Kinds.ALL, vital=True)
@costs("The application gets errors.")
def clients_failing(scope: ClusterScope) -> Iterator[Evidence]:
    service = _felt(scope)
    if service.condition is Condition.FAILING:
        fix = "`proxydeck rules --errors` lists the nodes' errors by user. ProxySQL's log has its own."
        yield Evidence(service.explanation, fix, value="failing", service=service)


@cluster_check(IMPAIRED, Severity.WARNING, Need.RATES, kinds=Kinds.ALL, vital=True)
@costs("A part of the application fails or is slow.")
def clients_impaired(scope: ClusterScope) -> Iterator[Evidence | Undecided]:
    if _is_down(scope):
        return
    for service in scope.watch.impairments_in(scope.cluster):
        fix = _FIXES_OF_STALLS.get(service.kind, "`proxydeck queries`, `sessions` and `rules --errors` show more.")
        silence = f"If this is known, silence {IMPAIRED}:{service.part}."
        yield Evidence(service.explanation, f"{fix} {silence}", value=service.part, service=service)
    if users := some(dict.fromkeys(group.user for group in scope.watch.undecided_in(scope.cluster))):
        yield Undecided(
            f"User {users} runs a long statement that is new, or far slower than usual. "
            "Only a node login with PROCESS (--node-user) shows whether it works or waits."
        )
    if unsure := [p for p in scope.snapshot.answering if any(not each.total for each in p.cut_transactions)]:
        yield Undecided(
            f"A time limit may be cutting off transactions: {some(time_limits(unsure))}. "
            "ProxySQL's log shows that, and so may a console that has run for longer than the limit."
        )
    if 0 < (limit := number(scope.proxy.variables().get(_THROTTLE))) < _NO_THROTTLE:
        yield Undecided(f"{_THROTTLE} is {limit}, and ProxySQL does not show which clients it holds up.")


@cluster_check("clients-slow", Severity.WARNING, Need.RATES, kinds=Kinds.ALL)
@costs("The application is slow, and its pools may fill.")
def clients_slow(scope: ClusterScope) -> Iterator[Evidence]:
    service = _felt(scope)
    if service.kind in (CauseKind.SLOW_STATEMENTS, CauseKind.DELAY) and service.condition is not Condition.STALLED:
        fix = "`proxydeck queries` shows which statements take the time, and `proxydeck sessions` those still running."
        yield Evidence(service.explanation, fix, value="slow")


@cluster_check("lock-waits", Severity.WARNING, Need.NODES, kinds=Kinds.ALL)
@costs("The sessions behind it keep their connections. If replication is among them, all commits soon stop.")
def lock_waits(scope: ClusterScope) -> Iterator[Evidence]:
    for member in scope.members:
        if blocker := main_blocker(scope.snapshot, member):
            kill = scope.command(f"kill {blocker.session.id} --node {member.address}")
            must_run = blocker.session.is_system or blocker.holds == SCHEMA_CHANGE
            fix = "Wait for it." if must_run else f"Check it in `proxydeck locks`. {kill} ends it."
            yield Evidence(blocking(member, blocker), fix, member.address)


@proxy_check("hostgroup-locked", Severity.WARNING, Need.RATES, *Need.ROUTES)
@costs("Once a SET has locked a session to one hostgroup, each statement that a rule sends to another fails.")
def hostgroup_locked(scope: ProxyScope) -> Iterator[Evidence]:
    proxy = scope.proxy
    total, rise = proxy.counters.get(counts.LOCKED_TO_HOSTGROUP, 0), scope.recent.counters[counts.LOCKED_TO_HOSTGROUP]
    if not total or not (rules := _rules_that_move_locked_sessions(scope)):
        return
    yield Evidence(
        f"{plural(total, 'statement')} failed with error 9006 since ProxySQL started, {rise or 'none'} {scope.lately}. "
        f"The hostgroup is chosen by {some(rules)}.",
        "Put a rule ahead of it that sends those clients' statements to the writer, or change their SET. "
        "mysql-set_query_lock_on_hostgroup=0 hides the error, and the variable is then lost on the other node.",
        severity=None if rise else Severity.INFO,
        value="9006",
    )


def _rules_that_move_locked_sessions(scope: ProxyScope) -> list[str]:
    """The rules that statements with a user variable meet. If the digests show none, all that send past a default."""
    proxy = scope.proxy
    defaults = routes.users_of(proxy)
    moving = {
        rule.get("rule_id"): rule
        for group, own in routes.rules_to(proxy).items()
        if group not in defaults
        for rule in own
    }
    suspects = (seen for seen in proxy.seen_statements if seen.effect(()) is Effect.USER_VARIABLE)
    met = {rule.get("rule_id") for seen in suspects for rule in routes.rules_met(proxy, seen)}
    return [routes.rule_name(rule) for key, rule in moving.items() if key in met or met.isdisjoint(moving)]


@proxy_check("connection-timeouts", Severity.WARNING, Need.RATES)
@costs("Each of those statements waited, and then failed.")
def connection_timeouts(scope: ProxyScope) -> Iterator[Evidence]:
    if count := scope.recent.counters[counts.NO_CONNECTION_IN_TIME]:
        yield Evidence(
            f"{plural(count, 'statement')} got no connection to a node in time (error 9001) {scope.lately}.",
            "`proxydeck hostgroups` shows each pool and its failed connections. ProxySQL's log names the hostgroup.",
            value="9001",
        )


@proxy_check("logins-refused", Severity.WARNING, Need.RATES)
@costs("Those clients cannot connect.")
def logins_refused(scope: ProxyScope) -> Iterator[Evidence]:
    if count := scope.recent.counters[counts.WRONG_PASSWORD]:
        yield Evidence(
            f"{plural(count, 'login')} had a wrong user or password (error 1045) {scope.lately}.",
            "ProxySQL's log names the user and its host. After a change in mysql_users, run `proxydeck load users`.",
            severity=None if count >= _MANY_WRONG_PASSWORDS else Severity.INFO,
            value="1045",
        )


@proxy_check("statements-killed", Severity.WARNING, Need.RATES, *Need.ROUTES)
@costs("Their clients get an error.")
def statements_killed(scope: ProxyScope) -> Iterator[Evidence]:
    if count := scope.recent.counters[counts.KILLED_QUERIES]:
        limits = some(time_limits([scope.proxy])) or "none under an hour"
        yield Evidence(
            f"ProxySQL ended {plural(count, 'running statement')} {scope.lately}. Its limits: {limits}.",
            "`proxydeck queries` shows the slow ones. A client's own KILL QUERY is counted too.",
            value="killed",
        )
