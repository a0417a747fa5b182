"""Recognising the scheduler scripts that place Galera nodes in place of ProxySQL's own monitor, and their hostgroups.

Percona's pxc_scheduler_handler has its hostgroups in a file that SQL cannot read. But it needs two lists of candidates,
in hostgroups that lie at one offset above its writer and reader hostgroups, and it parks nodes at another offset.
"""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from proxydeck.model.address import Address
from proxydeck.model.config import Definition, Script, read_servers
from proxydeck.model.frame import Record, Table
from proxydeck.model.monitor import Tables
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.text import number

_MANAGER = re.compile(r"galera|pxc|percona|proxysql_node_monitor|--write-hg|hgW:", re.IGNORECASE)
_WRITER = re.compile(r"(?:--write-hg=|hgW:\s*)([0-9]{1,9})")
_READER = re.compile(r"(?:--read-hg=|hgR:\s*)([0-9]{1,9})")
# A script that places servers runs at least this often, in seconds.
_LONGEST_INTERVAL = 10

# The handler's default offsets. Others are recognised if they are multiples of _STEP.
_LISTS, _PARKING = 8000, 9000
_STEP = 1000


class Job(NamedTuple):
    script: Script
    arguments: tuple[str, ...]
    # The hostgroups that it names. It may have them in a file of its own instead.
    writer: int | None
    reader: int | None
    # Whether it names them as Percona's scripts do. ProxySQL's own takes them as its first two arguments.
    is_percona: bool


def read_jobs(table: Table) -> list[Job]:
    """The active jobs that look as if they place Galera nodes."""
    jobs = (_job(row) for row in table.records() if row.get("active") != "0")
    return [job for job in jobs if job]


def _job(row: Record) -> Job | None:
    arguments = tuple(row.get(f"arg{n}") or "" for n in range(1, 6))
    script = Script(row.get("filename") or "", number(row.get("interval_ms")) / 1000)
    text = " ".join([script.filename, *arguments, row.get("comment") or ""])
    if not _MANAGER.search(text):
        return None
    if writer := _WRITER.search(text):
        reader = _READER.search(text)
        return Job(script, arguments, int(writer[1]), int(reader[1]) if reader else None, True)
    first, second = (number(each) if re.fullmatch("[0-9]{1,9}", each) else None for each in arguments[:2])
    return Job(script, arguments, first, second, False)


def short_intervals(proxy: Proxy) -> list[float]:
    """The intervals, in seconds, of all active jobs that run often enough to be placing servers."""
    rows = (row for row in proxy.records("scheduler", Layer.RUNTIME) if row.get("active") != "0")
    return [interval for row in rows if (interval := number(row.get("interval_ms")) / 1000) <= _LONGEST_INTERVAL]


def unplaced_managers(proxy: Proxy, definition: Definition) -> list[str]:
    """The scripts that may manage hostgroups which have not been recognised as theirs."""
    table = proxy.table("scheduler", Layer.RUNTIME)
    names = {each.script.filename for each in proxy.definitions() if each.script}
    unplaced = [job for job in table.parse(read_jobs) if job.writer is None and job.script.filename not in names]
    if unplaced:
        return [job.script.filename for job in unplaced]
    # The handler can run as a daemon, or behind a script of any name. A job that has been turned off rules that out.
    is_off = any(_job(row) for row in table.parse(Table.records) if row.get("active") == "0")
    is_listed = any(_has_list(lambda name: proxy.table(name, Layer.RUNTIME), each) for each in definition.hostgroups)
    return ["pxc_scheduler_handler"] if is_listed and not is_off else []


def managers(proxy: Proxy, definition: Definition) -> list[str]:
    """The scripts that may manage this cluster: those that name one of its hostgroups, or name none."""
    return [
        job.script.filename
        for job in proxy.table("scheduler", Layer.RUNTIME).parse(read_jobs)
        if job.writer is None or {job.writer, job.reader}.intersection(definition.hostgroups)
    ]


class Layout(NamedTuple):
    """The handler's hostgroups. Each field but the first two has the writer's hostgroup first."""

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


def _has_list(tables: Tables, hostgroup: int) -> bool:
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
