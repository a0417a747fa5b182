"""Objections that are only warnings, because the digests show that no client goes the way that they are about."""

from collections.abc import Sequence

from proxydeck.actions.review.transition import Remarks, Transition
from proxydeck.clients.query_counts import QueryCounts
from proxydeck.model.text import age
from proxydeck.rules import rule_checks
from proxydeck.rules.driver_rules import is_driver_rule
from proxydeck.rules.rule_checks import Rerouting


def excused(transitions: Sequence[Transition], rerouting: Rerouting) -> dict[str, str]:
    """The guards that are only warnings because no client goes that way, each with a sentence that says so."""
    readings = [QueryCounts.complete(pair.before) for pair in rerouting.pairs]
    users = (rows for each in transitions for rows in each.changed_users.values())
    # The digests show nothing of a new user, of one with fast_forward, or of the values that a pattern may ask for.
    if (
        not readings
        or None in readings
        or any(each.before.servers() != each.after.servers() for each in transitions)
        or any(not old or old.get("fast_forward") == "1" for old, _ in users)
        or any(rule.get("match_pattern") for pair in rerouting.pairs for rule in pair.changed_rules)
        or any(detour.differs for detour in rerouting.seen)
    ):
        return {}
    seconds = min(each.at - min(total.first_seen for total in each.totals.values()) for each in readings if each)
    sentence = f"No statement that ProxySQL has counted in {age(seconds)} would go there."
    # A rule that sends writes past the writer is wrong for every user.
    is_about_users = not any(each.changes_rules for each in transitions)
    return dict.fromkeys(["empty-hostgroup", *["wrong-hostgroup"] * is_about_users], sentence)


def about_drivers(rerouting: Rerouting) -> Remarks:
    """It is only a warning if the digests show statements, and none that needs a rule for drivers."""
    for pair in (pair for pair in rerouting.pairs if pair.new.users):
        routes = (route for each in rerouting.seen if each.proxy is pair.after for route in each.before)
        rules = (rule for route in routes for rule in route.walk.matched)
        is_unused = QueryCounts.complete(pair.before) is not None and not any(map(is_driver_rule, rules))
        for guard in rule_checks.driver_guards(pair):
            yield f"WARNING: {guard.message} The digests show no such query." if is_unused else guard
