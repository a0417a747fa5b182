"""Users and query rules that do not do what they appear to."""

from collections.abc import Iterator

from proxydeck.health import routes
from proxydeck.health.checks.routing import (
    _RELOAD,
    split_rules,
    stored_on,
)
from proxydeck.health.finding import Evidence, Severity, Undecided
from proxydeck.health.registry import ClusterScope, Kinds, Need, ProxyScope, cluster_check, costs, proxy_check
from proxydeck.model import rule_addresses
from proxydeck.model.frame import Table
from proxydeck.model.normalise import stored_digest, why_rule_is_dropped
from proxydeck.model.tables.catalog import RULE_HITS, Layer
from proxydeck.model.tables.columns import RULES, USERS
from proxydeck.model.text import number, some
from proxydeck.rules import recycling, split, split_refusals
from proxydeck.rules.chain import BLOCKED, clients_of
from proxydeck.rules.dead_rules import dead_rules
from proxydeck.rules.keeping_rules import OVERLOOKED, KeepingRules
from proxydeck.rules.routing import rule_hits
from proxydeck.rules.split_refusals import SplitEntries, nothing_stops

# The readers are unused if they have had at most one statement for this many hits of their rules.
_MANY_HITS = 100


@proxy_check("locking-reads-on-readers", Severity.WARNING, Need.DEFINITIONS, *Need.ROUTES)
@costs("Row locks are not replicated, so a lock taken on a reader does not block anyone on the writer.")
def locking_reads_on_readers(scope: ProxyScope) -> Iterator[Evidence | Undecided]:
    outcomes = routes.outcomes(scope.proxy).values()
    if ids := list(dict.fromkeys(each for outcome in outcomes for each in outcome.undecided)):
        rules = f"rule {some(ids)} of {scope.proxy.address}"
        yield Undecided(f"Whether {rules} takes writes or locking reads cannot be told here.")
    by_reader = {cluster.definition.reader: cluster.definition for cluster in scope.clusters}
    by_reader.pop(None, None)
    taken = {row.get("rule_id") for row in scope.proxy.records(RULES)}
    for outcome in outcomes:
        rule, group = outcome.locking_read, routes.destination(outcome.locking_read)
        # A rule that sends all of a user's statements to the readers is deliberate.
        if rule is None or group not in by_reader or routes.destination(outcome.write) == group:
            continue
        rule_id, writer = rule.get("rule_id") or "", by_reader[group].writer
        # The new rule must go directly before this one. Any earlier, these statements would skip the rules in between.
        room = rule_id in taken and number(rule_id) > 0 and str(number(rule_id) - 1) not in taken
        # A rule that rewrites the statement or sets flagOUT does more than route, and a copy before it would lose that.
        room = room and not (rule.get("replace_pattern") or rule.get("flagOUT"))
        by_hand = f"Put a rule for {routes.LOCKING_PATTERN} ahead of it, then run `proxydeck load rules`."
        yield Evidence(
            f"Rule {rule_id} sends SELECT ... FOR UPDATE to reader hostgroup {group}.",
            "" if room else by_hand,
            repair=f"adds rule {number(rule_id) - 1}, which sends them to hostgroup {writer}" if room else "",
            value=rule_id,
            cluster=writer,
        )


@cluster_check("split-transactions", Severity.WARNING, *Need.ROUTES, kinds=Kinds.WITH_WRITER)
@costs("A SELECT inside a transaction goes to a reader, where it does not see what that transaction has written.")
def split_transactions(scope: ClusterScope) -> Iterator[Evidence]:
    definition = scope.definition
    if definition.reader is None:
        return
    split = {rule.get("username") or None for rule in routes.rules_to(scope.proxy).get(definition.reader, ())}
    for user in routes.users_of(scope.proxy).get(definition.writer, ()):
        name = user.get("username") or ""
        if user.get("transaction_persistent") == "0" and user.get("fast_forward") != "1" and split & {name, None}:
            message = (
                f"User {name} has transaction_persistent=0, and rules send reads to hostgroup {definition.reader}."
            )
            yield Evidence(message, "", repair="sets transaction_persistent=1", value=name)


