"""Query rules that stop drivers from pinning sessions which have no state.

None has a destination, a flag or apply=1, so every query goes on to the same rules and hostgroup as before.
"""

from collections.abc import Iterator

from proxydeck.clients.connection_state import asking_the_connection
from proxydeck.clients.insert_ids import IdEvidence
from proxydeck.clients.program_state import why_unseen
from proxydeck.model.digests import Effect, SeenStatement
from proxydeck.model.edits import Guard
from proxydeck.model.frame import Record
from proxydeck.model.snapshot import Snapshot

# A SELECT in which every @ belongs to an @@. Digests keep their comments only if ProxySQL is set to.
READS_SYSTEM_VARIABLES = r"^\s*(/\*[^@]*\*/)?[\s(]*SELECT[^@]*(@@[^@]+)+$"
# multiplex=2 means that this statement's variables do not pin the session.
GENERAL_RULE: Record = {
    "match_digest": READS_SYSTEM_VARIABLES,
    "multiplex": "2",
    "apply": "0",
    "comment": "proxydeck: reading a system variable does not pin the session",
}
_TRACKING_COMMENT = "proxydeck: a request for session tracking does not pin the session"
WHAT_CHANGES = (
    "Sessions that only read system variables then share backend connections, as all others do. They lose what "
    "their own connection gave them by accident: LAST_INSERT_ID() beyond ProxySQL's auto-increment delay, "
    "and ROW_COUNT()."
)
WHY = f"stops a driver's start-up query from pinning its session, which would block every switch. {WHAT_CHANGES}"
# These variables only ask a server to report changes to the driver, and ProxySQL does not forward such reports.
_REPORTING = {f"session_track_{name}" for name in ("system_variables", "state_change", "transaction_info")}
_VALUE = r"(?:CONCAT\s*\([^()]*\)|\x27[^\x27]*\x27|[\w.@]+)"


def objections(snapshot: Snapshot) -> Iterator[Guard]:
    """Refuse to free the sessions of a user whose statements are right only because a driver pins them."""
    if reason := next(_reliance_on_pins(snapshot), None):
        yield Guard("connection-state", f"Sessions that share their connections could get wrong results. {reason}")


def _reliance_on_pins(snapshot: Snapshot) -> Iterator[str]:
    evidence = IdEvidence(snapshot)
    for proxy in snapshot.answering:
        users = {seen.user for seen, effect in proxy.session_reasons.effects.items() if rules_for(seen, effect)}
        own = [seen for seen in proxy.seen_statements if seen.user in users]
        yield from asking_the_connection(proxy, users)
        if any(seen.is_insert for seen in own):
            yield from (use.text for use in evidence.uses(proxy))
        if (call := next((seen for seen in own if seen.is_call), None)) and (unseen := why_unseen(snapshot)):
            yield f"{call.user} runs {call.short}, and nothing shows what that leaves on the connection. {unseen}"


def is_general(rule: Record) -> bool:
    return rule.get("match_digest") == READS_SYSTEM_VARIABLES


def is_driver_rule(rule: Record) -> bool:
    return is_general(rule) or rule.get("comment") in (GENERAL_RULE["comment"], _TRACKING_COMMENT)


def rules_for(seen: SeenStatement, effect: Effect) -> list[Record]:
    """The rules that stop this one statement from pinning its session. The list is empty if no rule is safe."""
    if effect is Effect.SYSTEM_VARIABLE:
        return [{"digest": seen.digest, "multiplex": "2", "apply": "0", "comment": GENERAL_RULE["comment"]}]
    # multiplex=2 would free the session of a SET too, but its other settings would stay behind on one connection.
    if effect is not Effect.UNPARSED_SET or not _REPORTING.issuperset(seen.unparsed.values()):
        return []
    base = {"digest": seen.digest, "apply": "0", "comment": _TRACKING_COMMENT}
    if len(seen.unparsed) == len(seen.assignments):
        return [{**base, "OK_msg": "ProxySQL passes on no session tracking"}]
    # The rules go from the last assignment to the first. The first is then removed only when the one after it is one
    # that stays.
    return [{**base, **_cut(name, first=place == 0)} for place, name in reversed(seen.unparsed.items())]


def _cut(name: str, *, first: bool) -> Record:
    assignment = rf"(?:SESSION\s+|@@(?:SESSION\.)?)?{name}\s*=\s*{_VALUE}"
    pattern = rf"(SET\s+){assignment}\s*," if first else rf"(\S)\s*,\s*{assignment}"
    return {"match_pattern": pattern, "replace_pattern": r"\1"}
