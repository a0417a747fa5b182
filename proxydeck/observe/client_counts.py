"""Reads how a proxy's clients are served, in one statement for each refresh."""

from proxydeck.model import client_counts as counts
from proxydeck.model.proxy import Proxy
from proxydeck.model.quoting import row
from proxydeck.model.tables import catalog
from proxydeck.observe.readings import Reading

# The process list and the list of users are costly. They are read this often in any case, and at every refresh for this
# long after a sign of trouble.
_LOOK_SECONDS = 5
_COMMANDS = "stats_mysql_commands_counters"
_WRITING = ("INSERT", "UPDATE", "DELETE", "REPLACE", "CALL", "LOAD")

_COUNTERS = " UNION ALL ".join(
    (
        "SELECT Variable_Name AS counter, Variable_Value AS total FROM stats_mysql_global "
        f"WHERE Variable_Name IN {row(counts.STATUS_COUNTERS)}",
        f"SELECT '{counts.STATEMENTS}', SUM(Total_cnt) FROM {_COMMANDS}",
        f"SELECT '{counts.STATEMENT_MICROSECONDS}', SUM(Total_Time_us) FROM {_COMMANDS}",
        f"SELECT '{counts.COMMITS}', SUM(Total_cnt) FROM {_COMMANDS} WHERE Command = 'COMMIT'",
        f"SELECT '{counts.WRITES}', SUM(Total_cnt) FROM {_COMMANDS} WHERE Command IN {row(_WRITING)}",
    )
)
# Beside MAX(), SQLite takes the message from the same row.
_ERROR_TOTALS = (
    "SELECT hostgroup, errno, SUM(count_star) AS count_star, MAX(last_seen + 0) AS last_seen, last_error "
    f"FROM {catalog.ERRORS} GROUP BY hostgroup, errno"
)
_FULL_USERS = (
    "SELECT username, frontend_max_connections AS total FROM stats_mysql_users "
    "WHERE frontend_connections + 0 >= frontend_max_connections + 0"
)


def _waiting_clients() -> str:
    # Frameworks put a comment in front of the statement.
    bare = "CASE WHEN ltrim(info) LIKE '/*%' THEN substr(info, instr(info, '*/') + 2) ELSE info END"
    text = f"ltrim({bare}, char(32, 40, 9, 10))"
    writes = " OR ".join([*(f"{text} LIKE '{verb}%'" for verb in _WRITING), "info LIKE '%FOR UPDATE%'"])
    kind = (
        f"CASE WHEN command = 'Connect' THEN 'connection' WHEN command = 'Delay' THEN 'delay' "
        f"WHEN {text} LIKE 'COMMIT%' THEN 'commit' "
        f"WHEN {writes} THEN 'write' ELSE 'read' END"
    )
    is_long = f"time_ms + 0 >= {counts.LONG_WAIT * 1000:.0f}"
    return (
        f"SELECT hostgroup, srv_host, srv_port, {kind} AS waits_for, COUNT(*) AS total, "
        f"SUM({is_long}) AS long_waiting, MAX(time_ms + 0) AS time_ms FROM {catalog.SESSIONS} "
        f"WHERE command = 'Connect' OR command IN ('Query', 'Execute', 'Delay') AND {is_long} GROUP BY 1, 2, 3, 4"
    )


COUNTS = Reading(((catalog.CLIENT_COUNTERS, _COUNTERS), (catalog.ERROR_TOTALS, _ERROR_TOTALS)), 0)
COUNTS_AND_WAITING = Reading(
    (*COUNTS.selects, (catalog.FULL_USERS, _FULL_USERS), (catalog.WAITING_CLIENTS, _waiting_clients())), 0
)


class CountsSchedule:
    """Decides for one proxy whether a refresh also looks for waiting clients."""

    def __init__(self) -> None:
        self._counters: dict[str, int] = {}
        self._were_rising: set[str] = set()
        self._routine_due = self._look_until = 0.0

    def reading(self, now: float) -> Reading:
        if now < self._routine_due and now >= self._look_until:
            return COUNTS
        if not self._routine_due:
            self._look_until = now + _LOOK_SECONDS
        self._routine_due = now + _LOOK_SECONDS
        return COUNTS_AND_WAITING

    def note(self, proxy: Proxy, now: float) -> None:
        """Take in what the reading found."""
        rising = {name for name, total in proxy.counters.items() if total > self._counters.get(name, total)}
        have_stopped = (self._were_rising - rising) & {counts.COMMITS, counts.WRITES}
        are_held_up = any(group.waits_for is not counts.WaitsFor.READ for group in proxy.waiting_clients)
        are_held_up = are_held_up or sum(group.long_waiting for group in proxy.waiting_clients) > 1
        if have_stopped or are_held_up or rising & {counts.NO_FREE_CONNECTION, *counts.REFUSALS}:
            self._look_until = now + _LOOK_SECONDS
        self._counters, self._were_rising = dict(proxy.counters), rising
