"""The rows of mysql_servers as the DBA means them: without the monitor's copies and without proxydeck's marks."""

from collections.abc import Iterable, Iterator, Sequence

from proxydeck.model import weight_tags
from proxydeck.model.config import Server
from proxydeck.model.frame import Record
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables.catalog import HOSTGROUP_COLUMNS, Layer
from proxydeck.model.text import number

# Writer, backup writer, reader and offline hostgroup.
Group = tuple[int, ...]
_ELECTING = ("mysql_galera_hostgroups", "mysql_group_replication_hostgroups")


def hostgroups_of(definition: Record) -> Group:
    """The hostgroups of a row in any table of definitions, the writer's first."""
    return tuple(number(definition[column]) for column in HOSTGROUP_COLUMNS if column in definition)


def is_monitored(proxy: Proxy) -> bool:
    return proxy.variables(Layer.MEMORY).get("mysql-monitor_enabled", "").lower() not in ("false", "0")


def elected_groups(proxy: Proxy) -> list[Group]:
    """The sets of hostgroups in memory in which a monitor elects writers, and makes copies of rows as it does so."""
    rows = (row for table in _ELECTING for row in proxy.records(table) if row.get("active") != "0")
    return list(map(hostgroups_of, rows)) if is_monitored(proxy) else []


def without_copies(servers: Iterable[Server], groups: Iterable[Group]) -> list[Server]:
    """The rows without those that a monitor made, which SAVE FROM RUNTIME and a cluster's sync bring into memory."""
    rows = [row._replace(status=row.status.upper()) for row in servers]
    for group in groups:
        own = [row for row in rows if row.hostgroup in group]
        if _shows_the_monitors_work(own, group):
            rows = [*(row for row in rows if row.hostgroup not in group), *_as_configured(own, group)]
    return sorted(rows, key=lambda row: row.key)


def _shows_the_monitors_work(rows: Sequence[Server], group: Group) -> bool:
    writer, backup, _, offline = group
    keys = {row.key for row in rows}
    return any(hostgroup == offline or (hostgroup == backup and (writer, node) in keys) for hostgroup, node in keys)


def _as_configured(rows: Sequence[Server], group: Group) -> Iterator[Server]:
    """One row for each node, and its reader row too if that has values of its own. Removed rows are left out."""
    writer, _, reader, _ = group
    leads: dict[object, Server] = {}
    for row in sorted((row for row in rows if not row.removed), key=lambda row: group.index(row.hostgroup)):
        if row.address not in leads:
            leads[row.address] = row.at(reader if row.hostgroup == reader else writer)
            yield leads[row.address]
        elif row.hostgroup == reader and row.at(writer) != leads[row.address]:
            yield row.at(reader)


def is_drained(row: Server) -> bool:
    """Whether `drain` has closed the row, by its weight or by its status."""
    return (row.weight == 0 or row.soft) and weight_tags.weight_before_drain(row) is not None


def without_marks(row: Server) -> Server:
    """The row as it will be once a drain and a wait for failback have ended."""
    weight = weight_tags.failback_weight(row)
    bare = weight_tags.without_failback(weight_tags.unmarked(row))
    if row.weight and is_drained(row):
        bare = bare.at(row.hostgroup)
    return bare._replace(weight=weight_tags.restored(row).weight if weight is None else weight)


def with_marks_of(present: Server, wanted: Server) -> Server:
    """The wanted row, drained if the present one is. It goes on waiting for failback unless its weight is new."""
    if without_marks(present) == wanted:
        return present
    if weight_tags.failback_weight(present) == wanted.weight:
        wanted = weight_tags.awaiting_failback(wanted)._replace(weight=weight_tags.restored(present).weight)
    if not is_drained(present):
        return wanted
    return weight_tags.set_soft(wanted) if present.weight else weight_tags.drained(wanted)
