"""ProxySQL's Group Replication monitor: its tables, its schedule, and where it puts each member."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from types import MappingProxyType

from proxydeck.model.address import Address
from proxydeck.model.config import OFFLINE_SOFT, ONLINE, SHUNNED, Definition, Kind, Server, by_rank
from proxydeck.model.frame import Record, Table
from proxydeck.model.health import Check, Health, Verdict
from proxydeck.model.monitor import Checks, Log, Tables, Timing
from proxydeck.model.text import number
from proxydeck.topology import logs
from proxydeck.topology.group.node import GroupFacts
from proxydeck.topology.monitors import CheckingMonitor, four_hostgroups

CHECKS = "mysql_server_group_replication_log"


class GroupMonitor(CheckingMonitor):
    kind = Kind.GROUP_REPLICATION
    definitions_table = "mysql_group_replication_hostgroups"
    logs = (Log(CHECKS, CHECKS, (*logs.KEY, "viable_candidate", "read_only", "error")),)
    interval_variable = "mysql-monitor_groupreplication_healthcheck_interval"
    fact_names = ("viable", "read_only", "queue")
    fact_columns = MappingProxyType({"VIABLE": "viable", "READ_ONLY": "read_only"})
    # OFFLINE_SOFT would stay for good. A member that is SHUNNED is set ONLINE by the first check that finds no lag.
    pause_status = SHUNNED

    def find_definitions(self, tables: Tables, taken: Collection[int]) -> Sequence[Definition]:
        return [each for each in tables(self.definitions_table).parse(_read_definitions) if each.writer not in taken]

    def find_checks(self, tables: Tables) -> Checks:
        return tables(CHECKS).parse(read_checks)

    def verdict(self, checks: Sequence[Check], definition: Definition, timing: Timing, version: str) -> Verdict | None:
        return logs.judge(checks, definition.max_behind, timing.max_timeouts)

    def settle(
        self,
        definition: Definition,
        servers: Iterable[Server],
        health: Mapping[Address, Verdict],
        *,
        first_run: bool = False,
    ) -> tuple[Server, ...]:
        nodes = definition.rows(servers)
        if not definition.active:
            return tuple(row for rows in nodes.values() for row in rows)
        rows = [row for node, own in nodes.items() for row in _placed(definition, own, health.get(node))]
        return tuple(_within_max_writers(definition, rows))

    def discovers(self, node: Address) -> bool:
        return True


def _moved(row: Server, hostgroup: int | None) -> Server:
    """OFFLINE_SOFT moves with the member. Any other status becomes ONLINE."""
    return row if row.hostgroup == hostgroup else row.at(hostgroup, OFFLINE_SOFT if row.soft else ONLINE)


def _placed(definition: Definition, rows: Sequence[Server], verdict: Verdict | None) -> Sequence[Server]:
    if verdict is None:
        return rows
    own: dict[int | None, Server] = {row.hostgroup: row for row in rows}

    def row_in(hostgroup: int | None) -> Server:
        return _moved(own.get(hostgroup, rows[0]), hostgroup)

    if verdict.health is Health.OFFLINE:
        return [row_in(definition.offline)]
    if verdict.health is Health.READ_ONLY:
        return [row_in(definition.reader)]
    is_backup = definition.backup in own and definition.writer not in own
    candidate = row_in(definition.backup if is_backup else definition.writer)
    return [candidate, row_in(definition.reader)] if definition.reader_mode else [candidate]


def _within_max_writers(definition: Definition, rows: list[Server]) -> list[Server]:
    """A writer stays while there is room for it. Free places go to the backups with the highest weights."""
    open_rows = by_rank(row for row in rows if not row.soft)
    writers = [row for row in open_rows if row.hostgroup == definition.writer]
    backups = [row for row in open_rows if row.hostgroup == definition.backup]
    moves = {row: _moved(row, definition.backup) for row in writers[definition.max_writers :]}
    moves |= {row: _moved(row, definition.writer) for row in backups[: max(0, definition.max_writers - len(writers))]}
    rows = [moves.get(row, row) for row in rows]
    spare = [row for row in rows if row.hostgroup == definition.backup]
    if definition.reader_mode == 2 and any(row.online for row in spare):
        # Only the backups read then.
        others = [row for row in rows if row.hostgroup != definition.reader]
        return [*others, *(_moved(row, definition.reader) for row in spare)]
    return rows


def _read_definitions(table: Table) -> tuple[Definition, ...]:
    return four_hostgroups(table, Kind.GROUP_REPLICATION)


def read_checks(table: Table) -> Checks:
    return logs.read_log(table, _read_check)


def _read_check(row: Record) -> Check:
    address, at = logs.node_and_time(row)
    if error := row.get("error"):
        return Check(address, at, None, None, error)
    facts = GroupFacts(
        row.get("viable_candidate") == "YES", row.get("read_only") == "YES", number(row.get("transactions_behind"))
    )
    return Check(address, at, number(row.get("success_time_us")) / 1e6, facts)
