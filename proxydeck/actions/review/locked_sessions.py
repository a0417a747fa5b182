"""Rules that would send a statement away from the hostgroup to which a SET has tied its session.

ProxySQL locks a session after a SET that it cannot track, and fails whatever a rule then sends elsewhere. A split pins
such a session instead, and a statement that is sent elsewhere then runs without the setting.
"""

from collections.abc import Iterator

from proxydeck.actions.review.statements import FAIL, LATELY, is_in_use
from proxydeck.actions.review.transition import Remarks, Transition
from proxydeck.model.edits import Guard
from proxydeck.model.normalise import stored_digest
from proxydeck.model.proxy import Proxy
from proxydeck.model.sessions import Flag, read_connections
from proxydeck.model.tables import catalog
from proxydeck.rules import set_rules
from proxydeck.rules.chain import ClientQuery, Route
from proxydeck.rules.rule_checks import Rerouting, RouterPair
from proxydeck.rules.split import is_reader_rule

_AFTER_A_SET = Flag.USER_VARIABLE | Flag.NO_MULTIPLEX


def may_be_hit(transition: Transition) -> bool:
    """A split has a guard of its own for this."""
    if not transition.changes_rules or transition.after.variables().get("mysql-set_query_lock_on_hostgroup") == "0":
        return False
    return any(rule.get("destination_hostgroup") and not is_reader_rule(rule) for rule in transition.routers.new_rules)


def remarks(transition: Transition, rerouting: Rerouting, seeing: Proxy) -> Remarks:
    """`seeing` is the proxy with the sessions that keep a connection, and the statements that pin them."""
    if problem := seeing.why_not(catalog.SEEN_STATEMENTS):
        yield f"NOT CHECKED whether a SET locks sessions to one hostgroup of {seeing.address}. {problem}"
    used = (d for d in rerouting.seen if d.proxy is transition.after and d.total and is_in_use(d.total, d.before_proxy))
    ways = [(each, _of_a_tied_session(each.before[0]), _of_a_tied_session(each.after[0])) for each in used]
    moved = [(each, old, new) for each, old, new in ways if new not in (old, None)]
    for user, cause, was, locked in _locks(seeing, transition.routers) if moved else ():
        for each, old, goal in moved:
            if each.query.user == user and old in (was, None) and goal != locked:
                yield Guard(
                    FAIL,
                    f"{user} {cause}, which ties a session to hostgroup {locked}. `{each.text}` would go to hostgroup "
                    f"{goal}. In such a session it would lack the setting, or FAIL with error 9006. If it is a "
                    "prepared statement, that can CRASH ProxySQL.",
                )
                return


def _of_a_tied_session(route: Route) -> int | None:
    """Where the statement goes in such a session. None if that is left to a split, which keeps it on the writer."""
    return None if is_reader_rule(route.walk.last_to_set("destination_hostgroup") or {}) else route.fate.hostgroup


def _locks(proxy: Proxy, routers: RouterPair) -> Iterator[tuple[str, str, int | None, int]]:
    """Each user that locks sessions, with words for how, and the hostgroup of that lock now and afterwards."""
    for seen in (seen for seen in proxy.session_reasons.effects if seen.is_set and proxy.now - seen.last_seen < LATELY):
        own = routers.detour(ClientQuery(seen.text, seen.text, stored_digest(seen.digest), seen.user))
        # With any value for multiplex, ProxySQL leaves the matter to the rule.
        rule, locked = own.after[0].walk.last_to_set("multiplex"), own.after[0].fate.hostgroup
        if locked is not None and (rule is None or rule.get("comment") == set_rules.PINS["comment"]):
            yield seen.user, f"runs {seen.short}", own.before[0].fate.hostgroup, locked
    # The digests may have been reset since.
    connections = read_connections(proxy.table(catalog.SESSIONS))
    for session in proxy.keepers:
        for each in (each for each in connections.get(session.id, ()) if each.flags & _AFTER_A_SET == _AFTER_A_SET):
            yield session.user, f"has sent a SET in session {session.id}", each.hostgroup, each.hostgroup
