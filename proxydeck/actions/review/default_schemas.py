"""The schema that a plan gives to the clients that name none. ProxySQL does not show which clients those are."""

from collections.abc import Awaitable, Callable

from proxydeck.actions.planning import user_nodes
from proxydeck.actions.review.transition import Transition, frontend_users
from proxydeck.clients.query_counts import QueryCounts
from proxydeck.connect.link import Network
from proxydeck.connect.wording import cause_of
from proxydeck.errors import StatementError
from proxydeck.model.change import Guard
from proxydeck.model.frame import Record
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables.secrets import is_hashed
from proxydeck.model.text import number, some

VARIABLE = "mysql-default_schema"
# A node's answers to a schema that the user may not use, and to one that does not exist.
_UNUSABLE = (1044, 1049)
_MOST_TRIED = 8


def changes(transition: Transition) -> bool:
    rows = transition.changed_users.values()
    return VARIABLE in transition.new_variables or any(new and _own(old) != _own(new) for old, new in rows)


def _own(user: Record) -> str:
    return user.get("default_schema") or ""


def _in_force(proxy: Proxy, user: Record) -> str:
    return _own(user) or proxy.variables().get(VARIABLE, "")


async def remarks(
    network: Network, transition: Transition, counted: Proxy, password_of: Callable[[str], Awaitable[str]]
) -> list[Guard | str]:
    """Try each new schema that a user gets for itself, or that takes the place of one in which it has worked."""
    if not changes(transition):
        return []
    before, counts = frontend_users(transition.before), QueryCounts.of(counted)
    used = {(key.user, key.schema) for key in counts.totals} if counts else None
    found: list[Guard | str] = []
    wanted: dict[str, Record] = {}
    for name, user in frontend_users(transition.after).items():
        old, new = _in_force(transition.before, before.get(name, {})), _in_force(transition.after, user)
        may_rely_on_old = name in before and (used is None or (name, old) in used)
        if old != new and (may_rely_on_old or _own(user)):
            wanted[name] = user
            if may_rely_on_old and not found:
                found.append(f"WARNING: clients of {name} that name no schema would get {new}, in place of {old}.")
    for name, user in list(wanted.items())[:_MOST_TRIED]:
        found += await _trial(network, transition.after, user, await password_of(name))
    if untried := list(wanted)[_MOST_TRIED:]:
        found.append(f"The default schema was NOT tried for {some(untried)}.")
    return found


async def _trial(network: Network, proxy: Proxy, user: Record, password: str) -> list[Guard | str]:
    name, schema = user.get("username") or "", _in_force(proxy, user)
    nodes = {} if is_hashed(password) else user_nodes.nodes_of(proxy, number(user.get("default_hostgroup")))
    for node, tls in nodes.items():
        why = await network.try_login(node, name, password, tls=bool(tls), schema=schema)
        if why is None:
            return []
        if isinstance(why, StatementError) and why.code in _UNUSABLE:
            cause = f"{name} cannot use the schema {schema} on {node}. {cause_of(str(why))}"
            return [Guard("app-login", f"{cause} The statements of its clients that name no schema would FAIL.")]
    return [f"Whether {name} can use the schema {schema} is NOT known: its login could not be tried from here."]
