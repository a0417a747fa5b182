"""Reads how a proxy's clients are served. That takes one statement for each refresh, and more while they suffer."""

import math
from collections.abc import Callable
from functools import cache

from proxydeck.clients.run_times import COMMANDS
from proxydeck.model import client_counts as counts
from proxydeck.model.frame import Table
from proxydeck.model.proxy import Proxy
from proxydeck.model.quoting import row
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.columns import RULES
from proxydeck.model.text import number
from proxydeck.observe import cut_transactions
from proxydeck.observe.cut_transactions import HOLDERS, SESSION_IDS, CutTransactions, Limits
from proxydeck.observe.readings import NOW, Reading
from proxydeck.observe.tables import TableStore
from proxydeck.observe.usual_times import UsualTimes
from proxydeck.rules.chain import BLOCKED

# The process list and the list of users are costly. They are read this often in any case, and at every refresh for this
# long after a sign of trouble.
_LOOK_SECONDS = 5
# With up to this many clients the process list is cheap, and one that is stuck makes too little noise to be a sign.
_FEW_CLIENTS = 50
_WRITING = ("INSERT", "UPDATE", "DELETE", "REPLACE", "CALL", "LOAD")
# With more rules than this, their hits are too costly to be read at every refresh.
_MOST_RULES = 500
_MOST_RUNNING, _LONGEST_TEXT, _MOST_ERRORS, _RECENT_SECONDS = 300, 2000, 50, 30
# The statements under way. They have values in them, so this table never reaches a frame.
RUNNING = "running_statements"
FROM_PROCESS_LIST = (RUNNING, HOLDERS, SESSION_IDS)

_OVER_A_SECOND = "cnt_5s + cnt_10s + cnt_INFs"
_SLOW = f"cnt_500ms + cnt_1s + {_OVER_A_SECOND}"
_SUMS = {
    counts.STATEMENTS: ("Total_cnt", "1"),
    counts.STATEMENT_MICROSECONDS: ("Total_Time_us", "1"),
    counts.SLOW: (_SLOW, "1"),
    counts.OVER_A_SECOND: (_OVER_A_SECOND, "1"),
    counts.WRITES: ("Total_cnt", f"Command IN {row(_WRITING)}"),
    counts.COMMITS: ("Total_cnt", "Command = 'COMMIT'"),
    counts.BEGINS: ("Total_cnt", "Command IN ('BEGIN', 'START_TRANSACTION')"),
    counts.ROLLBACKS: ("Total_cnt", "Command = 'ROLLBACK'"),
    counts.COMMIT_MICROSECONDS: ("Total_Time_us", "Command = 'COMMIT'"),
    counts.SLOW_COMMITS: (f"cnt_100ms + {_SLOW}", "Command = 'COMMIT'"),
}
_COUNTERS = " UNION ALL ".join(
    (
        "SELECT Variable_Name AS counter, replace(replace(Variable_Value, 'true', 1), 'false', 0) AS total "
        f"FROM stats_mysql_global WHERE Variable_Name IN {row((*counts.STATUS_COUNTERS, counts.LISTENER_PAUSED))}",
        *(f"SELECT '{name}', SUM({what}) FROM {COMMANDS} WHERE {which}" for name, (what, which) in _SUMS.items()),
    )
)
# Beside MAX(), SQLite takes the message from the same row.
_ERROR_TOTALS = (
    "SELECT hostgroup, errno, SUM(count_star) AS count_star, MAX(last_seen + 0) AS last_seen, last_error "
    f"FROM {catalog.ERRORS} GROUP BY hostgroup, errno"
)
_RECENT_ERRORS = (
    "SELECT username, errno, hostgroup, hostname, port, count_star, first_seen, last_seen, last_error "
    f"FROM {catalog.ERRORS} WHERE last_seen + 0 > {NOW} - {_RECENT_SECONDS} "
    f"ORDER BY errno + 0 IN {row(sorted(counts.ORDINARY_ERRORS))}, count_star + 0 DESC LIMIT {_MOST_ERRORS}"
)
_FULL_USERS = (
    "SELECT username, frontend_max_connections AS total FROM stats_mysql_users "
    "WHERE frontend_connections + 0 >= frontend_max_connections + 0"
)
_IN_A_STATEMENT = f"command IN {row(('Query', 'Execute', 'Prepare', 'Delay'))}"
# In any other state with a node, ProxySQL gets a connection ready for the client, as by changing its user or settings.
_NOT_WAITING = ("Sleep", "Fast forward", "Pinging server", "Resetting connection")
_GETTING_READY = (
    f"command NOT IN {row(_NOT_WAITING)} AND srv_host IS NOT NULL AND time_ms + 0 >= {counts.SHORT_WAIT * 1000:.0f}"
)
_RUNNING = (
    f"SELECT hostgroup, srv_host, srv_port, user, CASE WHEN {_IN_A_STATEMENT} THEN command ELSE 'Connect' END "
    f"AS command, substr(info, 1, {_LONGEST_TEXT}) AS info, "
    f"COUNT(*) AS total, SUM(time_ms + 0 >= {counts.LONG_WAIT * 1000:.0f}) AS long_waiting, "
    f"MAX(time_ms + 0) AS time_ms, MIN(SessionID + 0) AS session FROM {catalog.SESSIONS} "
    f"WHERE {_IN_A_STATEMENT} OR command = 'Connect' OR ({_GETTING_READY}) "
    f"GROUP BY 1, 2, 3, 4, 5, 6 ORDER BY {_IN_A_STATEMENT}, 9 DESC LIMIT {_MOST_RUNNING}"
)


