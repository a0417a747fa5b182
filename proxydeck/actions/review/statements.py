"""What a plan does to the statements that clients have run: where they go, and whether they fail or are cached."""

import re
from collections.abc import Collection, Mapping, Sequence

from proxydeck.actions.review import shared_state, unused_ways
from proxydeck.actions.review.transition import Remarks, Transition
from proxydeck.clients.query_counts import QueryTotal
from proxydeck.clients.user_variables import names_in
from proxydeck.model.address import Address
from proxydeck.model.config import Definition
from proxydeck.model.digests import TRANSACTION_CONTROL
from proxydeck.model.edits import Guard
from proxydeck.model.frame import Cell, Record
from proxydeck.model.proxy import Proxy
from proxydeck.model.stored_programs import NodePrograms
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.columns import USERS
from proxydeck.model.text import number, plural
from proxydeck.rules import rule_checks
from proxydeck.rules.chain import Walk
from proxydeck.rules.digest_text import shape
from proxydeck.rules.rule_checks import Detour, Rerouting, only_reads
from proxydeck.rules.split import ASKS_THE_SESSION

FAIL = "statements-fail"
_TIMEOUT, _DELAY = "mysql-default_query_timeout", "mysql-default_query_delay"
# A statement counts as in use if it has run within this many seconds.
LATELY = 3600
# A request's delays are refused if they add up to this many milliseconds. It is taken to run each of its user's
# statements once, up to so many.
_LONG_DELAY, _STATEMENTS_OF_A_REQUEST = 1000, 10
# So many clients on a thread keep waking it. With fewer, it oversleeps often if over this share of runs is delayed.
_CLIENTS_THAT_WAKE, _COMMON_SHARE = 4, 0.2
_DEFAULT_THREADS = 4
_CHANGES_ROWS = re.compile(r"\b(?:UPDATE|DELETE)\b|^\s*REPLACE\b", re.IGNORECASE)
# A name before a bracket, unless it is one of the commonest that SQL has itself.
_SOME_CALL = re.compile(
    r"\b(?!(?:COUNT|SUM|MIN|MAX|AVG|CONCAT|COALESCE|IF|IFNULL|CAST|LOWER|UPPER|IN|EXISTS|AND|OR|NOT|ON)\b)(\w+)`?\(",
    re.IGNORECASE,
)
_VARIES = re.compile(
    rf"{ASKS_THE_SESSION}|\bVALUE FOR\b|\b(?:CURRENT|UTC|LOCAL)_?(?:DATE|TIME|TIMESTAMP)\b"
    r"|\b(?:NOW|SYSDATE|CURDATE|CURTIME|RAND|UUID|UUID_SHORT|NEXTVAL|SETVAL) ?\(|\bUNIX_TIMESTAMP ?\( ?\)",
    re.IGNORECASE,
)


def reroutes(transition: Transition) -> bool:
    routing = ("default_hostgroup", "fast_forward")
    moved = (
        old and new and any(old.get(c) != new.get(c) for c in routing) for old, new in transition.changed_users.values()
    )
    return any(moved) or transition.changes_rules


def needs_digests(transition: Transition) -> bool:
    changes_times = not transition.new_variables.keys().isdisjoint({_TIMEOUT, _DELAY})
    return reroutes(transition) or changes_times or bool(_getting_more_writers(transition))


def needs_clients(transition: Transition) -> bool:
    """Whether there may be a new delay, whose harm depends on how many clients there are."""
    rules = transition.routers.new.chain.rules if transition.changes_rules else ()
    broad = (rule for rule in rules if not (rule.get("digest") or _has_own_guards(rule)))
    return _DELAY in transition.new_variables or any(number(rule.get("delay")) for rule in broad)


def _getting_more_writers(transition: Transition) -> list[Definition]:
    """The clusters that may have only one writer, and would have several."""
    single, after = {each.writer for each in transition.before.definitions() if each.max_writers <= 1}, transition.after
    raised = (each for each in after.definitions() if each.max_writers > 1 and each.writer in single)
    return [each for each in raised if len(each.writers(after.servers_in([each.writer]))) > 1]


def is_in_use(total: QueryTotal, proxy: Proxy) -> bool:
    return proxy.now - total.last_seen < LATELY


def needs_functions(rerouting: Rerouting) -> bool:
    """Whether it matters what the stored functions do that statements may call."""
    return any(map(_no_longer_reaches_writer, rerouting.following(lambda text: "(" in text and only_reads(text))))


def _no_longer_reaches_writer(detour: Detour) -> bool:
    old, new = (routes[0].fate.hostgroup for routes in (detour.before, detour.after))
    writers = {each.writer for each in detour.proxy.definitions()}
    return (old in writers and new not in (*writers, None)) or _is_newly_cached(detour)


