"""The edits that give one proxy's memory the configuration in a file."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from proxydeck.actions.planning.staging import Layout, as_layout
from proxydeck.actions.verbs.export import file_checks
from proxydeck.actions.verbs.export.reader import Exported, FileRow, check_columns
from proxydeck.errors import Refused
from proxydeck.model import drift, layers, own_servers
from proxydeck.model.config import SHUNNED, Server, read_server
from proxydeck.model.edits import SERVERS_TABLE, Edit, server_edits
from proxydeck.model.frame import Cell, Record, Table
from proxydeck.model.normalise import PrimaryKey, canonical
from proxydeck.model.own_servers import hostgroups_of
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables import catalog, columns, schema
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.columns import RULES, USERS, VARIABLES_TABLE
from proxydeck.model.tables.secrets import has_token
from proxydeck.model.text import listing, some
from proxydeck.model.variables import variable_edit
from proxydeck.rules import temporary_settings
from proxydeck.topology.move import RowKey

_JOBS = "scheduler"
_NOUNS = {SERVERS_TABLE: "server", USERS: "user", RULES: "rule", _JOBS: "scheduler job"}
_HALVES = ({"frontend": "1", "backend": "0"}, {"frontend": "0", "backend": "1"})


class FileDifference:
    """Raises InputError, with the line, if this proxy cannot take the file. `others` are all proxies of the action."""

    def __init__(self, proxy: Proxy, file: Exported, others: Sequence[Proxy], *, prune: bool) -> None:
        self.proxy = proxy
        self._file, self._prune = file, prune
        values = file_checks.checked_values(proxy, file.variables)
        self.edits = [edit for pair in values.items() for edit in variable_edit(proxy, *pair)]
        self.notes: list[str] = []
        if kept := file_checks.not_emptied(proxy, file.variables):
            self.notes.append(f"Empty in the file, and kept as they are: {listing(kept)}. ProxySQL ignores that value.")
        if file_checks.without_pgsql(proxy, file.variables):
            self.notes.append(f"The pgsql- variables are not applied: ProxySQL {proxy.version} has none.")
        # The rows that cannot be written, because neither the file nor the proxy has their secrets.
        self.missing: list[str] = []
        # The rows that the file decides on, by table and by the name that a difference between layers has.
        self._named: set[tuple[str, object]] = {(VARIABLES_TABLE, name) for name in values}
        self._left_alone: list[str] = []
        self._defaults: dict[str, Record] = {}
        for table, rows in file.tables.items():
            if table in proxy.discovered:
                self._table(table, file_checks.checked_rows(proxy.discovered[table], rows))
                continue
            self._check_table(table, rows)
            if table == SERVERS_TABLE:
                self._servers(rows, others)
            elif table in catalog.KEYS and not proxy.why_not(table):
                self._table(table, rows)
        self._check_hostgroups()
        if self._left_alone:
            self.notes.append(f"Not in the file, and left alone: {some(self._left_alone, 8)}. --prune deletes them.")

    @property
    def to_load(self) -> Iterator[object]:
        """The nodes and rows whose unloaded edits the file asks for, or overwrites."""
        for module in self.proxy.modules.values():
            for difference in drift.compare(self.proxy, module, Layer.MEMORY, Layer.RUNTIME):
                name = difference.node or difference.subject
                if (difference.table, name) in self._named or (self._prune and difference.table in self._file.tables):
                    yield name

    def _check_table(self, table: str, rows: Sequence[FileRow]) -> None:
        present = self.proxy.table(table).columns
        if table not in catalog.KEYS:
            file_checks.check_absent_table(self.proxy, table, self._file)
        # One row stands for all that have the same columns.
        for row in reversed({tuple(row.cells): row for row in reversed(rows)}.values()):
            if reason := self.proxy.why_not(table):
                raise row.mistake("", f"{self.proxy.address} cannot take this row: {reason}.")
            check_columns(table, row, present)
            for name in (name for name in row.cells if name not in present):
                cause = f"{table} has no column {name} on {self.proxy.address} (ProxySQL {self.proxy.version})."
                raise row.mistake(name, f"{cause} Delete the line.")

    def _servers(self, rows: Sequence[FileRow], others: Sequence[Proxy]) -> None:
        stored = {self._key(SERVERS_TABLE, row): row for row in self.proxy.records(SERVERS_TABLE)}
        # A server's row is always written whole, so a column of a later ProxySQL needs some value.
        blank = dict.fromkeys(self.proxy.table(SERVERS_TABLE).columns, "0")
        wholes = (self._whole(SERVERS_TABLE, row) for row in rows)
        listed = [read_server({**stored.get(self._key(SERVERS_TABLE, row), blank), **row}) for row in wholes]
        difference = ServerDifference(self.proxy, listed, others, prune=self._prune)
        self.edits += difference.edits
        self.notes += difference.notes
        self._named |= {(SERVERS_TABLE, row.address) for row in listed}
        if not self._prune:
            self._left_alone += (self._described(SERVERS_TABLE, row.record()) for row in difference.unlisted)

    def _usual(self, table: str) -> Record:
        """The default of each column."""
        if table not in self._defaults:
            found = self.proxy.discovered.get(table)
            self._defaults[table] = columns.defaults(table, found.columns if found else None)
        return self._defaults[table]

    def _whole(self, table: str, row: FileRow) -> dict[str, Cell]:
        """The row with the defaults that the file leaves out, and without the secrets that it leaves out."""
        cells, present = {**self._usual(table), **row.cells}, self.proxy.table(table).columns
        return {name: cells[name] for name in present if name in cells and name not in row.left_out}

    def _table(self, table: str, rows: Sequence[FileRow]) -> None:
        waiting = drift.compare(self.proxy, catalog.module_of(table), Layer.MEMORY, Layer.RUNTIME)
        unloaded = {difference.subject for difference in waiting if difference.table == table}
        rows, stored = (rows, self.proxy.table(table).records()) if unloaded else self._differing(table, rows)
        own = (row for row in stored if table != RULES or not temporary_settings.is_temporary(row))
        unlisted = {self._key(table, row): row for row in own}
        missing_before = len(self.missing)
        replaced: list[Record] = []
        changes = list(self._changes(table, rows, unloaded, unlisted, replaced))
        deleted = [*replaced, *self._to_prune(table, list(unlisted.values()), self.missing[missing_before:])]
        # Rows are deleted first, because a new row may take a value that must be unique.
        edits = [Edit.of(self.proxy.address, table, row, None, key=self.proxy.key_of(table)) for row in deleted]
        edits += (edit for edit, _ in changes)
        if edits and table in self.proxy.discovered:
            origins: dict[object, FileRow] = {edit.row_id: row for edit, row in changes}
            file_checks.try_edits(self.proxy.discovered[table], self.proxy.records(table), edits, origins)
        self.edits += edits

    def _differing(self, table: str, rows: Sequence[FileRow]) -> tuple[list[FileRow], list[Record]]:
        """The rows of the file and the stored ones, without those that are exactly alike. Nearly all usually are."""
        stored, usual = self.proxy.table(table), self._usual(table)
        defaults = tuple(map(usual.get, stored.columns))
        unmatched, differing = dict.fromkeys(stored.rows, True), []
        for row in rows:
            if row.left_out or not unmatched.pop(tuple(map(row.cells.get, stored.columns, defaults)), False):
                differing.append(row)
        return differing, list(map(stored.record, unmatched))

    def _changes(
        self,
        table: str,
        rows: Sequence[FileRow],
        unloaded: Collection[str],
        unlisted: dict[PrimaryKey, Record],
        replaced: list[Record],
    ) -> Iterator[tuple[Edit, FileRow]]:
        """Each edit, with the row of the file that it comes from.

        The stored rows that the file has are taken out of `unlisted`. Those that must give way go to `replaced`.
        """
        is_user = catalog.kind_of(table) == USERS
        for row in rows:
            whole = self._whole(table, row)
            for wanted in _as_stored(whole, unlisted) if is_user else [whole]:
                if unloaded and (name := layers.row_name(self.proxy, table, wanted)) in unloaded:
                    self._named.add((table, name))
                old = unlisted.pop(self._key(table, wanted), None)
                # ProxySQL allows a user one row for each side, so a row for other sides takes the old one's place.
                rivals = _rivals(wanted, unlisted) if is_user and old is None else []
                if row.left_out and old is None:
                    self._note_missing(table, row, wanted, replaces=bool(rivals))
                    continue
                if row.left_out and old and table == _JOBS:
                    self._refuse_renumbered(row, wanted, old)
                replaced += rivals
                yield from ((edit, row) for edit in self._edit(table, old, wanted))

    def _to_prune(self, table: str, unlisted: list[Record], missing: Sequence[str]) -> list[Record]:
        if not self._prune:
            self._left_alone += dict.fromkeys(self._described(table, row) for row in unlisted)
            return []
        with_secrets = (self._described(table, row) for row in unlisted if any(map(has_token, row.values())))
        if missing and (names := dict.fromkeys(with_secrets)):
            raise Refused(
                f"--prune would delete {some(names)} on {self.proxy.address} for good, while {some(missing)} cannot be "
                "created without its secret. Add the secret to the file, or apply it without --prune."
            )
        return unlisted

    def _refuse_renumbered(self, row: FileRow, wanted: Record, old: Record) -> None:
        """Refuse a job that would keep the secrets of another one, which has its id on the proxy."""

        def is_alike(job: Record) -> bool:
            return all(job.get(name) == cell for name, cell in wanted.items() if name.startswith(("filename", "arg")))

        has_none = any(old.get(name) is None for name in row.left_out)
        if has_none or (not is_alike(old) and any(map(is_alike, self.proxy.records(_JOBS)))):
            raise Refused(
                f"{row.place()}: job {old['id']} is another job on {self.proxy.address}, and the file does not have "
                f"its {listing(sorted(row.left_out))}. Add that, or give the job the id that it has on the proxy."
            )

    def _note_missing(self, table: str, row: FileRow, wanted: Record, *, replaces: bool) -> None:
        described = self._described(table, wanted)
        what = f"NOT CHANGED: {described} needs a new row for other sides" if replaces else f"NOT CREATED: {described}"
        self.missing.append(described)
        self.notes.append(
            f"{what}, {'and' if replaces else 'as'} the file does not have its "
            f"{listing(sorted(row.left_out))}. Add that at {row.place()}, or export with secrets."
        )

    def _edit(self, table: str, old: Record | None, wanted: Record) -> Iterator[Edit]:
        if wanted == old:
            return
        masked = schema.without_secrets(table, _alone(wanted), self.proxy.schemas).records()[0]
        # NULL is left to the table, unless its default is something else.
        defaults = self._usual(table)
        given = {name: cell for name, cell in masked.items() if cell is not None or defaults.get(name) is not None}
        after, key = {**old, **masked} if old else given, self.proxy.key_of(table)
        # To ProxySQL '' and NULL mostly mean the same, so a file that says nothing leaves a '' alone.
        is_spelled_out = old and any(old.get(name) != cell and not cell for name, cell in given.items())
        if old is None or is_spelled_out or _meaning(table, old, key) != _meaning(table, after, key):
            edit = Edit.of(self.proxy.address, table, old, after, key=key)
            secret = (name for name in edit.changes if masked[name] != wanted[name])
            yield replace(edit, secrets={name: wanted[name] or "" for name in secret})

    def _key(self, table: str, row: Record) -> PrimaryKey:
        return tuple(row[name] for name in self.proxy.key_of(table))

    def _described(self, table: str, row: Record) -> str:
        return f"{_NOUNS.get(table, table)} {layers.row_name(self.proxy, table, row)}"

    def _check_hostgroups(self) -> None:
        """ProxySQL refuses or silently skips a definition that has a hostgroup of another."""
        # A row of the file stands for its own place, which is costly to find.
        owners: dict[int, str | FileRow] = {}
        listed = [(t, row) for t in catalog.DEFINITIONS for row in self._file.tables.get(t, ())]
        named = {(table, row.cells["writer_hostgroup"]) for table, row in listed}
        for table in (name for name in catalog.DEFINITIONS if not (self._prune and name in self._file.tables)):
            for kept in (row for row in self.proxy.records(table) if (table, row["writer_hostgroup"]) not in named):
                owner = f"{self._described(table, kept)} on {self.proxy.address}, which stays"
                owners |= dict.fromkeys(hostgroups_of(kept), owner)
        for _, row in listed:
            if row.cells.get("active") == "0":
                continue
            for hostgroup in (each for each in hostgroups_of(row.cells) if each in owners):
                other = owners[hostgroup]
                owner = other if isinstance(other, str) else f"the definition at {other.place()}"
                raise row.mistake("", f"hostgroup {hostgroup} also belongs to {owner}. Choose another.")
            owners |= dict.fromkeys(hostgroups_of(row.cells), row)


def _as_stored(user: Record, stored: dict[PrimaryKey, Record]) -> list[Record]:
    """The user or, if memory has it as a frontend row and a backend row, those two."""
    if user["frontend"] == user["backend"] == "1":
        halves: list[Record] = [{**user, **half} for half in _HALVES]
        if all(tuple(map(half.get, catalog.KEYS[USERS])) in stored for half in halves):
            return halves
    return [user]


def _rivals(user: Record, stored: dict[PrimaryKey, Record]) -> list[Record]:
    """Take the rows out of `stored` that ProxySQL's table does not allow beside this one, and return them."""
    keys = ((user["username"], frontend, backend) for frontend in "01" for backend in "01")
    clashing = (key for key in keys if key[1] == user["frontend"] or key[2] == user["backend"])
    return [stored.pop(key) for key in clashing if key in stored]


