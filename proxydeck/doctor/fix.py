"""`doctor --fix`: the plan that removes a finding, where there is a safe one."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from proxydeck.actions.intent import Intent
from proxydeck.actions.planning.draft import plan_change
from proxydeck.actions.planning.finishing import finish, listed
from proxydeck.actions.planning.plan import Context, Plan
from proxydeck.actions.planning.recovery import with_leftovers
from proxydeck.actions.verbs.keep_writer import KeepWriter
from proxydeck.actions.verbs.save import Save
from proxydeck.actions.verbs.set import Set
from proxydeck.clients.program_state import leaving_state, sees_all
from proxydeck.errors import InputError, Refused
from proxydeck.frozen import frozen
from proxydeck.health import routes
from proxydeck.health.checks import all_checks, monitor, nodes
from proxydeck.health.checks.routing import stored_on
from proxydeck.health.checks.sessions import ROLE, needless_pins
from proxydeck.health.examine import report, suggestion
from proxydeck.health.finding import Finding
from proxydeck.health.registry import Need
from proxydeck.model.cluster import Cluster, Role
from proxydeck.model.config import MAX_WEIGHT, OFFLINE_SOFT, ONLINE, Server, by_rank
from proxydeck.model.digests import Effect
from proxydeck.model.edits import Change, Edit, server_edits
from proxydeck.model.proxy import Proxy
from proxydeck.model.sessions import BY_DRIVER, whose
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.columns import RULES, USERS
from proxydeck.model.text import listing, number
from proxydeck.rules import driver_rules, keeping_rules, new_programs, recycling
from proxydeck.rules.split_rows import SplitRows
from proxydeck.topology.ranking import Nodes, edit_nodes, map_rows, with_rank

# Turns findings of one cluster into a plan, through the verbs where one fits.
FixPlanner = Callable[[Context, Sequence[Finding]], Plan]
# Gives the new form of one of a node's rows, from the row, the node's leading row, and the finding.
RowChange = Callable[[Server, Server, Finding], Server]


def known_code(text: str) -> str:
    code = text.strip().lower()
    if code not in all_checks():
        raise InputError(f"There is no finding {text!r}. {suggestion(code)}")
    return code


@frozen
class Fix(Intent):
    """Fix every finding with this code, silenced or not, in one cluster."""

    code: str
    # The writer hostgroup of the finding's cluster, in place of the one in the options.
    cluster: int | None = None

    def plan(self, context: Context) -> Plan:
        code = known_code(self.code)
        title = f"doctor --fix {code}"
        if Need.RATES in all_checks()[code].needs:
            raise InputError(f"{code} has no fix that is safe to plan. `proxydeck doctor` says what to do.")
        examined = report(context.snapshot, cluster=context.options.cluster if self.cluster is None else self.cluster)
        findings = [finding for finding in (*examined.findings, *examined.explained) if finding.code == code]
        if not findings:
            gaps = [gap for gap in examined.gaps if code in gap.codes]
            if reasons := [gap.reason for gap in gaps if not gap.partial]:
                raise Refused(f"{code} cannot be examined. {reasons[0]}")
            notes = (f"Nothing to do: there is no finding {code}.", *(gap.reason for gap in gaps))
            return finish(context, Plan(title, notes=notes))
        fixable = [finding for finding in findings if finding.fixable]
        if not fixable:
            raise InputError(f"{code} has no fix that is safe to plan. {findings[0].message} {findings[0].fix}")
        groups = sorted({finding.cluster for finding in fixable if finding.cluster is not None})
        if len(groups) > 1:
            raise InputError(f"{code} concerns several clusters. Give --cluster one of: {listing(groups)}.")
        if groups:
            context = replace(context, options=replace(context.options, cluster=str(groups[0])))
        plan = REPAIRS[code](context, fixable)
        return replace(plan, title=title, notes=(*map(_note, findings), *plan.notes))


def _note(finding: Finding) -> str:
    return f"This fixes: {finding.message}" if finding.fixable else f"This leaves: {finding.message} {finding.fix}"


def _setting(name: str, note: str = "") -> FixPlanner:
    def repair(context: Context, findings: Sequence[Finding]) -> Plan:
        plan = Set(name, findings[0].value).plan(context)
        return replace(plan, notes=(*plan.notes, note)) if note else plan

    return repair


def _digest_setting(context: Context, findings: Sequence[Finding]) -> Plan:
    name, _, value = findings[0].value.partition("=")
    return Set(name, value).plan(context)


def _save(context: Context, findings: Sequence[Finding]) -> Plan:
    return Save([finding.value for finding in findings]).plan(context)


def _load_nodes(context: Context, findings: Sequence[Finding]) -> Plan:
    missing = {finding.node for finding in findings}
    # Memory has their rows already, but disk may not.
    lasting: list[Edit] = []
    for proxy in context.snapshot.answering:
        lasting += server_edits(proxy.address, (), [r for r in proxy.servers(Layer.MEMORY) if r.address in missing])
    return replace(plan_change(context, Change("", findings[0].cluster, reconcile=missing)), lasting=tuple(lasting))


def _rewrite(context: Context, findings: Sequence[Finding], change: Callable[[Cluster, Nodes], Nodes]) -> Plan:
    cluster = context.snapshot.one_cluster(context.options.cluster)
    edits = edit_nodes(context.snapshot, cluster, change)
    return plan_change(context, Change("", findings[0].cluster, edits=edits, corrects_runtime=True))


def _rows(change: RowChange) -> FixPlanner:
    def repair(context: Context, findings: Sequence[Finding]) -> Plan:
        def each(_: Cluster, rows: Nodes) -> Nodes:
            for finding in findings:
                if finding.node and finding.node in rows:
                    own = rows[finding.node]
                    rows = {**rows, finding.node: [change(row, own[0], finding) for row in own]}
            return rows

        return _rewrite(context, findings, each)

    return repair


def _with_leading_weight(row: Server, lead: Server, _: Finding) -> Server:
    return row._replace(weight=lead.weight)


def _online(row: Server, _: Server, __: Finding) -> Server:
    return row._replace(status=ONLINE) if row.status.upper() == OFFLINE_SOFT else row


def _limited(row: Server, _: Server, finding: Finding) -> Server:
    extra = dict(row.extra)
    extra["max_connections"] = str(min(number(extra.get("max_connections")), int(finding.value)))
    return row._replace(extra=tuple(extra.items()))


def untie(cluster: Cluster, rows: Nodes) -> Nodes:
    """Distinct weights in the same order of election."""
    weights = [row.weight for own in rows.values() for row in own]
    # Small weights are scaled up first, because going from 1 to 2 would double a node's share of reads. This is skipped
    # if a node is drained, since it would come back with its old, small weight.
    if all(0 < weight < 100 for weight in weights):
        for node in rows:
            rows = map_rows(rows, node, lambda row: row._replace(weight=row.weight * 100))
    readers = {member.address for member in cluster.members if member.role is Role.READER}
    ranked = by_rank(own[0] for node, own in rows.items() if node not in readers and own[0].weight)
    below = 0
    for place, row in reversed(list(enumerate(ranked))):
        below = min(max(row.weight, below + 1), MAX_WEIGHT - place)
        rows = with_rank(rows, row.address, below)
    return rows


def _seen_on(context: Context, findings: Sequence[Finding]) -> Iterator[tuple[Proxy, Finding]]:
    return ((proxy, f) for proxy in context.snapshot.answering for f in findings if proxy.address in f.proxies)


def _persist(context: Context, findings: Sequence[Finding]) -> Plan:
    edits = [
        Edit.of(proxy.address, USERS, row, {**row, "transaction_persistent": "1"})
        for proxy, finding in _seen_on(context, findings)
        for row in proxy.records(USERS)
        if row.get("username") == finding.value and row.get("transaction_persistent") != "1"
    ]
    note = "Clients that are connected keep the old setting until they reconnect."
    names = {finding.value for finding in findings}
    return plan_change(context, Change("", findings[0].cluster, edits=edits, reconcile=names, notes=[note]))


def _lock_on_writer(context: Context, findings: Sequence[Finding]) -> Plan:
    """Add a rule that sends locking reads to the writer.

    It is a copy of the faulty rule, narrowed to locking reads, so it keeps that rule's other conditions.
    """
    edits = []
    for proxy, finding in _seen_on(context, findings):
        rule = next(row for row in proxy.records(RULES) if row.get("rule_id") == finding.value)
        new = {
            **rule,
            "rule_id": str(int(finding.value) - 1),
            "match_digest": routes.LOCKING_PATTERN,
            "match_pattern": None,
            "negate_match_pattern": "0",
            "re_modifiers": "CASELESS",
            "cache_ttl": None,
            "destination_hostgroup": str(finding.cluster),
            "apply": "1",
            "comment": "locking reads go to the writer",
        }
        edits.append(Edit.of(proxy.address, RULES, None, new))
    return plan_change(context, Change("", findings[0].cluster, edits=edits))


def _correct_split(context: Context, findings: Sequence[Finding]) -> Plan:
    snapshot = context.snapshot
    parts = []
    for proxy, finding in _seen_on(context, findings):
        cluster = next(each for each in snapshot.clusters_of(proxy) if each.definition.writer == finding.cluster)
        states = [member.state for member in cluster.members if member.state and not member.state.error]
        if not states:
            raise InputError("This fix asks the nodes for their versions, tables and views. Give --node-user.")
        stored = stored_on(snapshot, cluster)
        parts.append(SplitRows(proxy, cluster.definition, snapshot.answering, states, stored))
        parts[-1].add()
    edits = [edit for part in parts for edit in part.edits]
    notes = listed(context, ((part.proxy.address, note) for part in parts for note in part.notes))
    guards = [guard for part in parts for guard in part.guards]
    later = [edit for part in parts for edit in part.later]
    return plan_change(context, Change("", findings[0].cluster, edits=edits, later=later, notes=notes, guards=guards))


def _driver_rules(context: Context, _: Sequence[Finding]) -> Plan:
    """Add the rules against driver pins. Every proxy gets all of them, since a client may connect to any proxy."""
    proxies = context.snapshot.answering
    pins = [pin for proxy in proxies for pin in needless_pins(proxy) if not pin.covered_by]
    rules = list({tuple(rule.items()): rule for pin in pins for rule in pin.rules}.values())
    # Until now the pin has kept these sessions' state apart.
    leaving = leaving_state(context.snapshot)
    edits = keeping_rules.placed(
        proxies, rules + keeping_rules.missing_anywhere(proxies, leaving, {p.statement.user for p in pins})
    )
    ids = listing(dict.fromkeys(edit.key["rule_id"] for edit in edits if edit.after))
    edits += _renewals(context.snapshot)
    notes = [f"Rule {ids} goes ahead of yours, with no destination and apply=0. No query is routed differently."]
    notes += [driver_rules.WHAT_CHANGES, *keeping_rules.notes(edits, leaving)]
    if any(pin.effect is Effect.UNPARSED_SET for pin in pins):
        notes.append(
            "A SET loses its request for session tracking, which ProxySQL never passed on, and keeps its other "
            "settings. The session is then no longer locked to one hostgroup, so your routing rules apply to it."
        )
    objections = list(driver_rules.objections(context.snapshot))
    older = [s for proxy in proxies for s in proxy.keepers if s.pinned and s.kind in BY_DRIVER]
    notes.append("It helps only sessions that connect afterwards. `proxydeck doctor` counts the older ones.")
    if older:
        notes.append(f"Pinned until their pools replace them: {whose(older)}.")
    return plan_change(context, Change("", edits=edits, saves=[catalog.RULES], notes=notes, guards=objections))


def _renewals(snapshot: Snapshot) -> Iterator[Edit]:
    return new_programs.renewals(snapshot.answering if sees_all(snapshot) else (), leaving_state(snapshot))


def _keep_state(context: Context, findings: Sequence[Finding]) -> Plan:
    proxies, leaving = context.snapshot.answering, leaving_state(context.snapshot)
    users = {finding.value.partition(" ")[2] for finding in findings} - {""}
    edits = keeping_rules.placed(proxies, keeping_rules.missing_anywhere(proxies, leaving, users))
    edits += _renewals(context.snapshot)
    notes = list(keeping_rules.notes(edits, leaving))
    if any(finding.value == ROLE for finding in findings):
        edits += (edit for proxy in proxies for edit in recycling.stopping(proxy))
        notes.append(recycling.NOTE)
    if not edits:
        raise InputError(
            "What mends this is in memory already. It is not loaded, or another rule overrules its multiplex=0. "
            "`proxydeck diff` and `proxydeck rules --explain` show which."
        )
    return plan_change(context, Change("", edits=edits, notes=[*notes, keeping_rules.ALREADY_SHARED]))


# The safe fixes, by code.
REPAIRS: dict[str, FixPlanner] = {
    "inactive-definition": _setting("active"),
    "failback-pending": lambda context, _: KeepWriter().plan(context),
    "monitor-disabled": _setting(monitor.ENABLED, "Its first checks may move the writer, and transactions may fail."),
    "pings-outrun-checks": _setting(monitor.PING_FAILURES),
    "slow-failover": _setting(monitor.INTERVAL),
    "empty-reader-hostgroup": _setting("writer_is_also_reader"),
    "last-reader": _setting("writer_is_also_reader"),
    "lag-limit-zero": _setting("max_transactions_behind"),
    "locking-reads-on-readers": _lock_on_writer,
    "split-transactions": _persist,
    "stale-reads": _correct_split,
    "driver-pins": _driver_rules,
    "leaked-state": _keep_state,
    "last-insert-id": _digest_setting,
    "switch-leftovers": lambda context, _: with_leftovers(context, Plan("")),
    "weight-tie": lambda context, findings: _rewrite(context, findings, untie),
    "uneven-weights": _rows(_with_leading_weight),
    "node-missing": _load_nodes,
    "offline-soft-ignored": _rows(_online),
    "restart-loses-cluster": _save,
    "restart-changes-writer": _save,
    "unsaved": _save,
    "server-version": _setting(nodes.SERVER_VERSION),
    "pool-above-node-limit": _rows(_limited),
}