def remarks(
    transitions: Sequence[Transition],
    rerouting: Rerouting,
    nodes: Collection[NodePrograms],
    clients: Mapping[Address, int],
) -> Remarks:
    """`clients` has how many are connected, for each proxy that `needs_clients` and has shown them."""
    yield from rerouting.guards() or rule_checks.named_writes(rerouting)
    yield from _worst(rerouting.mirrored_writes())
    yield from rerouting.warnings()
    yield from unused_ways.about_drivers(rerouting)
    if any(map(reroutes, transitions)) or not rerouting.seen:
        yield from rerouting.notes()
    counted_lately = [d for d in rerouting.seen if d.total and is_in_use(d.total, d.before_proxy)]
    for judge in (_failing, _timing_out, _losing_variables):
        yield from _worst(remark for detour in counted_lately for remark in judge(detour))
    yield from _worst(_unknown_calls(counted_lately, nodes))
    yield from _worst(_delayed(counted_lately, clients))
    yield from _worst(remark for each in transitions for remark in _conflicting(each, counted_lately))
    yield from shared_state.remarks(rerouting, counted_lately)
    yield from _worst(remark for detour in rerouting.seen for remark in _cached(detour, rerouting.functions))


def _worst(found: Remarks) -> list[Guard | str]:
    """One statement stands for all that meet the same fate."""
    return sorted(found, key=lambda remark: isinstance(remark, str))[:1]


def _has_own_guards(rule: Record | None) -> bool:
    """Whether it is one of the rules that proxydeck keeps for drivers, programs and switches."""
    return rule is not None and not rule.get("digest") and (rule.get("comment") or "").startswith("proxydeck:")


def _is_aimed(rule: Record | None, detour: Detour) -> bool:
    """A rule for one digest does to that statement what it is there for. One for a COMMIT hits every transaction."""
    return bool(rule and rule.get("digest")) and not TRANSACTION_CONTROL.match(detour.query.digest_text)


def _harm(message: str, *, refuses: bool) -> Guard | str:
    return Guard(FAIL, message) if refuses else f"WARNING: {message}"


def _what(detour: Detour) -> str:
    return f"{detour.query.user} runs `{detour.text}`"


def _failing(detour: Detour) -> Remarks:
    old, new = detour.before[0], detour.after[0]
    rule = new.walk.last_to_set("OK_msg") or new.walk.last_to_set("error_msg")
    if rule is None or old.fate.hostgroup is None or _has_own_guards(rule):
        return
    what, refuses = f"{_what(detour)}, and {new.decided_by} would", not _is_aimed(rule, detour)
    if new.fate.error is not None:
        advice = " `proxydeck rule block` is for failing one statement that clients do not prepare."
        yield _harm(f"{what} FAIL it.{advice * refuses}", refuses=refuses)
    elif not detour.query.digest_text.upper().startswith("SET "):
        yield _harm(f"{what} answer it with OK, WITHOUT running it.", refuses=refuses)


def _conflicting(transition: Transition, detours: Sequence[Detour]) -> Remarks:
    for definition in _getting_more_writers(transition):
        effect = (
            f"Hostgroup {definition.writer} would have several writers. If transactions on two of them change the "
            "same row, one FAILS, and the application must repeat it."
        )
        own = (d for d in detours if d.proxy is transition.after and d.after[0].fate.hostgroup == definition.writer)
        changing = next((each for each in own if _CHANGES_ROWS.search(each.query.digest_text)), None)
        yield _harm(f"{_what(changing)}. {effect}" if changing else effect, refuses=bool(changing))


def _losing_variables(detour: Detour) -> Remarks:
    """A session's variables are on its connection to the hostgroup where its other statements go."""
    old, new = (routes[0] for routes in (detour.before, detour.after))
    rule = new.walk.last_to_set("destination_hostgroup")
    if not (rule and names_in(detour.query.digest_text)) or new.fate.hostgroup in (old.fate.hostgroup, None):
        return
    users = (row for row in detour.proxy.records(USERS, Layer.RUNTIME) if row["username"] == detour.query.user)
    if all(number(row["default_hostgroup"]) != new.fate.hostgroup for row in users):
        yield Guard(
            "wrong-hostgroup",
            f"{_what(detour)}, and rule {rule['rule_id']} would send it to hostgroup {new.fate.hostgroup}. The "
            "session's variables are not there, so its result would be WRONG.",
        )


def _in_force(walk: Walk, proxy: Proxy, column: str, variable: str) -> tuple[int, Record | None]:
    """The milliseconds of a timeout or a delay, and the rule that sets them if one does."""
    rule = walk.last_to_set(column)
    if rule and number(rule[column]):
        return number(rule[column]), rule
    return number(proxy.variables().get(variable)), None


