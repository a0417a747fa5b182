"""The sessions and statements that would block a switch, and those that should keep their connection and do not."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from proxydeck.clients.connection_state import asking_the_connection, inheriting_sql_mode
from proxydeck.clients.insert_ids import IdEvidence
from proxydeck.clients.program_state import leaving_state, locking_through_programs, sees_all, use_of, why_unseen
from proxydeck.health import routes
from proxydeck.health.finding import Evidence, Severity, Undecided
from proxydeck.health.registry import ClusterScope, Need, ProxyScope, cluster_check, costs, proxy_check
from proxydeck.model.digests import Effect, SeenStatement
from proxydeck.model.frame import Record
from proxydeck.model.normalise import stored_digest
from proxydeck.model.proxy import Proxy
from proxydeck.model.session_reasons import INSERT_DELAY, MORE_DETAILS, MULTIPLEXING
from proxydeck.model.sessions import (
    BY_DRIVER,
    DEFAULT_TIMEOUT,
    DETAILS_VARIABLE,
    Keeping,
    KeepReason,
    Session,
    Until,
    by_reason,
    count,
    summary,
    whose,
)
from proxydeck.model.stored_programs import ProgramKind
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.columns import RULES
from proxydeck.model.text import age, listing, plural, some
from proxydeck.rules import driver_rules, keeping_rules, new_programs, recycling, temporary_settings
from proxydeck.rules.chain import clients_of
from proxydeck.rules.keeping_rules import KeepingRules

_FIXES = {
    Keeping.UNPARSED_SET: "Make that setting in the nodes' own configuration, and not in the client.",
    Keeping.FAST_FORWARD: "Set fast_forward=0 for that user, and have its clients reconnect.",
    Keeping.MULTIPLEXING_OFF: "Turn multiplexing on for them, if the application keeps no state on its connections.",
    Keeping.STATE: "Only the client can end that state. Stop it, or have it reconnect, before the switch.",
}
# The value of a finding about a role that outlives its client.
ROLE = "role"
_ADDS_RULE = "adds a rule that keeps the connection for such a session"
_WHAT_IT_DOES = {
    Effect.SYSTEM_VARIABLE: "It only reads system variables, but ProxySQL pins the session for it.",
    Effect.UNPARSED_SET: "It asks for session tracking, which ProxySQL cannot parse, and so pins the session.",
}


class NeedlessPin(NamedTuple):
    statement: SeenStatement
    effect: Effect
    # The rules that would prevent the pin, and the id of a runtime rule that already does.
    rules: list[Record]
    covered_by: str | None


def needless_pins(proxy: Proxy) -> list[NeedlessPin]:
    """The statements that pin sessions needlessly.

    A statement stays in the digests after a rule has fixed it, so each one is matched against the rules.
    """
    found = []
    for seen, effect in proxy.session_reasons.effects.items():
        general = effect is Effect.SYSTEM_VARIABLE and re.search(driver_rules.READS_SYSTEM_VARIABLES, seen.text, re.I)
        if rules := [driver_rules.GENERAL_RULE] if general else driver_rules.rules_for(seen, effect):
            covering = (rule["rule_id"] for rule in routes.rules_met(proxy, seen) if _decides_pinning(rule))
            found.append(NeedlessPin(seen, effect, rules, next(covering, None)))
    return found


def _decides_pinning(rule: Record) -> bool:
    """Whether the rule already decides if the statement pins its session.

    With multiplex=0 the DBA pins such sessions on purpose, and a rule of ours before it would change nothing.
    """
    replaces = any(rule.get(column) is not None for column in ("replace_pattern", "OK_msg", "error_msg"))
    return replaces or rule.get("multiplex") in ("0", "2")


@cluster_check("pinned-sessions", Severity.WARNING, catalog.SESSIONS)
@costs("ProxySQL cannot move them, so a promotion or a drain that needs their node is refused or cannot finish.")
def pinned_sessions(scope: ClusterScope) -> Iterator[Evidence]:
    in_use = {row.key for member in scope.members for row in member.rows if row.online}
    pinned = [s for s in scope.proxy.keepers if s.pinned and s.staying and s.row in in_use]
    for reason, sessions in by_reason(pinned).items():
        nodes = listing(sorted({session.node for session in sessions if session.node}))
        through = f", through {reason.statement}" if reason.statement else ""
        message = f"{whose(sessions)} on {nodes}: {reason.why}{through}."
        yield Evidence(message, _fix(scope, reason, sessions), value=f"{reason.why} {reason.statement}")
    yield from _unlisted(scope)


def _unlisted(scope: ClusterScope) -> Iterator[Evidence]:
    """Report connections to the readers that have no listed session.

    A session that is pinned to a reader is not listed there after it has sent a statement to the writer.
    """
    proxy, reader = scope.proxy, scope.definition.reader
    used = sum(row.used for row in proxy.pool if row.hostgroup == reader)
    unlisted = used - sum(session.hostgroup == reader for session in proxy.keepers)
    if unlisted <= 0 or not proxy.session_reasons.has_unlisted:
        return
    loaded = scope.proxy.last_load(*catalog.RULES.checksums)
    if older := [pin.statement for pin in needless_pins(proxy) if pin.covered_by and pin.statement.first_seen < loaded]:
        yield Evidence(
            f"ProxySQL does not list the sessions behind {plural(unlisted, 'connection')} to the readers. "
            f"They may be older sessions that {older[0].short} has pinned.",
            MORE_DETAILS,
            severity=Severity.INFO,
            value="unlisted",
        )


def _fix(scope: ClusterScope, reason: KeepReason, sessions: Sequence[Session]) -> str:
    locking = locking_through_programs(scope.snapshot)
    takes_locks = any(session.takes_locks or session.user in locking for session in sessions)
    options = "--kill-after" if takes_locks else "--leave-pinned or --kill-after"
    otherwise = f"Until then a switch needs {options}."
    pins = [pin for pin in needless_pins(scope.proxy) if pin.statement.short in reason.statement]
    if pins and reason.kind is not Keeping.UNKNOWN and (rule := pins[0].covered_by):
        older = plural(count(sessions), "older session")
        return (
            f"Rule {rule} keeps new sessions free. {older} still pinned: "
            "wait for the pools to replace them, or restart them."
        )
    if any(not pin.covered_by for pin in pins):
        return f"`proxydeck doctor --fix driver-pins` keeps new sessions free. {otherwise}"
    if reason.until is Until.MULTIPLEXING:
        return f"{_FIXES[reason.kind]} A switch can do so for its own duration, with --override multiplexing-off."
    pinning = (rule for rule in scope.proxy.records(RULES, Layer.RUNTIME) if rule.get("multiplex") == "0")
    ours = {rule.get("rule_id"): keeping_rules.kind_of(rule) for rule in pinning}
    if reason.kind is Keeping.MULTIPLEXING_OFF and any(ours.values()):
        which = some((f"rule {rule} after {kind}" for rule, kind in ours.items() if kind), 3, "; ")
        return f"These pin a session that has state, and must stay: {which}. {_FIXES[Keeping.STATE]} {otherwise}"
    return f"{_FIXES.get(reason.kind, 'Have those clients reconnect, and look again.')} {otherwise}"


@cluster_check("long-transactions", Severity.WARNING, catalog.SESSIONS)
@costs("A switch waits for them, and gives up after its --timeout.")
def long_transactions(scope: ClusterScope) -> Iterator[Evidence]:
    def seconds_kept(session: Session) -> float:
        return max(session.age, session.transaction_age or 0)

    writing = (s for s in scope.proxy.keepers if s.hostgroup == scope.definition.writer and not s.pinned)
    if long := [s for s in writing if seconds_kept(s) >= DEFAULT_TIMEOUT and not s.moves_by_itself]:
        oldest = max(long, key=seconds_kept)
        yield Evidence(
            f"Keeping a connection to the writer for up to {age(seconds_kept(oldest))}: {summary(long)}.",
            f"Wait for them, or end them: the oldest with `proxydeck kill {oldest.id}`.",
            oldest.node,
        )


@proxy_check("driver-pins", Severity.WARNING, catalog.SEEN_STATEMENTS, *Need.ROUTES)
@costs("A pooled session that has run it keeps its connection until it disconnects, and blocks every switch.")
def driver_pins(scope: ProxyScope) -> Iterator[Evidence]:
    proxy = scope.proxy
    for seen, effect, _, _ in (pin for pin in needless_pins(proxy) if not pin.covered_by):
        pinned = [s for s in proxy.keepers if s.user == seen.user and s.pinned and s.kind in BY_DRIVER]
        now = f" Pinned now: {whose(pinned)}." if pinned else ""
        if proxy.session_reasons.has_unlisted and not pinned:
            now = f" Some connections are in use by sessions that ProxySQL lists only with {DETAILS_VARIABLE}=1."
        yield Evidence(
            f"{seen.user} runs {seen.short}. {_WHAT_IT_DOES[effect]}{now}",
            "",
            severity=None if now else Severity.INFO,
            repair="adds query rules that keep new sessions free",
            value=f"{seen.user} {seen.digest}",
        )


@proxy_check("connection-state", Severity.WARNING, catalog.SEEN_STATEMENTS, *Need.ROUTES, Need.VARIABLES)
@costs("Outside a transaction the next statement can run on another connection, and get a wrong result with no error.")
def connection_state(scope: ProxyScope) -> Iterator[Evidence]:
    proxy = scope.proxy
    if proxy.variables().get(MULTIPLEXING) == "false":
        return
    pinned = {pin.statement.user for pin in needless_pins(proxy) if not pin.covered_by}
    sharing = {seen.user for seen in proxy.seen_statements} - pinned
    for sentence in dict.fromkeys(asking_the_connection(proxy, sharing)):
        yield Evidence(sentence, "Run it in one transaction with the statements that belong to it.")
    for sentence in inheriting_sql_mode(proxy):
        yield Evidence(sentence, "Set the whole mode in each client, or give each kind of client a user of its own.")


@proxy_check("leaked-state", Severity.WARNING, catalog.SEEN_STATEMENTS, Need.NODES, *Need.ROUTES, Need.VARIABLES)
@costs("It stays on a connection that other clients get. A temporary table takes the writes to a real one of its name.")
def leaked_state(scope: ProxyScope) -> Iterator[Evidence | Undecided]:
    proxy = scope.proxy
    if proxy.variables().get(MULTIPLEXING) == "false":
        return
    rules_of = cache(lambda user: KeepingRules(proxy, Layer.RUNTIME, clients_of({"username": user})))
    for seen in _unkept(rules_of, (s for s in proxy.seen_statements if keeping_rules.is_overlooked(s.text))):
        message = f"{seen.user} runs {seen.short}, and ProxySQL does not notice what that leaves on the connection."
        yield Evidence(message, "", repair=_ADDS_RULE, value=f"{seen.digest} {seen.user}")
    if recycling.allowing(proxy) and recycling.may_keep_roles(scope.snapshot.nodes.values()):
        for seen in (seen for seen in proxy.seen_statements if re.search(r"(?i)\bSET ROLE\b(?! ?=)", seen.text)):
            message = f"{seen.user} runs {seen.short}, and MariaDB keeps the role on a recycled connection."
            yield Evidence(message, "", repair="makes ProxySQL close such a connection", value=ROLE)
    calls = _unkept(rules_of, (seen for seen in proxy.seen_statements if seen.is_call))
    yield from _unkept_programs(scope, calls)
    yield from _unseen_programs(scope, calls)


def _unkept_programs(scope: ProxyScope, calls: Sequence[SeenStatement]) -> Iterator[Evidence]:
    proxy, leaving, called = scope.proxy, leaving_state(scope.snapshot), set()
    for program in (program for program in leaving if program.kind is ProgramKind.PROCEDURE):
        for seen in (seen for seen in calls if re.search(use_of([program]), seen.text, re.IGNORECASE)):
            called.add(program)
            message = f"{seen.user} runs {seen.short}, and {keeping_rules.what_is_left([program], leaving)}."
            yield Evidence(message, "", repair=_ADDS_RULE, value=f"{seen.digest} {seen.user}")
    if others := [program for program in keeping_rules.unkept_programs(proxy, leaving) if program not in called]:
        # The digests that were read have each procedure's CALL, but not every use of another program.
        is_unused = all(program.kind is ProgramKind.PROCEDURE for program in others)
        message = keeping_rules.about_unkept(others, leaving)
        yield Evidence(message, "", severity=Severity.INFO if is_unused else None, repair=_ADDS_RULE)
    elif not called and sees_all(scope.snapshot) and any(new_programs.renewals([proxy], leaving)):
        message = "The rule that fails the definition of new programs was made for other programs than the nodes have."
        yield Evidence(message, "", severity=Severity.INFO, repair="brings it up to date")


def _unseen_programs(scope: ProxyScope, calls: Sequence[SeenStatement]) -> Iterator[Evidence | Undecided]:
    if calls and (unseen := why_unseen(scope.snapshot)):
        message = f"{calls[0].user} runs {calls[0].short}, and nothing shows what that leaves on the connection."
        yield Evidence(message, unseen, severity=Severity.INFO)
    elif scope.snapshot.nodes and (unseen := why_unseen(scope.snapshot)):
        yield Undecided(unseen)


def _unkept(rules_of: Callable[[str], KeepingRules], statements: Iterable[SeenStatement]) -> list[SeenStatement]:
    """Those of the statements after which no rule of their user keeps the connection for the session."""
    # A rule also tests the whole text, and a digest may lack the word CREATE.
    whole = ((seen, re.sub("(?i)^(?=TEMPORARY)", "CREATE OR REPLACE ", seen.text)) for seen in statements)
    return [seen for seen, text in whole if not rules_of(seen.user).keeps(text, stored_digest(seen.digest))]


@proxy_check("last-insert-id", Severity.WARNING, catalog.SEEN_STATEMENTS, Need.DEFINITIONS, Need.VARIABLES)
@costs("A switch is refused if sessions keep an insert id and it is unsafe to turn the auto-increment delay off.")
def last_insert_id(scope: ProxyScope) -> Iterator[Evidence]:
    proxy = scope.proxy
    objections = IdEvidence(scope.snapshot).objections_on(proxy)
    use = next((each for each in objections if each.is_use), None)
    if use and not proxy.session_reasons.insert_delay and not temporary_settings.left_on(proxy):
        message = f"{use.text} {INSERT_DELAY} is 0, so outside a transaction it gets another session's id."
        yield Evidence(message, f"Set {INSERT_DELAY} to 5. {use.remedy}", severity=Severity.CRITICAL)
    elif any(each.definition.has_writer for each in scope.clusters) and proxy.session_reasons.may_keep_insert_ids:
        if use:
            yield Evidence(use.text, use.remedy)
        for doubt in dict.fromkeys(each for each in objections if not each.is_use):
            if doubt.setting:
                name, value = doubt.setting
                yield Evidence(doubt.text, "", repair=f"sets {name} to {value}", value=f"{name}={value}")
            elif proxy.seen_statements:
                yield Evidence(doubt.text, doubt.remedy, severity=Severity.INFO)


@proxy_check("switch-leftovers", Severity.WARNING, *Need.ROUTES, Need.VARIABLES)
@costs("For as long as the temporary rules are there, some statements fail or are delayed.")
def switch_leftovers(scope: ProxyScope) -> Iterator[Evidence]:
    if left := temporary_settings.left_on(scope.proxy):
        yield Evidence(
            f"A switch is under way, or was cut off and left these: {listing(map(temporary_settings.describe, left))}.",
            "`proxydeck recover` does the same. A switch that is still running puts them back itself.",
            repair="puts everything back",
        )
