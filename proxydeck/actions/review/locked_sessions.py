"""Rules that would send a statement away from the hostgroup to which a SET has locked its session.

ProxySQL locks a session after a SET that it cannot track, and fails whatever a rule then sends elsewhere.
"""

from collections.abc import Sequence

from proxydeck.actions.review.statements import FAIL, LATELY, is_in_use
from proxydeck.actions.review.transition import Remarks, Transition
from proxydeck.model.digests import SeenStatement
from proxydeck.model.edits import Guard
from proxydeck.model.normalise import stored_digest
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables import catalog
from proxydeck.rules.chain import ClientQuery
from proxydeck.rules.rule_checks import Detour, Rerouting, RouterPair
from proxydeck.rules.split import is_reader_rule


def may_be_hit(transition: Transition) -> bool:
    """A split has a guard of its own for this."""
    if not transition.changes_rules or transition.after.variables().get("mysql-set_query_lock_on_hostgroup") == "0":
        return False
    rules = RouterPair.of(transition.before, transition.after).new_rules
    return any(rule.get("destination_hostgroup") and not is_reader_rule(rule) for rule in rules)


def remarks(transition: Transition, counted: Proxy, seeing: Proxy) -> Remarks:
    """`counted` is the proxy with its busiest digests, and `seeing` the same with the statements that pin sessions."""
    if problem := seeing.why_not(catalog.SEEN_STATEMENTS):
        yield f"NOT CHECKED whether a SET locks sessions to one hostgroup of {seeing.address}. {problem}"
        return
    settings = [seen for seen in seeing.session_reasons.effects if seen.is_set and seeing.now - seen.last_seen < LATELY]
    detours = Rerouting([counted], [transition.after]).seen if settings else []
    moved = [each for each in detours if each.differs and each.total and is_in_use(each.total, counted)]
    pair = RouterPair.of(transition.before, transition.after)
    for setting in settings if moved else ():
        if message := _failure(setting, pair, [each for each in moved if each.query.user == setting.user]):
            yield Guard(FAIL, message)
            return


def _failure(setting: SeenStatement, pair: RouterPair, moved: Sequence[Detour]) -> str | None:
    own = pair.detour(ClientQuery(setting.text, setting.text, stored_digest(setting.digest), setting.user))
    was, locked = own.before[0].fate.hostgroup, own.after[0].fate.hostgroup
    # With any value for multiplex, ProxySQL leaves the matter to the rule.
    if locked is None or own.after[0].walk.last_to_set("multiplex"):
        return None
    for each in moved:
        if each.before[0].fate.hostgroup == was and (goal := each.after[0].fate.hostgroup) not in (locked, None):
            return (
                f"{setting.user} runs {setting.short}, which locks a session to hostgroup {locked}. `{each.text}` "
                f"would go to hostgroup {goal}, and FAIL in such a session with error 9006. If it is a prepared "
                "statement, that can CRASH ProxySQL."
            )
    return None
