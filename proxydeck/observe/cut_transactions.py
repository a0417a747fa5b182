"""Finds the users whose transactions ProxySQL keeps cutting off at a time limit.

No counter has that, and the process list does not say who is in a transaction. But such a session keeps a connection to
a node until the limit is reached. Then it is gone, and the connection is reset or discarded.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from proxydeck.model import client_counts as counts
from proxydeck.model.frame import Cell, Record, Row, Table
from proxydeck.model.proxy import Proxy
from proxydeck.model.sessions import PINNING
from proxydeck.model.tables import catalog
from proxydeck.model.text import number

# The sessions that have a connection to a node, and the ids of all sessions. Neither table reaches a frame.
HOLDERS, SESSION_IDS = "holders", "session_ids"
_MOST_HOLDERS = 1000
SELECTS = (
    (
        HOLDERS,
        f"SELECT SessionID, user, hostgroup, l_srv_port, command, time_ms, status_flags FROM {catalog.SESSIONS} "
        f"WHERE srv_host IS NOT NULL AND user IS NOT NULL ORDER BY SessionID + 0 LIMIT {_MOST_HOLDERS}",
    ),
    (SESSION_IDS, f"SELECT group_concat(SessionID) AS ids FROM {catalog.SESSIONS}"),
)
# Limits of this many seconds or more, such as the default four hours, are not watched.
_LONGEST_LIMIT = 3600
# An application's ordinary transactions can reach a limit of up to this many seconds.
_LOW_LIMIT = 30
# ProxySQL applies its limits and adds up its counters in rounds, a second apart. Twice that is left as a margin.
_ROUND, _MARGIN = 1.0, 2.0
# A session has reached a limit at this share of it. The smaller one is for an age that is only partly known.
_NEARLY, _PARTLY = 0.9, 0.4
# So many cases make a repetition.
_REPEATED = 2
_DISPOSALS = counts.RESET, counts.DISCARDED
_KILLS = counts.KILLED_QUERIES, counts.KILLED_SESSIONS


class Limits(NamedTuple):
    """A proxy's limits on a transaction's whole time and on its idle time, in seconds."""

    whole: float
    idle: float

    @classmethod
    def of(cls, proxy: Proxy) -> "Limits | None":
        """None if neither is low enough to be watched."""
        names = "mysql-max_transaction_time", "mysql-max_transaction_idle_time"
        limits = cls(*(number(proxy.variables().get(name)) / 1000 or _LONGEST_LIMIT for name in names))
        return limits if min(limits) < _LONGEST_LIMIT else None

    @property
    def cycle(self) -> float:
        """A transaction that is tried again at once is cut off again within this time."""
        return min(self) + _MARGIN


class _Hold(NamedTuple):
    """One session's use of one connection, as far as the looks have found it."""

    row: Record
    # It has certainly lasted from `since` to `seen_at`. It began up to `unseen` seconds earlier, if that is known.
    since: float
    seen_at: float
    unseen: float | None
    # The proxy's counters at the first and at the last of those looks.
    first_counters: Mapping[str, int]
    counters: Mapping[str, int]
    # Whether it was found between two statements, with nothing but a transaction to make it keep the connection.
    is_transaction: bool

    @property
    def seconds(self) -> float:
        return self.seen_at - self.since

    @property
    def idle_seconds(self) -> float:
        return number(self.row["time_ms"]) / 1000 if self.row["command"] == "Sleep" else 0

    @property
    def whose(self) -> tuple[Cell, Cell]:
        return self.row["user"], self.row["hostgroup"]


class _Gone(NamedTuple):
    hold: _Hold
    # The look that found its session gone.
    at: float


