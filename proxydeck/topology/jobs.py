"""The jobs of ProxySQL's scheduler that place Galera nodes in place of its own monitor."""

import re
from typing import NamedTuple

from proxydeck.model.catalog import Layer
from proxydeck.model.config import Definition, Script
from proxydeck.model.frame import Record, Table
from proxydeck.model.proxy import Proxy
from proxydeck.model.text import number

_MANAGER = re.compile(r"galera|pxc|percona|proxysql_node_monitor|--write-hg|hgW:", re.IGNORECASE)
_WRITER = re.compile(r"(?:--write-hg=|hgW:\s*)([0-9]{1,9})")
_READER = re.compile(r"(?:--read-hg=|hgR:\s*)([0-9]{1,9})")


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


def managers(proxy: Proxy, definition: Definition) -> list[str]:
    """The scripts that may manage this cluster: those that name one of its hostgroups, or name none."""
    return [
        job.script.filename
        for job in proxy.table("scheduler", Layer.RUNTIME).parse(read_jobs)
        if job.writer is None or {job.writer, job.reader}.intersection(definition.hostgroups)
    ]
