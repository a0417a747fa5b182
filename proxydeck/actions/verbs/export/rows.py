"""What `export` takes from a proxy's memory: the DBA's own rows, in a stable order and without default values."""

from collections.abc import Iterable, Iterator, Sequence

from proxydeck.actions.verbs.export.exported import NOTHING, Exported, FileRow
from proxydeck.model import own_servers
from proxydeck.model.edits import SERVERS_TABLE
from proxydeck.model.frame import Record
from proxydeck.model.normalise import variable_value
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.columns import COLUMNS, ColumnKind, defaults
from proxydeck.model.tables.host_variables import is_host_variable
from proxydeck.model.tables.names import RULES, USERS
from proxydeck.model.tables.secrets import has_token, is_secret_variable
from proxydeck.model.text import number
from proxydeck.rules import temporary_settings

# These have defaults, but a reviewer should not need to know them.
_ALWAYS = {
    SERVERS_TABLE: ("hostgroup_id", "port", "weight"),
    USERS: ("password", "default_hostgroup"),
    RULES: ("active",),
}


def exported(proxy: Proxy, *, with_secrets: bool) -> Exported:
    """With `with_secrets`, the proxy's tables must have the real secrets in place of tokens."""
    tables = {
        table: _file_rows(proxy, table, with_secrets)
        for module in proxy.modules.values()
        for table in proxy.tables_of(module)
        if not (module.prefix or proxy.why_not(table))
    }
    values = dict(sorted(_variables(proxy).items()))
    shared = {name: value for name, value in values.items() if not is_host_variable(name)}
    left_out = frozenset(() if with_secrets else filter(is_secret_variable, shared))
    own = FileRow({name: value for name, value in values.items() if name not in shared})
    return Exported(tables, FileRow(shared, left_out), own)


def _own_rows(proxy: Proxy, table: str) -> Iterable[Record]:
    if table == SERVERS_TABLE:
        rows = own_servers.without_copies(proxy.servers(Layer.MEMORY), own_servers.elected_groups(proxy))
        return (own_servers.without_marks(row).record() for row in rows)
    if catalog.kind_of(table) == USERS:
        return _joined_users(proxy.records(table))
    return (row for row in proxy.table(table).records() if table != RULES or not temporary_settings.is_temporary(row))


def _joined_users(rows: Sequence[Record]) -> Iterator[Record]:
    """SAVE FROM RUNTIME makes a frontend row and a backend row of each user. If they are alike, they become one.

    It also makes '' of a default_schema that was NULL.
    """
    by_name: dict[object, list[Record]] = {}
    for row in rows:
        by_name.setdefault(row["username"], []).append(row)
    for own in by_name.values():
        both = [{**row, "frontend": "1", "backend": "1"} for row in own]
        if len(own) == 2 and both[0] == both[1]:
            yield {name: None if (name, cell) == ("default_schema", "") else cell for name, cell in both[0].items()}
        else:
            yield from own


def _file_rows(proxy: Proxy, table: str, with_secrets: bool) -> list[FileRow]:
    always = {*_ALWAYS.get(catalog.kind_of(table), ())}
    if table in catalog.KEYS:
        described, usual = COLUMNS[table], defaults(table)
    else:
        # The proxy that gets the file may have other defaults for such a table, so only NULL goes without saying.
        described, usual = proxy.discovered[table].columns, {}
        always |= {name for name, column in described.items() if column.default is not None}
    numbers = frozenset(name for name, column in described.items() if column.kind is ColumnKind.NUMBER)
    is_user = catalog.kind_of(table) == USERS

    def place(row: Record) -> list[tuple[int, str]]:
        return [(number(row[name]) if name in numbers else 0, row[name] or "") for name in proxy.key_of(table)]

    def file_row(row: Record) -> FileRow:
        cells = {name: cell for name, cell in row.items() if name in always or cell != usual.get(name)}
        secret = (name for name, cell in cells.items() if has_token(cell) or (is_user and name == "password"))
        left_out = () if with_secrets else frozenset(secret)
        return FileRow(cells, left_out or NOTHING, numbers=numbers)

    return [file_row(row) for row in sorted(_own_rows(proxy, table), key=place)]


def _variables(proxy: Proxy) -> dict[str, str]:
    """Memory's variables, spelled as at runtime where they mean the same. A name that ProxySQL lacks is left out."""
    stored, running = proxy.variables(Layer.MEMORY), proxy.variables()
    values = {}
    for name, value in stored.items():
        if name in running:
            same = not is_secret_variable(name) and variable_value(value, name) == variable_value(running[name], name)
            values[name] = running[name] if same else value
    # A temporary value is in memory too if somebody has saved from runtime meanwhile.
    for edit in temporary_settings.left_on(proxy):
        name = temporary_settings.name_of(edit)
        if name and values.get(name) == temporary_settings.value_of(edit.after):
            values[name] = temporary_settings.value_of(edit.before)
    return values