def _timing_out(detour: Detour) -> Remarks:
    old, _ = _in_force(detour.before[0].walk, detour.before_proxy, "timeout", _TIMEOUT)
    new, rule = _in_force(detour.after[0].walk, detour.proxy, "timeout", _TIMEOUT)
    total = detour.total
    if not (total and 0 < new < old) or _has_own_guards(rule):
        return
    mean = total.mean_seconds * 1000
    longest = max(mean, total.longest / 1000)
    if longest > new:
        setting = f"rule {rule['rule_id']}" if rule else _TIMEOUT
        times = f"{mean:.0f} ms on average and up to {longest:.0f} ms"
        message = f"{_what(detour)}, which takes {times}. ProxySQL would END it after {new} ms, by {setting}."
        # The longest run since ProxySQL started may have been the only slow one.
        yield _harm(message, refuses=2 * mean > new and not _is_aimed(rule, detour))


def _delayed(detours: Sequence[Detour], clients: Mapping[Address, int]) -> Remarks:
    by_user: dict[tuple[Address, Cell, bool], list[tuple[int, Record | None, Detour]]] = {}
    for detour in sorted(detours, key=_is_commit, reverse=True):
        old, _ = _in_force(detour.before[0].walk, detour.before_proxy, "delay", _DELAY)
        new, rule = _in_force(detour.after[0].walk, detour.proxy, "delay", _DELAY)
        if new > old and not _has_own_guards(rule):
            key = detour.proxy.address, detour.query.user, _is_aimed(rule, detour)
            by_user.setdefault(key, []).append((new, rule, detour))
    for (address, _, is_aimed), delays in by_user.items():
        longest = sorted(delays, key=lambda delay: -delay[0])[:_STATEMENTS_OF_A_REQUEST]
        total, (delay, rule, detour) = sum(each for each, *_ in longest), longest[0]
        setting = f"rule {rule['rule_id']}" if rule else _DELAY
        message = f"{_what(detour)}, and each run would first WAIT for {delay} ms, by {setting}."
        if len(longest) > 1:
            message += f" A request with {len(longest)} such statements would wait for {total} ms."
        message += " ProxySQL now and then oversleeps a delay, by up to mysql-poll_timeout or until a client wakes it."
        everything = [each for each in detours if each.proxy.address == address]
        danger = _oversleeping([each for *_, each in delays], everything, clients.get(address))
        yield _harm(f"{message}{danger}", refuses=(bool(danger) or total >= _LONG_DELAY) and not is_aimed)


def _is_commit(detour: Detour) -> bool:
    return shape(detour.query.digest_text).startswith("commit")


def _oversleeping(delayed: Sequence[Detour], everything: Sequence[Detour], clients: int | None) -> str:
    """The sentence that says why a thread would often have no other client to wake it, if that is so."""
    if any(map(_is_commit, delayed)):
        return " A COMMIT keeps its locks meanwhile, so the other clients queue behind it."
    runs, all_runs = (sum(each.total.times for each in own if each.total) for own in (delayed, everything))
    threads = number(delayed[0].proxy.variables().get("mysql-threads"), _DEFAULT_THREADS)
    if clients is not None and clients < _CLIENTS_THAT_WAKE * threads and runs > _COMMON_SHARE * all_runs:
        return (
            f" That would be often, with {plural(clients, 'client')} and {runs / all_runs:.0%} of statements delayed."
        )
    return ""


def _unknown_calls(detours: Sequence[Detour], nodes: Collection[NodePrograms]) -> Remarks:
    """Only a node can say whether a name in a statement is that of a stored function, and what that does."""
    if not all(node.problem for node in nodes):
        return
    problem = next((node.problem for node in nodes), "That takes a node login (--node-user).")
    for detour in (each for each in detours if only_reads(each.query.digest_text) and _no_longer_reaches_writer(each)):
        if call := _SOME_CALL.search(detour.query.digest_text):
            yield f"NOT CHECKED whether {call[1]} in `{detour.text}` is a stored function that writes. {problem}"


def _is_newly_cached(detour: Detour) -> bool:
    rules = [routes[0].walk.last_to_set("cache_ttl") for routes in (detour.before, detour.after)]
    was_cached, is_cached = (bool(rule and number(rule["cache_ttl"])) for rule in rules)
    return is_cached and not was_cached


def _cached(detour: Detour, functions: Collection[str]) -> Remarks:
    text = detour.query.digest_text
    if not _is_newly_cached(detour) or not re.match(r"[\s(]*SELECT\b", text, re.IGNORECASE):
        return
    if found := _VARIES.search(text) or rule_checks.call_in(text, functions):
        why = f"Because of {found[0].rstrip('( ')}, each run must reach a node"
    elif not only_reads(text):
        why = "It locks rows"
    else:
        return
    yield Guard("cache-unsafe", f"{_what(detour)}. {why}, so an answer from the cache would be WRONG.")
