"""The limits that a plan tightens, and the users that it shuts out, held against what the clients use now."""

import asyncio
import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from proxydeck.actions.review.node_transactions import NodeTransactions
from proxydeck.actions.review.transition import Remarks, Transition, frontend_users
from proxydeck.clients.pools import usable_pools
from proxydeck.connect.link import Link
from proxydeck.errors import StatementError
from proxydeck.model.config import Server, read_pool
from proxydeck.model.edits import Guard
from proxydeck.model.frame import Record
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.text import number, plural, some
from proxydeck.observe.observer import Observer

_LOOKS, _BETWEEN_LOOKS = 6, 0.25
# A transaction that reaches this many seconds may outlast the watch.
_OUTLASTS_WATCH = 8
# The nodes give ages in whole seconds, so one of up to this many milliseconds can look like several short ones.
_UNSEEN_MS = 2000
_USES_TLS = "CASE WHEN json_valid(extended_info) THEN json_extract(extended_info, '$.client.encrypted') END"
_BY_USER = (
    f"SELECT user, COUNT(*) AS clients, SUM(NOT IFNULL({_USES_TLS}, 0)) AS maybe_plain, "
    "MAX((command = 'Sleep' AND srv_host IS NULL) * time_ms) AS idle, "
    "MAX((command = 'Sleep' AND srv_host IS NOT NULL) * time_ms) AS keeping "
    f"FROM {catalog.SESSIONS} GROUP BY user"
)
_TRANSACTIONS = "SELECT Variable_Value FROM stats_mysql_global WHERE Variable_Name = 'Active_Transactions'"

_GUARD = "limit-in-use"
# A limit gets a warning once this share of it is in use.
_NEARLY = 0.8
_NO_LIMIT = 10000
# A busy host can keep any process waiting for this many milliseconds, though its last answers were all quick.
_HICCUP_MS = 10
_OTHER_LIMIT = re.compile(r"mysql-(max_|throttle_|connect_timeout|connect_retries_on)")
_ON_TRANSACTIONS = _TRANSACTION_TIME, _IDLE_TIME = "mysql-max_transaction_time", "mysql-max_transaction_idle_time"
# Each variable, what it is held against, and what happens beyond it.
_IDLE = "ms is how long a client has been idle"
_KEEPING = "ms is how long a client has kept its connection without a statement, as in a transaction"
_VARIABLES = (
    ("mysql-max_connections", "all_clients", "clients are connected", "Further logins FAIL."),
    ("mysql-wait_timeout", "idle", _IDLE, "It is dropped, and its next statement FAILS."),
    (_IDLE_TIME, "idle_in_transaction", _KEEPING, "Such a transaction FAILS."),
    (_TRANSACTION_TIME, "transaction", "ms is how long a transaction has lasted", "Such a transaction FAILS."),
)


