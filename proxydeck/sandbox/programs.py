"""A simulated node's triggers, routines and views. A recording has none, so a rehearsal starts with none."""

from proxydeck.model.frame import Table
from proxydeck.model.stored_programs import Program, ProgramKind
from proxydeck.sandbox.store import Answer


class SimPrograms:
    def __init__(self) -> None:
        self.stored: list[Program] = []
        # The names of the tables that are not InnoDB.
        self.unreplicated: list[str] = []
        self.default_engine = "InnoDB"
        self.auto_is_null = False
        # Without the privileges a login sees no program, and gets no error.
        self.visible = True

    def add(self, kind: str, name: str, body: str, table: str = "") -> None:
        self.stored.append(Program(ProgramKind(kind), "app", name, body, table))

    def answer(self, sql: str) -> Answer | None:
        """None if the statement is not about programs."""
        if sql == "SHOW GRANTS":
            privileges = "ALL PRIVILEGES" if self.visible else "USAGE"
            return Answer(Table(("Grants",), ((f"GRANT {privileges} ON *.* TO `dba`@`%`",),)))
        if "information_schema.TRIGGERS" in sql:
            columns = ("kind", "schema_name", "name", "body", "table_name")
            rows = [(each.kind.name, each.schema, each.name, each.body, each.table) for each in self.stored]
            return Answer(Table(columns, tuple(rows) if self.visible else ()))
        if "information_schema.COLUMNS" in sql:
            return Answer(Table(("schema_name", "table_name", "name", "position", "default", "is_auto")))
        if "default_storage_engine" in sql:
            return Answer(Table(("engine", "auto_is_null"), ((self.default_engine, str(int(self.auto_is_null))),)))
        if "ENGINE <> 'InnoDB'" in sql:
            return Answer(Table(("name",), tuple((name,) for name in self.unreplicated)))
        return None