def _alone(row: Record) -> Table:
    return Table(tuple(row), (tuple(row.values()),))


def _meaning(table: str, row: Record, key: tuple[str, ...]) -> object:
    return canonical(table, _alone(row), "", key)


class ServerDifference:
    """`others` are all proxies of the action. A node that is new here is drained if it is drained on one of them."""

    def __init__(self, proxy: Proxy, listed: Sequence[Server], others: Sequence[Proxy], *, prune: bool) -> None:
        self._proxy = proxy
        self._groups = own_servers.elected_groups(proxy)
        self._group_of = {hostgroup: group for group in self._groups for hostgroup in group}
        self._present = as_layout(own_servers.without_copies(proxy.servers(Layer.MEMORY), self._groups))
        self._leads = {self._node(row): row for row in reversed(self._present.values())}
        rows = (row for other in others for row in other.servers(Layer.MEMORY))
        self._drained_elsewhere = {self._node(row): row for row in rows if own_servers.is_drained(row)}
        self._listed = as_layout(map(self._with_marks, listed))
        self.unlisted = [row for key, row in self._present.items() if key not in self._listed]
        self._wanted = self._listed if prune else {**self._present, **self._listed}

    def _node(self, row: Server) -> RowKey:
        """The same for all of a node's rows in one cluster."""
        return self._group_of.get(row.hostgroup, (row.hostgroup,))[0], row.address

    def _with_marks(self, row: Server) -> Server:
        node = self._node(row)
        marked = self._present.get(row.key) or self._leads.get(node) or self._drained_elsewhere.get(node)
        return own_servers.with_marks_of(marked, row) if marked else row

    @property
    def edits(self) -> list[Edit]:
        """A cluster that is as the file has it gets no edit. Any other also loses the monitor's copies in memory."""
        differing = {row.hostgroup for row in set(self._present.values()) ^ set(self._wanted.values())}
        same = {hostgroup for group in self._groups if differing.isdisjoint(group) for hostgroup in group}
        stored = as_layout(row for row in self._proxy.servers(Layer.MEMORY) if row.hostgroup not in same)
        wanted = (row for row in self._wanted.values() if row.hostgroup not in same)
        return server_edits(self._proxy.address, stored.values(), (_as_spelled(row, stored) for row in wanted))

    @property
    def notes(self) -> Iterator[str]:
        if drained := list(dict.fromkeys(row.address for row in self._listed.values() if own_servers.is_drained(row))):
            yield f"Still drained: {some(drained)}. `proxydeck undrain` then gives it the weight in the file."
        for row in self._listed.values():
            old = self._present.get(row.key)
            if old and row.serving and not old.serving and old.status != SHUNNED:
                state = old.status if old.weight else "weight 0"
                yield f"This UNDRAINS {row.address} in {row.hostgroup}: it has {state} now, and will get traffic again."


def _as_spelled(row: Server, stored: Layout) -> Server:
    """ProxySQL takes a status in any case, so another spelling is no reason for an edit."""
    old = stored.get(row.key)
    return row._replace(status=old.status) if old and old.status.upper() == row.status else row