@dataclass
class LiveUse:
    """The most that a proxy's clients use. One look can miss short requests, so there are several."""

    # By user: its clients, and those of them that are not shown to use TLS.
    clients: Counter[str] = field(default_factory=Counter)
    maybe_plain: Counter[str] = field(default_factory=Counter)
    # The connections in use, by hostgroup.
    connections: Counter[int] = field(default_factory=Counter)
    all_clients: int = 0
    # How many milliseconds a client has been idle without a connection, and with one, as in a transaction.
    idle: int = 0
    idle_keeping: int = 0
    has_transactions: bool = False
    # None if the nodes have not shown theirs.
    on_nodes: NodeTransactions | None = None

    @property
    def transaction(self) -> int:
        return max(self.idle_in_transaction, self.on_nodes.oldest_ms if self.on_nodes else 0)

    @property
    def maybe_idle_in_transaction(self) -> int:
        return self.idle_keeping if self.has_transactions else 0

    @property
    def idle_in_transaction(self) -> int:
        """A client also keeps its connection for an insert id or a setting, and only a node shows which it is."""
        return 0 if self.on_nodes and self.on_nodes.are_all_busy else self.maybe_idle_in_transaction

    @classmethod
    async def watched(cls, link: Link) -> "LiveUse | None":
        """None if the proxy does not say."""
        use = cls()
        try:
            for look in range(_LOOKS):
                await asyncio.sleep(_BETWEEN_LOOKS if look else 0)
                await use._look(link)
        except StatementError:
            return None
        return use

    async def _look(self, link: Link) -> None:
        rows = (await link.query(_BY_USER)).records()
        self.clients |= Counter({row["user"] or "": number(row["clients"]) for row in rows})
        self.maybe_plain |= Counter({row["user"] or "": number(row["maybe_plain"]) for row in rows})
        self.all_clients = max(self.all_clients, sum(number(row["clients"]) for row in rows))
        self.idle = max([self.idle, *(number(row["idle"]) for row in rows)])
        self.idle_keeping = max([self.idle_keeping, *(number(row["keeping"]) for row in rows)])
        self.has_transactions |= (await link.query(_TRANSACTIONS)).rows != (("0",),)
        used: Counter[int] = Counter()
        for pool in read_pool(await link.query(f"SELECT * FROM {catalog.POOL}")):
            used[pool.hostgroup] += pool.used
        self.connections |= used


async def transactions_on_nodes(observer: Observer, transitions: Sequence[Transition]) -> NodeTransactions | None:
    """The nodes are asked only if a limit on transactions falls."""
    tightened = (each for own in transitions for each in _tightened(own, LiveUse()))
    limits = [each.limit for each in tightened if each.setting in _ON_TRANSACTIONS]
    users = {name for each in transitions for name in frontend_users(each.before)}
    return await NodeTransactions.watched(observer, users, min(limits)) if limits else None


class TightenedLimit(NamedTuple):
    setting: str
    limit: int
    used: int
    # The words that follow the figure of the use, and a sentence about what happens beyond the limit.
    unit: str
    effect: str
    # Up to this many times the limit, clients only wait a little.
    bearable: float = 1


def needs_live_use(transition: Transition) -> bool:
    return any(_tightened(transition, LiveUse())) or any(
        _shut_out(*rows) or _needs_tls(*rows) for rows in transition.changed_users.values()
    )


def remarks(transition: Transition, use: LiveUse | None, active_users: Collection[str]) -> Remarks:
    """`active_users` ran a statement while the use was watched. Their clients may stay too briefly to be seen."""
    where = transition.before.address
    for each in _tightened(transition, use or LiveUse()):
        if use is None:
            yield f"Whether {each.limit} is enough as {each.setting} is NOT known: {where} has not shown its clients."
        elif each.used and each.used >= _NEARLY * each.limit:
            message = f"{each.setting} would be {each.limit} on {where}, and {each.used} {each.unit}."
            is_over = each.used > each.bearable * each.limit
            yield Guard(_GUARD, f"{message} {each.effect}") if is_over else f"WARNING: {message}"
        if each.setting == _TRANSACTION_TIME and use and use.on_nodes is None:
            yield "WARNING: How long busy transactions last is NOT known. That takes a node login with PROCESS."
        elif each.setting == _TRANSACTION_TIME and use and _may_reach_unseen(each, use):
            why = f"One has lasted {each.used} ms" if each.used >= 1000 else "The nodes give ages only in whole seconds"
            yield f"WARNING: Whether all transactions end within the limit is NOT known. {why}."
        if each.setting in _ON_TRANSACTIONS and use and each.used < each.limit < use.maybe_idle_in_transaction:
            unless = "The nodes show no such transaction, but they leave out one that has used no table yet."
            yield f"WARNING: {use.idle_keeping} {_KEEPING}. {unless}"
    for user, rows in transition.changed_users.items():
        yield from _refused_logins(user, rows, use, is_active=user in active_users)
    if frontend_users(transition.before) and (lowered := some(_lowered_unseen(transition), 3)):
        yield f"WARNING: This lowers {lowered}. How near clients come to that is NOT known, and past it they may fail."


