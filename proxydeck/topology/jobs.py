"""The jobs of ProxySQL's scheduler that place Galera nodes in place of its own monitor."""

import re
from typing import NamedTuple

from proxydeck.model.config import Definition, Script
from proxydeck.model.frame import Record, Table
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.text import number
from proxydeck.topology.handler_layout import has_list

_MANAGER = re.compile(r"galera|pxc|percona|proxysql_node_monitor|--write-hg|hgW:", re.IGNORECASE)
_WRITER = re.compile(r"(?:--write-hg=|hgW:\s*)([0-9]{1,9})")
_READER = re.compile(r"(?:--read-hg=|hgR:\s*)([0-9]{1,9})")
# A script that places servers runs at least this often, in seconds.
_LONGEST_INTERVAL = 10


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
    is_listed = any(has_list(lambda name: proxy.table(name, Layer.RUNTIME), each) for each in definition.hostgroups)
    return ["pxc_scheduler_handler"] if is_listed and not is_off else []


def managers(proxy: Proxy, definition: Definition) -> list[str]:
    """The scripts that may manage this cluster: those that name one of its hostgroups, or name none."""
    return [
        job.script.filename
        for job in proxy.table("scheduler", Layer.RUNTIME).parse(read_jobs)
        if job.writer is None or {job.writer, job.reader}.intersection(definition.hostgroups)
    ]