@cluster_check("readers-unused", Severity.WARNING, *Need.ROUTES, RULE_HITS, Need.RATES, kinds=Kinds.WITH_WRITER)
@costs("The writer serves the reads as well, although the rules appear to spare it.")
def readers_unused(scope: ClusterScope) -> Iterator[Evidence]:
    proxy, reader = scope.proxy, scope.definition.reader
    # A pool's counters restart when a node changes its role, so the present must show the same.
    if reader is None or scope.recent.queries[reader] or not scope.recent.queries[scope.definition.writer]:
        return
    hits = rule_hits(proxy)
    sending = routes.rules_to(proxy).get(reader, ())
    rules = [rule for rule in sending if hits.get(rule.get("rule_id")) and not number(rule.get("cache_ttl"))]
    matched = sum(hits[rule.get("rule_id")] for rule in rules)
    sent = sum(row.queries for row in proxy.pool if row.hostgroup == reader)
    if scope.cluster.readers and matched >= _MANY_HITS and sent * _MANY_HITS <= matched:
        later = ", and a later rule can overrule one without apply=1" * any(each["apply"] != "1" for each in rules)
        yield Evidence(
            f"{matched} statements have matched {some(map(routes.rule_name, rules))}, but reader hostgroup {reader} "
            f"has had {sent or 'none'}. A statement in a transaction stays on the writer{later}.",
            "Let the application read outside transactions. `proxydeck queries` shows where each goes.",
        )


@cluster_check("stale-reads", Severity.INFO, *Need.ROUTES, Need.VARIABLES, Need.NODES, kinds=Kinds.GALERA_NODES)
@costs("A client may miss its own write, or get the answer of a node that lacks its session's state.")
def stale_reads(scope: ClusterScope) -> Iterator[Evidence]:
    proxy, definition = scope.proxy, scope.definition
    if definition.reader is None or len(scope.members) < 2 or not routes.senders(proxy, definition.reader):
        return
    loose, reader_rules = split.loose_rules(proxy, definition), split_rules(scope)
    problems = list(_why_reads_do_not_wait(scope))
    if loose:
        which = some(map(routes.rule_name, loose))
        problems.append(f"Any SELECT may go there, also one that depends on the session or on a lock, by {which}.")
    if any(split.is_outdated(rule, stored_on(scope.snapshot, scope.cluster)) for rule in reader_rules):
        problems.append("The rules' list of the tables and views that need the writer is out of date.")
    if reader_rules and not split_refusals.has_checks(proxy, Layer.RUNTIME):
        problems.append(nothing_stops("a client"))
    elif problem := SplitEntries(proxy, definition, Layer.RUNTIME).problem:
        problems.append(problem)
    if not all(KeepingRules(proxy, Layer.RUNTIME, clients_of(rule)).keeps(OVERLOOKED) for rule in reader_rules):
        problems.append("A session may lose its temporary table to another client.")
    obstacles = list(split.obstacles(proxy))
    message = " ".join([f"Reads go to hostgroup {definition.reader}.", *problems])
    if obstacles:
        yield Evidence(message, " ".join(obstacles))
    elif chained := [routes.rule_name(rule) for rule in loose if number(rule.get("flagIN"))]:
        fix = f"The fix cannot replace a rule that has a flagIN. First narrow {some(chained)}."
        yield Evidence(message, fix)
    elif problems:
        repair = "sends only harmless reads there, and makes them wait for earlier commits"
        yield Evidence(message, "", repair=repair)


def _why_reads_do_not_wait(scope: ClusterScope) -> Iterator[str]:
    """The nodes' own wsrep_sync_wait is no evidence, since a pooled connection keeps the value that it began with."""
    proxy = scope.proxy
    for hostgroup in split.waiting_hostgroups(scope.definition):
        if split.WAIT not in split.init_connect(proxy, hostgroup):
            yield f"Nothing shows that every connection of hostgroup {hostgroup} waits for earlier commits."
    if causes := [*recycling.allowing(proxy), *([] if split.rewrites_character_set(proxy) else ["SET CHARACTER SET"])]:
        yield f"MariaDB does not wait on a recycled connection, and ProxySQL may recycle one for {some(causes)}."


@proxy_check("rule-not-loadable", Severity.WARNING, RULES)
@costs("LOAD answers OK and leaves the rule out, so it has no effect.")
def rule_not_loadable(scope: ProxyScope) -> Iterator[Evidence]:
    for rule in scope.proxy.records(RULES):
        if rule.get("active") == "1" and (reason := why_rule_is_dropped(rule)):
            yield Evidence(f"Rule {rule.get('rule_id')} cannot be loaded: {reason}.", f"Correct it, {_RELOAD}")