class CutTransactions:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._limits: Limits | None = None
        self._forget()

    def _forget(self) -> None:
        self._holds: Mapping[tuple[Cell, Cell], _Hold] = {}
        # The sessions that have just gone while they had a connection, and those that may have been cut off.
        self._gone: list[_Gone] = []
        self._cut: list[_Gone] = []
        self._counters: Mapping[str, int] = {}
        self._began: float | None = None
        self._has_seen_long = False
        self._looked_at = self._disposed_at = -math.inf

    @property
    def longest_gap(self) -> float:
        """The most seconds between two looks. Under a low limit, a transaction's life could fall between them."""
        limits = self._limits
        if limits and min(limits) <= _LOW_LIMIT and self._clock() - self._disposed_at < 2 * limits.cycle:
            return _PARTLY * min(limits)
        return math.inf

    def update(self, proxy: Proxy, counters: Mapping[str, int], holders: Table | None, ids: Table | None) -> Table:
        """The tables are None if the process list was not read. The result has the rows of `counts.CutUser`."""
        now, limits = self._clock(), Limits.of(proxy)
        if limits != self._limits:
            self._forget()
        if self._counters and _rise(self._counters, counters, *_DISPOSALS):
            self._disposed_at = now
        self._limits, self._counters = limits, counters
        if limits is None:
            return Table(counts.CUT_COLUMNS)
        if holders is not None and ids is not None:
            self._look(proxy, holders, {each for (text,) in ids.rows for each in (text or "").split(",")}, now)
        found = [each for each in self._gone if self._may_have_been_cut(each, limits)]
        self._cut = [each for each in (*self._cut, *found) if now - each.at < 4 * limits.cycle]
        self._gone = [each for each in self._gone if each not in found and now - each.at < _MARGIN]
        watched = 0 if self._began is None else now - self._began
        rows = tuple(self._repeated(limits, watched, now))
        if rows and self._is_borne_out(limits):
            return Table(counts.CUT_COLUMNS, rows)
        return Table(counts.CUT_COLUMNS, ((None, None, "0"),) * bool(rows or self._is_too_early(limits, watched)))

    def _look(self, proxy: Proxy, holders: Table, ids: set[str], now: float) -> None:
        counters, holds = self._counters, {}
        has_transactions = counters.get(counts.OPEN_TRANSACTIONS, 0) > 0 and _shares_connections(proxy)
        for row in holders.records():
            key, since = (row["SessionID"], row["l_srv_port"]), now - number(row["time_ms"]) / 1000
            unseen = None if self._began is None else max(0.0, since - self._looked_at)
            hold = self._holds.get(key) or _Hold(row, since, now, unseen, counters, counters, False)
            is_idle = row["command"] == "Sleep" and not number(row["status_flags"]) & PINNING
            is_transaction = hold.is_transaction or (is_idle and has_transactions)
            holds[key] = hold._replace(row=row, seen_at=now, counters=counters, is_transaction=is_transaction)
        self._has_seen_long |= any(each.is_transaction and each.seconds >= _ROUND for each in holds.values())
        self._gone += (_Gone(hold, now) for (session, _), hold in self._holds.items() if session not in ids)
        self._holds, self._looked_at, self._began = holds, now, now if self._began is None else self._began

    def _may_have_been_cut(self, gone: _Gone, limits: Limits) -> bool:
        """A client that commits and leaves mostly returns its connection, and is not near the limit."""
        hold, gap, counters = gone.hold, gone.at - gone.hold.seen_at, self._counters
        was_transaction = hold.is_transaction or self._was_lost(hold) or _rise(hold.counters, counters, *_KILLS)
        if not (was_transaction and _rise(hold.counters, counters, *_DISPOSALS)):
            return False
        if hold.unseen is None and self._was_seen_at_limit(hold, limits):
            return True
        # The idle time that is shown stands still while the session's thread has no other work.
        whole = ((hold.seconds, (hold.unseen or 0) + gap, limit) for limit in limits)
        ages = (hold.idle_seconds, gap, limits.idle), *whole
        return any(
            _PARTLY * limit <= seen < limit + _MARGIN and seen + unseen / 2 >= _NEARLY * limit
            for seen, unseen, limit in ages
        )

    def _was_seen_at_limit(self, hold: _Hold, limits: Limits) -> bool:
        seen, share = hold.seconds, _NEARLY
        if hold.unseen is None:
            # It began before the watch did. The client's next attempt, in a newer session, shows its length too.
            newer = (each for each in self._holds.values() if each.whose == hold.whose and each.since > hold.seen_at)
            seen, share = max([seen, *(each.seconds for each in newer)]), _PARTLY if self._was_lost(hold) else _NEARLY
        ages = (hold.idle_seconds, _NEARLY, limits.idle), (seen, share, limits.whole)
        return any(part * limit <= age < limit + _MARGIN for age, part, limit in ages)

    def _was_lost(self, hold: _Hold) -> bool:
        return self._has_lost_some and counts.lost(self._counters) > counts.lost(hold.first_counters)

    def _is_borne_out(self, limits: Limits) -> bool:
        """Whether a counter has risen by about the number of those sessions.

        Harmless clients can look the same: one that runs short transactions back to back, or keeps an insert id. They
        can cause disposals too, so those count only if transactions go missing, or autocommit hides that.
        """
        holds = [each.hold for each in self._cut]
        old, new = holds[0].counters, self._counters
        lost = counts.lost(new) - counts.lost(old)
        rises = [_rise(old, new, *_KILLS), lost * (lost > 1 and self._has_lost_some)]
        if (self._has_lost_some or _rise(old, new, counts.AUTOCOMMIT_SETS)) and any(
            hold.is_transaction and self._was_seen_at_limit(hold, limits) for hold in holds
        ):
            rises.append(_rise(old, new, *_DISPOSALS))
        return any(len(holds) / 2 <= rise <= 1.5 * len(holds) for rise in rises)

    @property
    def _has_lost_some(self) -> bool:
        # The counters are a moment apart, which can make each open transaction look like a lost one.
        return counts.lost(self._counters) >= _REPEATED + self._counters.get(counts.OPEN_TRANSACTIONS, 0) // 2

    @property
    def _disposals(self) -> int:
        """Since ProxySQL started."""
        return _rise({}, self._counters, *_DISPOSALS)

    def _repeated(self, limits: Limits, watched: float, now: float) -> Iterator[Row]:
        """ProxySQL's totals stand in for the earlier rounds that a short watch has not seen."""
        fewest = 1 if watched < limits.cycle and self._disposals >= _REPEATED else _REPEATED
        for whose in dict.fromkeys(each.hold.whose for each in self._cut):
            times = [each.at for each in self._cut if each.hold.whose == whose]
            if len({round(at / _ROUND) for at in times}) >= fewest and now - max(times) < limits.cycle + _MARGIN:
                yield *whose, str(len(times))

    def _is_too_early(self, limits: Limits, watched: float) -> bool:
        """Whether some may have been cut off before, and the next would not have been seen yet."""
        are_lost = self._has_lost_some and min(limits) <= _LOW_LIMIT
        return watched < limits.cycle and (are_lost or (self._has_seen_long and self._disposals > 0))


def _rise(old: Mapping[str, int], new: Mapping[str, int], *names: str) -> int:
    return sum(max(0, new.get(name, 0) - old.get(name, 0)) for name in names)


def _shares_connections(proxy: Proxy) -> bool:
    """Whether a session without a transaction or any state returns its connection at once."""
    values = proxy.variables()
    return values.get("mysql-multiplexing") != "false" and not number(values.get("mysql-connection_delay_multiplex_ms"))