@cache
def _reading(failing_rules: tuple[int, ...], *, looks: bool, has_few_clients: bool, has_limit: bool) -> Reading:
    hits = f" UNION ALL SELECT '{counts.RULE_ERRORS}', SUM(hits) FROM {catalog.RULE_HITS} WHERE rule_id IN "
    selects = (
        (catalog.CLIENT_COUNTERS, _COUNTERS + (hits + row(failing_rules) if failing_rules else "")),
        (catalog.ERROR_TOTALS, _ERROR_TOTALS),
        (catalog.RECENT_ERRORS, _RECENT_ERRORS),
    )
    running = [(RUNNING, _RUNNING), *cut_transactions.SELECTS * has_limit] * (looks or has_few_clients)
    return Reading((*selects, *[(catalog.FULL_USERS, _FULL_USERS)] * looks, *running), 0)


def depends_on_settings(proxy: Proxy) -> bool:
    """Whether more is to be counted on this proxy than could be known before its rules and variables were read."""
    return bool(failing_rules(proxy) or Limits.of(proxy))


def failing_rules(proxy: Proxy) -> tuple[int, ...]:
    """The rules that answer with an error, apart from those that `rule block` has made to do just that."""
    rules = proxy.table(RULES, Layer.RUNTIME)
    return rules.parse(_with_error) if len(rules.rows) <= _MOST_RULES else ()


def _with_error(rules: Table) -> tuple[int, ...]:
    messages = rules.cells("rule_id", "error_msg") if "error_msg" in rules.columns else ()
    return tuple(number(rule) for rule, message in messages if message is not None and BLOCKED not in message)


class CountsReader:
    """Reads one proxy's counts into its store, and decides when that includes the waiting clients."""

    def __init__(self, store: TableStore, usual: UsualTimes, clock: Callable[[], float]) -> None:
        self._store, self._usual, self._cut = store, usual, CutTransactions(clock)
        self._counters: dict[str, int] = {}
        self._were_rising: set[str] = set()
        self._routine_due = self._look_until = 0.0

    @property
    def longest_gap(self) -> float:
        return self._cut.longest_gap

    async def read(self, proxy: Proxy, now: float) -> None:
        """`proxy` is as last read."""
        tables = self._store.tables
        looks, has_few_clients = self._looks(now), 0 < self._counters.get(counts.CONNECTED, 0) <= _FEW_CLIENTS
        has_limit = Limits.of(proxy) is not None
        reading = _reading(failing_rules(proxy), looks=looks, has_few_clients=has_few_clients, has_limit=has_limit)
        await self._store.read(reading)
        found = {name: tables[name] for name, _ in reading.selects if name in FROM_PROCESS_LIST and name in tables}
        # An old list must not stand for a new one. Its columns are kept, which saves a statement later.
        tables.update({name: Table(table.columns) for name, table in found.items()})
        running, holders, ids = map(found.get, FROM_PROCESS_LIST)

        counters = tables.get(catalog.CLIENT_COUNTERS, Table()).parse(counts.read_counters)
        self._store.keep(catalog.CUT_TRANSACTIONS, self._cut.update(proxy, counters, holders, ids))
        rises = {name: total - self._counters.get(name, total) for name, total in counters.items()}
        for name, table in (await self._usual.compare(proxy, running, counters, rises)).items():
            self._store.keep(name, table)
        rising = {name for name, rise in rises.items() if rise > 0}
        have_stopped = (self._were_rising - rising) & {counts.COMMITS, counts.WRITES}
        waiting = tables[catalog.WAITING_CLIENTS].parse(counts.read_waiting_clients)
        are_held_up = any(group.pace is not counts.Pace.USUAL for group in waiting)
        are_turned_away = rising & {counts.NO_FREE_CONNECTION, *counts.REFUSALS}
        if have_stopped or are_held_up or are_turned_away or self._usual.are_suffering or self.longest_gap < math.inf:
            self._look_until = now + _LOOK_SECONDS
        self._counters, self._were_rising = dict(counters), rising

    def _looks(self, now: float) -> bool:
        if now < self._routine_due and now >= self._look_until:
            return False
        if not self._routine_due:
            self._look_until = now + _LOOK_SECONDS
        self._routine_due = now + _LOOK_SECONDS
        return True
