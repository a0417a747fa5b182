"""The limits that a plan tightens, and the users that it shuts out, held against what the clients use now."""

from collections.abc import Callable, Collection, Iterator
from operator import attrgetter
from typing import NamedTuple

from proxydeck.actions.review.live_use import LiveUse
from proxydeck.actions.review.transition import Remarks, Transition, frontend_users
from proxydeck.clients.pools import usable_pools
from proxydeck.model.change import Guard
from proxydeck.model.frame import Record
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.text import number, plural

_GUARD = "limit-in-use"
# A limit gets a warning once this share of it is in use.
_NEARLY = 0.8
_NO_LIMIT = 10000
# Each variable, what it is held against, and what happens beyond it.
_IDLE = "ms is how long a client has been idle"
_KEEPING = "ms is how long a client has kept its connection without a statement, as in a transaction"
_VARIABLES = (
    ("mysql-max_connections", "all_clients", "clients are connected", "Further logins FAIL."),
    ("mysql-wait_timeout", "idle", _IDLE, "It is dropped, and its next statement FAILS."),
    ("mysql-max_transaction_idle_time", "idle_keeping", _KEEPING, "Such a transaction FAILS."),
    ("mysql-max_transaction_time", "idle_keeping", _KEEPING, "Such a transaction FAILS."),
)


class TightenedLimit(NamedTuple):
    setting: str
    limit: int
    use: Callable[[LiveUse], int]
    # The words that follow the figure of the use, and a sentence about what happens beyond the limit.
    unit: str
    effect: str
    # Up to this many times the limit, clients only wait a little.
    bearable: int = 1


def needs_live_use(transition: Transition) -> bool:
    return any(_tightened(transition)) or any(
        _shut_out(*rows) or _needs_tls(*rows) for rows in transition.changed_users.values()
    )


def remarks(transition: Transition, use: LiveUse | None, active_users: Collection[str]) -> Remarks:
    """`active_users` ran a statement while the use was watched. Their clients may stay too briefly to be seen."""
    where = transition.before.address
    for each in _tightened(transition):
        if use is None:
            yield f"Whether {each.limit} is enough as {each.setting} is NOT known: {where} has not shown its clients."
        elif (used := each.use(use)) >= _NEARLY * each.limit and used:
            message = f"{each.setting} would be {each.limit} on {where}, and {used} {each.unit}."
            is_over = used > each.bearable * each.limit
            yield Guard(_GUARD, f"{message} {each.effect}") if is_over else f"WARNING: {message}"
    for user, rows in transition.changed_users.items():
        yield from _refused_logins(user, rows, use, is_active=user in active_users)


def _refused_logins(user: str, rows: tuple[Record, Record], use: LiveUse | None, *, is_active: bool) -> Remarks:
    clients = use.clients[user] if use else None
    if not (_shut_out(*rows) or _needs_tls(*rows)) or (clients == 0 and not is_active):
        return
    who = "It is not known whether clients are connected" if clients is None else "Clients keep logging in"
    if clients:
        who = f"{plural(clients, 'client')} {'is' if clients == 1 else 'are'} connected"
    if _shut_out(*rows):
        effect = f"They stay connected, but every new login FAILS. See `proxydeck sessions --client-user {user}`."
        yield Guard("user-in-use", f"{who} as {user}. {effect}")
    elif not (use and clients) or use.maybe_plain[user]:
        effect = "With use_ssl=1, a login without it FAILS. With mysql-show_processlist_extended on, this can be seen."
        yield Guard("user-in-use", f"{who} as {user}, and nothing shows that all use TLS. {effect}")


def _shut_out(old: Record, new: Record) -> bool:
    return _client_limit(old) > 0 == _client_limit(new)


def _needs_tls(old: Record, new: Record) -> bool:
    return bool(old) and old.get("use_ssl") != "1" == new.get("use_ssl")


def _client_limit(user: Record) -> int:
    return number(user.get("max_connections"), _NO_LIMIT) if user else 0


def _tightened(transition: Transition) -> Iterator[TightenedLimit]:
    for name, figure, unit, effect in _VARIABLES:
        old = number(transition.before.variables().get(name))
        if (new := number(transition.new_variables.get(name), old)) < old:
            yield TightenedLimit(name, new, attrgetter(figure), unit, effect)
    for user, rows in transition.changed_users.items():
        if 0 < _client_limit(rows[1]) < _client_limit(rows[0]):
            yield _user_limit(user, _client_limit(rows[1]))
    keepers = _new_keepers(transition)
    for hostgroup in (group for each in transition.after.definitions() for group in each.serving_hostgroups):
        old, new = (_pool_size(proxy, hostgroup) for proxy in (transition.before, transition.after))
        if new and (users := keepers.get(hostgroup)):
            yield _pool_without_sharing(hostgroup, new, users)
        elif 0 < new < old and _is_made_smaller(transition, hostgroup):
            yield _shared_pool(hostgroup, new)


def _user_limit(user: str, limit: int) -> TightenedLimit:
    setting = f"max_connections of user {user}"
    return TightenedLimit(setting, limit, lambda use: use.clients[user], "are connected", "Further logins FAIL.")


def _shared_pool(hostgroup: int, size: int) -> TightenedLimit:
    unit, effect = "connections are in use", "Most statements would WAIT for one, and some may fail."
    return TightenedLimit(
        f"The pool of hostgroup {hostgroup}", size, lambda use: use.connections[hostgroup], unit, effect, 2
    )


def _pool_without_sharing(hostgroup: int, size: int, users: Collection[str]) -> TightenedLimit:
    return TightenedLimit(
        f"The pool of hostgroup {hostgroup}",
        size,
        lambda use: sum(use.clients[user] for user in users),
        "clients would each keep a connection, since they no longer share any",
        "The others wait, and then FAIL.",
    )


def _pool_size(proxy: Proxy, hostgroup: int) -> int:
    return sum(pool.limit for pool in usable_pools(proxy, hostgroup))


def _is_made_smaller(transition: Transition, hostgroup: int) -> bool:
    """Whether a server gets a lower limit. A node that only leaves a hostgroup is the usual result of a drain."""
    old = {row.address: row.record().get("max_connections") for row in transition.before.servers()}
    return any(pool.limit < number(old.get(pool.node)) for pool in usable_pools(transition.after, hostgroup))


def _new_keepers(transition: Transition) -> dict[int, set[str]]:
    """By hostgroup, the users whose clients each keep a connection, where that is new or the pool has shrunk."""
    old, new = _keepers(transition.before), _keepers(transition.after)
    return {
        group: own for group, own in new.items() if own - old.get(group, set()) or _is_made_smaller(transition, group)
    }


def _keepers(proxy: Proxy) -> dict[int, set[str]]:
    is_off = proxy.variables().get("mysql-multiplexing") == "false"
    attributes = proxy.records("mysql_hostgroup_attributes", Layer.RUNTIME)
    unshared = {number(row.get("hostgroup_id")) for row in attributes if row.get("multiplex") == "0"}
    found: dict[int, set[str]] = {}
    for name, user in frontend_users(proxy).items():
        home = number(user.get("default_hostgroup"))
        if is_off or home in unshared or user.get("fast_forward") == "1":
            found.setdefault(home, set()).add(name)
    return found
