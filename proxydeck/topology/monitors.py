"""What ProxySQL's monitors have in common, and the pings that stand in where no other monitor places the servers."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from types import MappingProxyType

from proxydeck.frozen import frozen
from proxydeck.model.address import Address, address_in
from proxydeck.model.config import Definition, Kind
from proxydeck.model.frame import Record, Row, Table
from proxydeck.model.monitor import Check, Checks, Facts, Health, Log, Monitor, Tables, Timing, Verdict, failure
from proxydeck.model.tables import catalog
from proxydeck.model.text import number
from proxydeck.topology.server import ServerFacts

LOG_KEY = ("hostname", "port", "time_start_us")


def node_and_time(row: Record) -> tuple[Address, float]:
    return address_in(row), number(row.get("time_start_us")) / 1e6


def logged_check(row: Record, facts: Facts) -> Check:
    """The check in a row of a log. If it has failed, the facts in the row are placeholders, and are left out."""
    address, at = node_and_time(row)
    if error := row.get("error"):
        return Check(address, at, None, None, error)
    return Check(address, at, number(row.get("success_time_us")) / 1e6, facts)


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


class CheckingMonitor(Monitor):
    """The monitor of Galera, of Group Replication or of read_only."""

    default_interval_ms = 5000

    def timing(self, variables: Mapping[str, str]) -> Timing:
        """The names of a monitor's three variables differ only in how they end."""
        prefix = self.interval_variable.removesuffix("interval")
        return Timing(
            number(variables.get(self.interval_variable), self.default_interval_ms) / 1000,
            number(variables.get(f"{prefix}timeout"), 800) / 1000,
            number(variables.get(f"{prefix}max_timeout_count"), 3),
        )


def two_hostgroups(row: Record, kind: Kind) -> Definition:
    """What the definitions of all monitors have: a writer and a reader hostgroup, and a comment."""
    writer, reader = number(row.get("writer_hostgroup")), number(row.get("reader_hostgroup"))
    return Definition(writer, None, reader, None, comment=row.get("comment") or "", kind=kind)


class ClusterMonitor(CheckingMonitor):
    """The monitor of Galera or of Group Replication, whose definitions have the same columns."""

    def find_definitions(self, tables: Tables, taken: Collection[int]) -> Sequence[Definition]:
        found = tables(self.definitions_table).parse(self.read_definitions)
        return [each for each in found if each.writer not in taken]

    @classmethod
    def read_definitions(cls, table: Table) -> tuple[Definition, ...]:
        found = (
            two_hostgroups(row, cls.kind)._replace(
                backup=number(row.get("backup_writer_hostgroup")),
                offline=number(row.get("offline_hostgroup")),
                active=row.get("active") != "0",
                max_writers=number(row.get("max_writers"), 1),
                reader_mode=number(row.get("writer_is_also_reader")),
                max_behind=number(row.get("max_transactions_behind")),
            )
            for row in table.records()
        )
        return tuple(sorted(found))

    def verdict(self, checks: Sequence[Check], definition: Definition, timing: Timing, version: str) -> Verdict | None:
        return judge(checks, definition.max_behind, timing.max_timeouts)


@frozen
class PingFacts(ServerFacts):
    """A ping shows only that a server is up. So does a refusal of the monitor's login, and ProxySQL ignores that."""

    login_refused: bool = False

    membership = "up"

    @property
    def values(self) -> Mapping[str, object]:
        return {"login_refused": self.login_refused}

    @property
    def in_words(self) -> Mapping[str, str]:
        return {"monitor login": "refused" if self.login_refused else "accepted"}

    def verdict(self, max_behind: int) -> Verdict:
        return Verdict(Health.WRITABLE, "up, but refuses the monitor's login" if self.login_refused else "up")


class PingMonitor(Monitor):
    """Pings are ProxySQL's only checks of servers that none of its other monitors places."""

    logs = (Log(catalog.ALL_PINGS, catalog.PINGS, (*LOG_KEY, "ping_error")),)
    interval_variable = "mysql-monitor_ping_interval"
    fact_names = ("login_refused",)
    fact_columns: Mapping[str, str] = MappingProxyType({})
    moves_rows = False

    def find_checks(self, tables: Tables) -> Checks:
        # Older recordings have only the newest ping of each node.
        table = tables(catalog.ALL_PINGS)
        return (table if table.columns else tables(catalog.PINGS)).parse(_read_pings)

    def timing(self, variables: Mapping[str, str]) -> Timing:
        return Timing(
            number(variables.get(self.interval_variable), 8000) / 1000,
            number(variables.get("mysql-monitor_ping_timeout"), 1000) / 1000,
            number(variables.get("mysql-monitor_ping_max_failures"), 3),
        )

    def verdict(self, checks: Sequence[Check], definition: Definition, timing: Timing, version: str) -> Verdict | None:
        if not checks:
            return None
        return checks[-1].facts.verdict(0) if checks[-1].facts else Verdict(Health.OFFLINE, failure(checks[-1]))


def _read_pings(table: Table) -> dict[Address, list[Check]]:
    return read_log(table, _read_ping)


def _read_ping(row: Record) -> Check:
    (address, at), error = node_and_time(row), row.get("ping_error")
    if error and "Access denied" not in error:
        return Check(address, at, None, None, error)
    return Check(address, at, number(row.get("ping_success_time_us")) / 1e6, PingFacts(login_refused=bool(error)))
