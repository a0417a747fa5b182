"""Users and query rules: whether the hostgroups that they point at can serve."""

from collections.abc import Iterator

from proxydeck.health import routes
from proxydeck.health.finding import Evidence, Severity, Undecided
from proxydeck.health.registry import ClusterScope, Kinds, Need, ProxyScope, cluster_check, costs, proxy_check
from proxydeck.model.cluster import Cluster, Member, Role
from proxydeck.model.condition import Condition
from proxydeck.model.config import Kind
from proxydeck.model.frame import Record
from proxydeck.model.monitor import Health
from proxydeck.model.session_reasons import MULTIPLEXING
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.stored_programs import NodePrograms
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.columns import RULES
from proxydeck.model.text import some
from proxydeck.rules import new_programs, split
from proxydeck.rules.split import writer_only_names

_REPOINT = "Point it at a writer or reader hostgroup, then run `proxydeck load users` or `proxydeck load rules`."
_WHY_EMPTY = {
    0: "With writer_is_also_reader=0 only read-only nodes read, and none is serving.",
    1: "No node is serving.",
    2: "With writer_is_also_reader=2 the writer does not read, and no other node is serving.",
}

_RELOAD = "then run `proxydeck load rules`."


@cluster_check("empty-reader-hostgroup", Severity.CRITICAL, *Need.ROUTES, kinds=Kinds.WITH_WRITER, vital=True)
@costs("Reads sent there wait for mysql-connect_timeout_server_max, and then fail.")
def empty_reader_hostgroup(scope: ClusterScope) -> Iterator[Evidence]:
    definition = scope.definition
    if definition.reader is None or scope.cluster.readers:
        return
    if not (senders := routes.senders(scope.proxy, definition.reader)):
        return
    is_galera = definition.kind is Kind.GALERA
    why = _WHY_EMPTY.get(definition.reader_mode, "") * is_galera if definition.active else "The definition is inactive."
    message = f"Reader hostgroup {definition.reader} has no usable node, and is the target of {some(senders)}. {why}"
    if is_galera and definition.active and definition.reader_mode != 1 and scope.cluster.serving:
        fix = "Or bring a reader back, or send those reads to the writer hostgroup."
        evidence = Evidence(message, fix, repair="sets writer_is_also_reader=1, so that every node reads", value="1")
    else:
        evidence = Evidence(message, f"Bring a node back into service. See {scope.command('status')}.")
    yield evidence.causing(Condition.NO_SERVER, message.rstrip())


@cluster_check("last-reader", Severity.WARNING, *Need.ROUTES)
@costs("The next failure empties the reader hostgroup. ProxySQL does not fall back on the writer, so reads fail.")
def last_reader(scope: ClusterScope) -> Iterator[Evidence]:
    definition, readers = scope.definition, scope.cluster.readers
    if definition.reader is None or not definition.active or definition.reader_mode == 1 or len(readers) != 1:
        return
    if senders := routes.senders(scope.proxy, definition.reader):
        reader = scope.cluster.by_address[readers[0]]
        also = ", and stops reading if it has to take over as the writer" if reader.role is Role.STANDBY else ""
        drained = [m.address for m in scope.members if _drained(m)]
        yield Evidence(
            f"{reader.address} alone serves the reads of {some(senders)}{also}.",
            f"Or undrain {some(drained)}." if drained else "Or bring another reader into service.",
            reader.address,
            # This is the expected result of a drain, so it is only INFO then.
            Severity.INFO if drained else Severity.WARNING,
            repair="sets writer_is_also_reader=1, so that the writer reads too",
            value="1",
        )


def _drained(member: Member) -> bool:
    maintenance = member.verdict is not None and member.verdict.health is Health.MAINTENANCE
    return maintenance or (member.drained and member.role.present)


@cluster_check("lag-limit-zero", Severity.WARNING)
@costs("0 does not turn the limit off. One queued transaction takes a read-only node offline and cuts its connections.")
def lag_limit_zero(scope: ClusterScope) -> Iterator[Evidence]:
    read_only = sorted(address for address, facts in scope.facts.items() if facts.read_only)
    if scope.definition.active and scope.definition.max_behind == 0 and read_only:
        yield Evidence(
            f"max_transactions_behind is 0, and read_only is on at {some(read_only)}.",
            f"For another limit, run {scope.command('set max_transactions_behind N')}.",
            repair="sets it to 100",
            value="100",
        )


@proxy_check("route-to-empty", Severity.CRITICAL, Need.DEFINITIONS, Need.SERVERS, *Need.ROUTES, vital=True)
@costs("Queries sent there wait for mysql-connect_timeout_server_max, and then fail.")
def route_to_empty(scope: ProxyScope) -> Iterator[Evidence]:
    proxy = scope.proxy
    defined = {group for each in proxy.definitions() if each.has_writer for group in each.hostgroups}
    rules, users = routes.targets_of_rules(proxy), routes.users_of(proxy)
    for group in sorted({*rules, *users} - defined):
        rows = proxy.servers_in([group])
        if any(row.serving for row in rows):
            continue
        state = "no server that is ONLINE with a weight above 0" if rows else "no server"
        message = f"Hostgroup {group} has {state}, and is the target of {some(routes.senders(proxy, group))}."
        outcomes = routes.outcomes(proxy)
        # If rules route even the writes, the default hostgroup gets only the statements that no rule matches.
        caught = (
            outcomes.get((user.get("username"), None), outcomes[None, None]).write for user in users.get(group, ())
        )
        is_unused = group not in rules and all(caught)
        evidence = Evidence(message, _REPOINT, severity=Severity.WARNING if is_unused else None, value=str(group))
        # A hostgroup that has rows is a plain cluster, with a condition of its own.
        yield evidence if is_unused or rows else evidence.causing(Condition.NO_SERVER)


