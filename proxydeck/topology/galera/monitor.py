"""ProxySQL's Galera monitor: its tables, its schedule and its verdicts."""

from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType

from proxydeck.model.address import Address
from proxydeck.model.config import Definition, Server
from proxydeck.model.frame import Record, Table
from proxydeck.model.health import Check, Health, Verdict, failure
from proxydeck.model.monitor import Monitor, Timing
from proxydeck.model.text import number
from proxydeck.model.versions import release
from proxydeck.topology.galera import election
from proxydeck.topology.galera.facts import DONOR, GaleraFacts

DEFINITIONS = "mysql_galera_hostgroups"
CHECKS = "mysql_server_galera_log"

# With wsrep_sync_wait on, a non-Primary node fails the check's SELECT at once with the first of these.
_WITHOUT_QUORUM = ("Lock wait timeout exceeded", "WSREP has not yet prepared node")


class GaleraMonitor(Monitor):
    definitions_table = DEFINITIONS
    log_table = CHECKS
    needed_log_columns = ("hostname", "port", "time_start_us", "primary_partition", "wsrep_local_state", "error")
    interval_variable = "mysql-monitor_galera_healthcheck_interval"
    fact_names = GaleraFacts._fields
    fact_columns = MappingProxyType(
        {
            "PRIMARY": "primary",
            "READ_ONLY": "read_only",
            "STATE": "state",
            "DESYNC": "desync",
            "REJECTS": "rejects",
            "MAINT": "maintenance",
        }
    )

    def read_definitions(self, table: Table) -> tuple[Definition, ...]:
        return table.parse(read_definitions)

    def read_checks(self, table: Table) -> Mapping[Address, Sequence[Check]]:
        return table.parse(read_checks)

    def timing(self, variables: Mapping[str, str]) -> Timing:
        return Timing(
            number(variables.get(self.interval_variable), 5000) / 1000,
            number(variables.get("mysql-monitor_galera_healthcheck_timeout"), 800) / 1000,
            number(variables.get("mysql-monitor_galera_healthcheck_max_timeout_count"), 3),
        )

    def verdict(self, checks: Sequence[Check], definition: Definition, timing: Timing, version: str) -> Verdict | None:
        verdict = judge(checks, definition.max_behind, timing.max_timeouts)
        last = checks[-1].facts if checks else None
        donor = isinstance(last, GaleraFacts) and last.state == DONOR
        if donor and verdict and verdict.health is not Health.OFFLINE and release(version) < (2, 0, 18):
            return Verdict(Health.OFFLINE, f"a donor, which ProxySQL {version} does not use")
        return verdict

    def settle(
        self,
        definition: Definition,
        servers: Iterable[Server],
        health: Mapping[Address, Verdict],
        *,
        first_run: bool = False,
    ) -> tuple[Server, ...]:
        return election.settle(definition, servers, health, first_run=first_run)


def judge(checks: Sequence[Check], max_behind: int, max_timeouts: int) -> Verdict | None:
    """The monitor's current verdict on a node, from its checks (oldest first). None if it has no verdict yet."""
    for timeouts, check in enumerate(reversed(checks), start=1):
        if check.facts is not None:
            return check.facts.verdict(max_behind)
        if not check.timed_out or timeouts >= max_timeouts:
            return Verdict(Health.OFFLINE, failure(checks[-1]))
    return None


def read_check(row: Record) -> Check:
    address = Address(row.get("hostname") or "", number(row.get("port")))
    at = number(row.get("time_start_us")) / 1e6
    if error := row.get("error"):
        return Check(address, at, None, None, error, error.startswith(_WITHOUT_QUORUM))
    facts = GaleraFacts(
        row.get("primary_partition") == "YES",
        row.get("read_only") == "YES",
        number(row.get("wsrep_local_recv_queue")),
        number(row.get("wsrep_local_state")),
        row.get("wsrep_desync") == "YES",
        row.get("wsrep_reject_queries") == "YES",
        row.get("wsrep_sst_donor_rejects_queries") == "YES",
        row.get("pxc_maint_mode") == "YES",
    )
    return Check(address, at, number(row.get("success_time_us")) / 1e6, facts)


def read_checks(table: Table) -> dict[Address, list[Check]]:
    """Each node's checks, oldest first."""
    nodes: dict[Address, list[Check]] = {}
    for check in sorted(map(read_check, table.records()), key=lambda check: check.at):
        nodes.setdefault(check.address, []).append(check)
    return nodes


def read_definitions(table: Table) -> tuple[Definition, ...]:
    return tuple(
        sorted(
            Definition(
                number(row.get("writer_hostgroup")),
                number(row.get("backup_writer_hostgroup")),
                number(row.get("reader_hostgroup")),
                number(row.get("offline_hostgroup")),
                row.get("active") != "0",
                number(row.get("max_writers"), 1),
                number(row.get("writer_is_also_reader")),
                number(row.get("max_transactions_behind")),
                row.get("comment") or "",
            )
            for row in table.records()
        )
    )