def _may_reach_unseen(time: TightenedLimit, use: LiveUse) -> bool:
    """Whether a transaction that seems well within the limit may outlast the watch, or be a second older than known."""
    is_open = time.used >= 1000 * _OUTLASTS_WATCH or max(time.used + 1000, _UNSEEN_MS) > time.limit
    return is_open and (use.has_transactions or time.used > 0) and time.used < _NEARLY * time.limit


def _lowered_unseen(transition: Transition) -> Iterator[str]:
    """The other limits on clients that are lowered. ProxySQL has no figure to hold them against."""
    for name, value in transition.new_variables.items():
        old = number(transition.before.variables().get(name))
        # A throttle of 0 is no limit.
        is_lower = 0 < number(value) < (old or math.inf) if "throttle" in name else number(value) < old
        if _OTHER_LIMIT.match(name) and all(name != each for each, *_ in _VARIABLES) and is_lower:
            yield f"{name} from {old or 'no limit'} to {value}"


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


def _tightened(transition: Transition, use: LiveUse) -> Iterator[TightenedLimit]:
    for name, figure, unit, effect in _VARIABLES:
        old = number(transition.before.variables().get(name))
        if (new := number(transition.new_variables.get(name), old)) < old:
            yield TightenedLimit(name, new, getattr(use, figure), unit, effect)
    for user, rows in transition.changed_users.items():
        if 0 < (new := _client_limit(rows[1])) < _client_limit(rows[0]):
            setting = f"max_connections of user {user}"
            yield TightenedLimit(setting, new, use.clients[user], "are connected", "Further logins FAIL.")
    yield from _latency_limits(transition)
    keepers = _new_keepers(transition)
    for hostgroup in (group for each in transition.after.definitions() for group in each.serving_hostgroups):
        old, new = (_pool_size(proxy, hostgroup) for proxy in (transition.before, transition.after))
        pool = f"The pool of hostgroup {hostgroup}"
        if new and (users := keepers.get(hostgroup)):
            clients = sum(use.clients[user] for user in users)
            unit = "clients would each keep a connection, since they no longer share any"
            yield TightenedLimit(pool, new, clients, unit, "The others wait, and then FAIL.")
        elif 0 < new < old and _is_made_smaller(transition, hostgroup):
            effect = "Most statements would WAIT for one, and some may fail."
            yield TightenedLimit(pool, new, use.connections[hostgroup], "connections are in use", effect, bearable=2)


def _latency_limits(transition: Transition) -> Iterator[TightenedLimit]:
    """ProxySQL goes by the mean of three pings, so one slow answer takes a node out until three more have come."""
    before, after = transition.before, transition.after
    old = {row.key: before.latency_limit(row) for row in before.servers()}
    lowered = [row for row in after.servers() if row.serving and after.latency_limit(row) < old.get(row.key, 0)]
    usable = after.usable_in({row.hostgroup for row in lowered})
    served = {row.hostgroup for row in usable if after.latency_limit(row) >= _slowest_answer(before, row)}
    for row in lowered:
        setting, unit = f"The latency limit of {row.address}, in ms,", "ms is how long its answers can take"
        effect = "After such a ping it gets no statements, and clients WAIT or FAIL."
        bearable = math.inf if row.hostgroup in served or not after.is_in_use(row.hostgroup) else 1
        yield TightenedLimit(setting, after.latency_limit(row), _slowest_answer(before, row), unit, effect, bearable)


def _slowest_answer(proxy: Proxy, row: Server) -> int:
    """In milliseconds."""
    pool = proxy.pool_by_key.get(row.key)
    times = [check.took or 0 for check in proxy.checks.get(row.address, ())]
    return max(_HICCUP_MS, math.ceil(1000 * max([pool.latency_us / 1e6 if pool else 0, *times])))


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
