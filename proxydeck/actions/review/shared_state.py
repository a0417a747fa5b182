"""Rules that would pass a connection on to other clients while a session's state is on it."""

from collections.abc import Sequence

from proxydeck.actions.review.transition import Remarks
from proxydeck.clients.user_variables import uses_in
from proxydeck.model.edits import Guard
from proxydeck.model.frame import Record
from proxydeck.rules import keeping_rules
from proxydeck.rules.chain import ClientQuery
from proxydeck.rules.rule_checks import Detour, Rerouting, RouterPair, sample_users

_GUARD = "connection-state"
_COST = "Other clients would then GET its variables, settings, locks and temporary tables."
_SAMPLES = ("SET @a = ?", "SELECT @a := ?", keeping_rules.OVERLOOKED)


def remarks(rerouting: Rerouting, seen: Sequence[Detour]) -> Remarks:
    """`seen` are the statements that are in use."""
    pairs = [pair for pair in rerouting.pairs if pair.new_rules]
    for pair in pairs:
        releasing = (rule for rule in pair.new_rules if rule.get("multiplex") == "1")
        releasing = (rule for rule in releasing if not _is_among(rule, pair.old.chain.rules))
        if any(map(_pins, pair.new.chain.rules)) and (rule := next(releasing, None)):
            yield Guard(_GUARD, f"With multiplex=1, rule {rule['rule_id']} frees a session that a rule pinned. {_COST}")
            return
    for pair in pairs:
        samples = (
            pair.detour(ClientQuery(text, text, "", user, ""))
            for user in sample_users(pair.new_rules, pair)
            for text in _SAMPLES
        )
        for detour in (*(each for each in seen if each.proxy is pair.after), *samples):
            if cause := _why_shared(detour, pair):
                who = f"A session of {detour.query.user} would not keep its connection after `{detour.text}`"
                yield Guard(_GUARD, f"{who}, because {cause}. {_COST}")
                return


def _pins(rule: Record) -> bool:
    return rule.get("multiplex") == "0" and (rule.get("comment") or "").startswith("proxydeck:")


def _is_among(rule: Record, rules: Sequence[Record]) -> bool:
    """It may have been renumbered."""
    return any({**other, "rule_id": rule["rule_id"]} == rule for other in rules)


def _why_shared(detour: Detour, pair: RouterPair) -> str | None:
    """Who removes a pinning rule, or aims a rule at one digest that ProxySQL would pin, is taken to mean that."""
    old, new = (routes[0].walk.last_to_set("multiplex") or {} for routes in (detour.before, detour.after))
    if detour.after[0].fate.hostgroup is None or new.get("multiplex") in ("0", old.get("multiplex")):
        return None
    overruling = f"rule {new.get('rule_id')} has multiplex={new.get('multiplex')}"
    # A rule with a flagIN belongs to a split, which decides for itself whose statements reach it.
    if _pins(old) and (new or old["flagIN"] == "0") and _is_among(old, pair.new.chain.rules):
        return overruling if new else f"it would not reach rule {old['rule_id']}"
    sets_variable = uses_in(detour.query.digest_text).assigned
    return overruling if sets_variable and new and not new.get("digest") else None
