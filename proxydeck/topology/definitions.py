"""Reading the tables that define four hostgroups. Galera's and Group Replication's have the same columns."""

from proxydeck.model.config import Definition, Kind
from proxydeck.model.frame import Table
from proxydeck.model.text import number


def four_hostgroups(table: Table, kind: Kind) -> tuple[Definition, ...]:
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
