"""ProxySQL's pings, which are its only checks of servers that none of its other monitors places."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType

from proxydeck.model.address import Address
from proxydeck.model.config import Definition
from proxydeck.model.frame import Record, Table
from proxydeck.model.health import Check, Health, Verdict, failure
from proxydeck.model.monitor import Checks, Log, Monitor, Tables, Timing
from proxydeck.model.tables import catalog
from proxydeck.model.text import number
from proxydeck.topology import logs
from proxydeck.topology.server import ServerFacts


@dataclass(frozen=True)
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
    logs = (Log(catalog.ALL_PINGS, catalog.PINGS, (*logs.KEY, "ping_error")),)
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
    return logs.read_log(table, _read_ping)


def _read_ping(row: Record) -> Check:
    (address, at), error = logs.node_and_time(row), row.get("ping_error")
    if error and "Access denied" not in error:
        return Check(address, at, None, None, error)
    return Check(address, at, number(row.get("ping_success_time_us")) / 1e6, PingFacts(login_refused=bool(error)))
