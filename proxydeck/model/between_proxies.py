"""Where proxies differ from each other at runtime, leaving out what belongs to one host and what monitors move."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from proxydeck.model import drift, layers
from proxydeck.model.address import Address
from proxydeck.model.config import ONLINE, SHUNNED
from proxydeck.model.frame import Record
from proxydeck.model.normalise import PrimaryKey, is_host_variable
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer, Module

# A monitor that has a hostgroup for backups and one for offline nodes sets the statuses itself.
_WITH_STATUSES = 4


class Disagreement(NamedTuple):
    """One value on every proxy. With no `column`, it says whether the row exists. Secrets are replaced by stars."""

    table: str
    row: str
    column: str | None
    values: Mapping[Address, str]


def disagreements(proxies: Sequence[Proxy], module: Module) -> list[Disagreement]:
    if module.is_local or len(proxies) < 2:
        return []
    found: dict[object, Disagreement] = {}
    for table in dict.fromkeys(name for p in proxies for name in p.tables_of(module)):
        having = [proxy for proxy in proxies if table in proxy.tables_of(module)]
        having = [proxy for proxy in having if not proxy.why_not(table, Layer.RUNTIME)]
        rows = {proxy.address: _running(proxy, table, module) for proxy in having}
        for key in dict.fromkeys(key for own in rows.values() for key in own):
            present = {proxy: own[key] for proxy, own in rows.items() if key in own}
            lines = list(_differing_columns(table, module, present, having))
            # A variable that only some proxies have comes with their version of ProxySQL, and nobody can add it.
            if len(present) < len(rows) and not module.prefix:
                lines.insert(0, _existence(table, key, present, having))
            # A user is two rows at runtime, and would be reported twice.
            found |= {line[:3]: line for line in lines}
    return list(found.values())


def _existence(
    table: str, key: PrimaryKey, present: Mapping[Address, Record], proxies: Sequence[Proxy]
) -> Disagreement:
    def state(proxy: Proxy) -> str:
        if proxy.address in present:
            return layers.PRESENT
        own = (row for row in proxy.records(table) if row.get(proxy.key_of(table)[0]) == key[0])
        return layers.INACTIVE if any(row.get("active") == "0" for row in own) else layers.ABSENT

    name = layers.row_name(proxies[0], table, next(iter(present.values())))
    return Disagreement(table, name, None, {proxy.address: state(proxy) for proxy in proxies})


def _differing_columns(
    table: str, module: Module, present: Mapping[Address, Record], proxies: Sequence[Proxy]
) -> Iterator[Disagreement]:
    first, *others = present.values()

    def value(proxy: Proxy, column: str) -> str:
        if proxy.address not in present:
            return layers.ABSENT
        # A variable is shown as it is written, not in the form in which it is compared.
        written = proxy.variables().get(first["variable_name"] or "") if module.prefix else None
        return layers.shown(written or present[proxy.address].get(column))

    for column, cell in first.items():
        # A column that only runtime has says what a monitor has seen.
        if column in proxies[0].table(table).columns and any(other.get(column, cell) != cell for other in others):
            values = {proxy.address: value(proxy, column) for proxy in proxies}
            yield Disagreement(table, layers.row_name(proxies[0], table, first), layers.label(column), values)


def _running(proxy: Proxy, table: str, module: Module) -> Mapping[PrimaryKey, Record]:
    if table == "mysql_servers":
        return _servers(proxy)
    rows = proxy.rows_by_key(table, Layer.RUNTIME, module.prefix, as_loaded=True)
    return {key: row for key, row in rows.items() if not (module.prefix and is_host_variable(key[0] or ""))}


def _servers(proxy: Proxy) -> Mapping[PrimaryKey, Record]:
    """The rows, with one in the writer hostgroup for each node that a monitor moves."""
    groups = {hostgroup: group for group in drift.monitored_groups(proxy) for hostgroup in group}
    rows: dict[PrimaryKey, Record] = {}
    live = (row for row in proxy.servers() if not row.removed)
    for row in sorted(live, key=lambda row: groups.get(row.hostgroup, (row.hostgroup,)).index(row.hostgroup)):
        group = groups.get(row.hostgroup, (row.hostgroup,))
        status = ONLINE if len(group) == _WITH_STATUSES or row.status == SHUNNED else row.status
        record = row.at(group[0], status).record()
        rows.setdefault(tuple(map(record.get, catalog.KEYS["mysql_servers"])), record)
    return rows
