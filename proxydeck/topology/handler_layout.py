"""The hostgroups of Percona's pxc_scheduler_handler, as far as `mysql_servers` shows them.

The handler has them in a file that SQL cannot read. But it needs two lists of candidates, in hostgroups that lie at one
offset above its writer and reader hostgroups, and it parks nodes at another offset.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from proxydeck.model.address import Address
from proxydeck.model.config import read_servers
from proxydeck.model.frame import Table
from proxydeck.model.monitor import Tables
from proxydeck.model.text import number

# The default offsets. Others are recognised if they are multiples of _STEP.
_LISTS, _PARKING = 8000, 9000
_STEP = 1000


class Layout(NamedTuple):
    """Each field but the first two has the writer's hostgroup first."""

    writer: int
    reader: int | None
    lists: tuple[int, ...]
    parking: tuple[int, ...]


def layout_of(tables: Tables, writer: int, reader: int | None) -> Layout:
    """The layout around known hostgroups. Percona's older checker has neither lists nor parking."""
    groups = tables("mysql_servers").parse(_nodes_by_hostgroup)
    own = [group for group in (writer, reader) if group is not None]
    offsets = sorted({group - each for group in groups for each in own if _is_offset(group - each)})
    complete = [offset for offset in offsets if all(offset + each in groups for each in own)]
    lists = _LISTS if _LISTS + writer in groups else next(iter(complete), None)
    if lists is None:
        return Layout(writer, reader, (), ())
    parking = next((offset for offset in offsets if offset > lists), lists + _PARKING - _LISTS)
    return Layout(writer, reader, *(tuple(offset + each for each in own) for offset in (lists, parking)))


def find_layouts(tables: Tables) -> Iterator[Layout]:
    """The layout of each two lists that share a node, and whose nodes are in the hostgroups below them too."""
    groups = tables("mysql_servers").parse(_nodes_by_hostgroup)
    candidates = sorted(group for group in groups if group >= _LISTS)
    seen: set[int] = set()
    for first in candidates:
        offset = first - first % _STEP
        pair = [group - offset for group in candidates if 0 <= group - offset < _STEP and groups[group] & groups[first]]
        if len(pair) == 2 and seen.isdisjoint(pair) and _is_used(groups, pair, offset, groups[first]):
            seen.update(pair)
            yield layout_of(tables, *_writer_and_reader(tables, pair))


def has_list(tables: Tables, hostgroup: int) -> bool:
    """Whether some of the hostgroup's nodes are listed at the handler's default offset, or it is such a list itself."""
    groups = tables("mysql_servers").parse(_nodes_by_hostgroup)
    own = groups.get(hostgroup, set())
    return any(own & groups.get(twin, set()) for twin in (hostgroup + _LISTS, hostgroup - _LISTS))


def _is_offset(distance: int) -> bool:
    return distance >= _LISTS and distance % _STEP == 0


def _is_used(groups: dict[int, set[Address]], pair: Collection[int], offset: int, nodes: set[Address]) -> bool:
    """Whether one of the nodes is placed or parked. All are parked while the cluster has no quorum."""
    return any(nodes & own for group, own in groups.items() if group % _STEP in pair and group - offset not in pair)


def _writer_and_reader(tables: Tables, pair: Collection[int]) -> tuple[int, int]:
    """By default the handler keeps one writer. Failing that, users are sent to the writer, and it comes first."""
    rows = tables("mysql_servers").parse(read_servers)
    defaults = {number(user.get("default_hostgroup")) for user in tables("mysql_users").parse(Table.records)}

    def looks_like_reader(group: int) -> tuple[bool, bool, int]:
        return sum(row.hostgroup == group and row.online for row in rows) > 1, group not in defaults, group

    writer, reader = sorted(pair, key=looks_like_reader)
    return writer, reader


def _nodes_by_hostgroup(table: Table) -> dict[int, set[Address]]:
    groups: dict[int, set[Address]] = {}
    for row in table.parse(read_servers):
        if not row.removed:
            groups.setdefault(row.hostgroup, set()).add(row.address)
    return groups
