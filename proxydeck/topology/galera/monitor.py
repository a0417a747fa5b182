"""ProxySQL's Galera monitor: its tables, its schedule and its verdicts."""

from collections.abc import Sequence
from types import MappingProxyType

from proxydeck.model.address import Address
from proxydeck.model.config import OFFLINE_SOFT, Definition, Kind
from proxydeck.model.frame import Record, Table
from proxydeck.model.monitor import Check, Checks, Health, Log, Tables, Timing, Verdict
from proxydeck.model.text import number
from proxydeck.model.versions import release
from proxydeck.topology.galera import election
from proxydeck.topology.galera.node import DONOR, GaleraFacts
from proxydeck.topology.monitors import LOG_KEY, ClusterMonitor, logged_check, read_log

CHECKS = "mysql_server_galera_log"

# With wsrep_sync_wait on, a non-Primary node fails the check's SELECT at once with the first of these.
_WITHOUT_QUORUM = ("Lock wait timeout exceeded", "WSREP has not yet prepared node")


class GaleraMonitor(ClusterMonitor):
    kind = Kind.GALERA
    definitions_table = "mysql_galera_hostgroups"
    logs = (Log(CHECKS, CHECKS, (*LOG_KEY, "primary_partition", "wsrep_local_state", "error")),)
    rebuilds_rows = True
    pause_status = OFFLINE_SOFT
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
    settle = staticmethod(election.settle)

    def find_checks(self, tables: Tables) -> Checks:
        return tables(CHECKS).parse(read_checks)

    def verdict(self, checks: Sequence[Check], definition: Definition, timing: Timing, version: str) -> Verdict | None:
        verdict = super().verdict(checks, definition, timing, version)
        last = checks[-1].facts if checks else None
        donor = isinstance(last, GaleraFacts) and last.state == DONOR
        if donor and verdict and verdict.health is not Health.OFFLINE and release(version) < (2, 0, 18):
            return Verdict(Health.OFFLINE, f"a donor, which ProxySQL {version} does not use")
        return verdict


def _read_check(row: Record) -> Check:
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
    check = logged_check(row, facts)
    return check._replace(refused_without_quorum=check.error.startswith(_WITHOUT_QUORUM)) if check.error else check


def read_checks(table: Table) -> dict[Address, list[Check]]:
    return read_log(table, _read_check)


read_definitions = GaleraMonitor.read_definitions