@cluster_check("route-to-offline", Severity.CRITICAL, *Need.ROUTES, kinds=Kinds.WITH_WRITER, vital=True)
@costs("That hostgroup is empty, or has only nodes that cannot serve. Queries sent there fail or see old data.")
def route_to_offline(scope: ClusterScope) -> Iterator[Evidence]:
    if scope.definition.offline is not None and (senders := routes.senders(scope.proxy, scope.definition.offline)):
        message = f"Offline hostgroup {scope.definition.offline} is the target of {some(senders)}."
        yield Evidence(message, _REPOINT).causing(Condition.NO_SERVER)


@cluster_check("route-to-backup", Severity.WARNING, *Need.ROUTES, kinds=Kinds.WITH_WRITER, vital=True)
@costs("A write sent there makes a second writer. Its connections are cut at each election, and it can become empty.")
def route_to_backup(scope: ClusterScope) -> Iterator[Evidence]:
    backup = scope.definition.backup
    if backup is not None and (senders := routes.senders(scope.proxy, backup)):
        message = f"Backup writer hostgroup {backup} is the target of {some(senders)}."
        if any(row.serving for row in scope.proxy.servers_in([backup])):
            yield Evidence(message, _REPOINT)
        else:
            evidence = Evidence(f"{message} It has no usable node.", _REPOINT, severity=Severity.CRITICAL)
            yield evidence.causing(Condition.NO_SERVER)


def stored_on(snapshot: Snapshot, cluster: Cluster) -> list[NodePrograms]:
    return [stored for node, stored in (snapshot.programs or {}).items() if node in cluster.by_address]


@cluster_check("wrong-reads", Severity.WARNING, *Need.ROUTES, Need.NODES, kinds=Kinds.GALERA_NODES, vital=True)
@costs("Clients get a wrong answer, such as no rows, and no error.")
def wrong_reads(scope: ClusterScope) -> Iterator[Evidence | Undecided]:
    """No rule sees a table or view being made on a node, or by dynamic SQL. Galera makes it on every node."""
    if not (rules := split_rules(scope)):
        return
    from proxydeck.rules.split_refusals import SplitEntries

    stored = stored_on(scope.snapshot, scope.cluster)
    if all(node.problem for node in stored):
        unread = (
            "Their tables have not been read." if scope.snapshot.nodes else "That takes a node login (--node-user)."
        )
        why = min(stored, key=lambda node: not node.answered).problem if stored else unread
        yield Undecided(
            f"It is not known whether the nodes have a table or view that the readers answer wrongly. {why}"
        )
    names, fix = writer_only_names(stored), f"{scope.command('doctor --fix stale-reads')} keeps them on the writer."
    wrong = sorted({name for rule in rules for name in split.let_through(rule, names)})
    unreplicated = f"Reads of {some(wrong)} go to the readers, but only the writer can answer them." if wrong else None
    strays = SplitEntries(scope.proxy, scope.definition, Layer.RUNTIME).about_strays
    for message in filter(None, (unreplicated, strays)):
        yield Evidence(message, fix).causing(Condition.DEGRADED, f"{message} {fix}")


@proxy_check("unknown-program", Severity.WARNING, *Need.ROUTES, Need.NODES, Need.VARIABLES, vital=True)
@costs("Other clients get that with the connection, and can store or read a wrong value with no error.")
def unknown_program(scope: ProxyScope) -> Iterator[Evidence | Undecided]:
    """A rule fails the definition of such a program, but it cannot see one that is made on a node."""
    is_guarded = any(map(new_programs.is_rule, scope.proxy.records(RULES, Layer.RUNTIME)))
    if not is_guarded or scope.proxy.variables().get(MULTIPLEXING) == "false":
        return
    from proxydeck.clients.program_state import leaving_state, sees_all, why_unseen
    from proxydeck.rules import keeping_rules

    leaving = leaving_state(scope.snapshot)
    if unkept := keeping_rules.unkept_programs(scope.proxy, leaving):
        message = keeping_rules.about_unkept(unkept, leaving)
        fix = "`proxydeck doctor --fix leaked-state` adds one."
        yield Evidence(message, fix).causing(Condition.DEGRADED, f"{message} {fix}")
    elif not sees_all(scope.snapshot):
        yield Undecided(why_unseen(scope.snapshot) or "The nodes' stored programs have not been read.")


def split_rules(scope: ClusterScope) -> list[Record]:
    """The split's rules for the readers: one of those that have the same names."""
    reading = routes.rules_to(scope.proxy).get(scope.definition.serving_hostgroups[-1], ())
    return list({rule.get("match_pattern"): rule for rule in reading if split.is_reader_rule(rule)}.values())