@proxy_check("rule-digest-ignored", Severity.WARNING, RULES)
@costs("ProxySQL loads the rule without that condition, so it matches far more statements than it appears to.")
def rule_digest_ignored(scope: ProxyScope) -> Iterator[Evidence]:
    for rule in scope.proxy.records(RULES):
        if rule.get("active") == "1" and (digest := rule.get("digest")) and stored_digest(digest) is None:
            yield Evidence(
                f"The digest of rule {rule.get('rule_id')} is not a number: {digest[:60]!r}.",
                f"Write it with 0x, as `proxydeck queries` shows it, or move a pattern to match_digest; {_RELOAD}",
            )
    rules = scope.proxy.records(RULES, Layer.RUNTIME)
    ids = [rule.get("rule_id") for rule in rules if rule.get("digest") or rule.get("match_digest")]
    if ids and scope.proxy.variables().get("mysql-query_digests") == "false":
        yield Evidence(
            f"Rule {some(ids)} has a digest or a match_digest, and mysql-query_digests is false.",
            "Run `proxydeck set mysql-query_digests true`, or use match_pattern.",
        )


@proxy_check("rule-never-matches", Severity.WARNING, *Need.ROUTES)
@costs("The rule has no effect.")
def rule_never_matches(scope: ProxyScope) -> Iterator[Evidence]:
    proxy = scope.proxy
    reasons = dict(proxy.table(RULES, Layer.RUNTIME).parse(_dead_rules))
    users = {row.get("username") for row in proxy.records(USERS, Layer.RUNTIME)}
    for rule in proxy.records(RULES, Layer.RUNTIME):
        if (user := rule.get("username")) and user not in users:
            reasons.setdefault(number(rule.get("rule_id")), f"there is no user {user} at runtime")
        has_network = any(rule_addresses.names_networks(rule.get(column) or "") for column in rule_addresses.COLUMNS)
        if has_network and rule_addresses.lacks_networks(proxy.variables()):
            reasons.setdefault(number(rule.get("rule_id")), "this ProxySQL does not understand a network as an address")
    by_reason: dict[str, list[int]] = {}
    for rule_id, reason in sorted(reasons.items()):
        by_reason.setdefault(reason, []).append(rule_id)
    for reason, ids in by_reason.items():
        yield Evidence(f"Rule {some(ids)} cannot match: {reason}.", f"Correct or delete it, {_RELOAD}")


def _dead_rules(table: Table) -> dict[int, str]:
    return {rule_id: dead.reason for rule_id, dead in dead_rules(table.records()).items()}


@proxy_check("query-blocked", Severity.WARNING, *Need.ROUTES)
@costs("The application gets an error each time that it sends it.")
def query_blocked(scope: ProxyScope) -> Iterator[Evidence]:
    for rule in scope.proxy.records(RULES, Layer.RUNTIME):
        if rule.get("error_msg") == BLOCKED:
            yield Evidence(
                f"Rule {rule.get('rule_id')}, made by `proxydeck rule block`, fails the digest {rule.get('digest')}.",
                "When it is no longer needed, find it in `proxydeck history`, and `undo` that entry.",
            )


@proxy_check("rules-bypassed", Severity.WARNING, *Need.ROUTES)
@costs("All of that user's statements go to its default hostgroup, and none is blocked, cached or counted.")
def rules_bypassed(scope: ProxyScope) -> Iterator[Evidence]:
    proxy = scope.proxy
    users = (row for row in proxy.records(USERS, Layer.RUNTIME) if row.get("fast_forward") == "1")
    bypassed: dict[str | None, list[str | None]] = {row.get("username"): [] for row in users}
    for rule in proxy.records(RULES, Layer.RUNTIME):
        bypassed.get(rule.get("username"), []).append(rule.get("rule_id"))
    for name, own in bypassed.items():
        if own:
            yield Evidence(
                f"User {name} has fast_forward=1, so rule {some(own)} is never tried for it.",
                "Set fast_forward=0 and run `proxydeck load users`, or delete the rule.",
            )


@proxy_check("user-locked-out", Severity.WARNING, USERS, Need.VARIABLES)
@costs("It looks active, and none of its clients can log in.")
def user_locked_out(scope: ProxyScope) -> Iterator[Evidence]:
    has_tls = scope.proxy.variables().get("mysql-have_ssl") != "false"
    for user in (row for row in scope.proxy.records(USERS) if row.get("active") == row.get("frontend") == "1"):
        name = user.get("username")
        if number(user.get("default_hostgroup")) < 0:
            message = f"User {name} has a negative default_hostgroup, so LOAD leaves it out."
            yield Evidence(message, "Give it a hostgroup, then run `proxydeck load users`.")
        elif user.get("use_ssl") == "1" and not has_tls:
            message = f"User {name} has use_ssl=1, and ProxySQL offers no TLS because mysql-have_ssl is false."
            yield Evidence(message, "Run `proxydeck set mysql-have_ssl true`.")
