"""What ProxySQL's monitors of Galera, Group Replication and read_only have in common."""

from collections.abc import Mapping

from proxydeck.model.config import Definition, Kind
from proxydeck.model.frame import Table
from proxydeck.model.monitor import Monitor, Timing
from proxydeck.model.text import number


class CheckingMonitor(Monitor):
    default_interval_ms = 5000

    def timing(self, variables: Mapping[str, str]) -> Timing:
        """The names of a monitor's three variables differ only in how they end."""
        prefix = self.interval_variable.removesuffix("interval")
        return Timing(
            number(variables.get(self.interval_variable), self.default_interval_ms) / 1000,
            number(variables.get(f"{prefix}timeout"), 800) / 1000,
            number(variables.get(f"{prefix}max_timeout_count"), 3),
        )


def four_hostgroups(table: Table, kind: Kind) -> tuple[Definition, ...]:
    """The definitions of Galera or of Group Replication, whose tables have the same columns."""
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
                kind,
            )
            for row in table.records()
        )
    )
