"""What the logs of all of ProxySQL's monitors have in common."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

from proxydeck.model.address import Address, address_in
from proxydeck.model.frame import Record, Row, Table
from proxydeck.model.health import Check, Health, Verdict, failure
from proxydeck.model.text import number

KEY = ("hostname", "port", "time_start_us")


def node_and_time(row: Record) -> tuple[Address, float]:
    return address_in(row), number(row.get("time_start_us")) / 1e6


def by_node(checks: Iterable[Check]) -> dict[Address, list[Check]]:
    """Each node's checks, oldest first."""
    nodes: dict[Address, list[Check]] = {}
    for check in sorted(checks, key=lambda check: check.at):
        nodes.setdefault(check.address, []).append(check)
    return nodes


def read_log(log: Table, read: Callable[[Record], Check]) -> dict[Address, list[Check]]:
    return by_node(_check(read, log.columns, row) for row in log.rows)


@lru_cache(maxsize=1024)
def _check(read: Callable[[Record], Check], columns: tuple[str, ...], row: Row) -> Check:
    """A refresh adds a few rows to a log, and keeps all the others."""
    return read(dict(zip(columns, row, strict=True)))


def judge(checks: Sequence[Check], max_behind: int, max_timeouts: int) -> Verdict | None:
    """The monitor's current verdict on a node, from its checks (oldest first). None if it has no verdict yet."""
    for timeouts, check in enumerate(reversed(checks), start=1):
        if check.facts is not None:
            return check.facts.verdict(max_behind)
        if not check.timed_out or timeouts >= max_timeouts:
            return Verdict(Health.OFFLINE, failure(checks[-1]))
    return None
