"""A simulated node's sessions and lock waits. They stay as they were recorded until one is ended."""

import re
from collections.abc import Mapping

from proxydeck.errors import StatementError
from proxydeck.model.frame import Table
from proxydeck.model.tables import catalog
from proxydeck.sandbox.store import Answer

# Each table, and a pattern for the statement that reads it.
_READS = {
    catalog.NODE_SESSIONS: r"information_schema\.PROCESSLIST",
    catalog.ROW_WAITS: "INNODB_LOCK_WAITS|data_lock_waits",
    catalog.METADATA_WAITS: "metadata_locks",
}


class SimLocks:
    def __init__(self, tables: Mapping[str, Table]) -> None:
        self.tables = {name: tables.get(name, Table()) for name in _READS}

    def answer(self, sql: str) -> Answer | None:
        """None if the statement is not about sessions."""
        if killing := re.fullmatch(r"KILL (?:CONNECTION|QUERY) (\d+)", sql):
            self._end(killing[1])
            return Answer()
        name = next((name for name, pattern in _READS.items() if re.search(pattern, sql)), None)
        return Answer(self.tables[name]) if name else None

    def _end(self, session: str) -> None:
        """End a session. Those that wait for it, directly or behind others, finish their work and go too."""
        listed = self.tables[catalog.NODE_SESSIONS]
        if all(row.get("id") != session for row in listed.records()):
            raise StatementError(f"Unknown thread id: {session}", 1094)
        waits = [row for name in (catalog.ROW_WAITS, catalog.METADATA_WAITS) for row in self.tables[name].records()]
        gone: set[str | None] = {session}
        while freed := {row.get("waiter") for row in waits if row.get("blocker") in gone} - gone:
            gone |= freed
        rows = (row for row, record in zip(listed.rows, listed.records(), strict=True) if record.get("id") not in gone)
        self.tables[catalog.NODE_SESSIONS] = Table(listed.columns, tuple(rows))
