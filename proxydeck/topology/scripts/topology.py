"""Galera under a scheduler script, which edits mysql_servers in memory and loads it. ProxySQL only pings the nodes."""

from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from proxydeck.model.address import Address
from proxydeck.model.cluster import Cluster, Member, Role
from proxydeck.model.config import OFFLINE_SOFT, ONLINE, Definition, Kind, Server, read_servers
from proxydeck.model.monitor import Tables
from proxydeck.model.node import NodeState
from proxydeck.model.proxy import Proxy
from proxydeck.model.text import number
from proxydeck.topology import members
from proxydeck.topology.galera.topology import GaleraNodes
from proxydeck.topology.handler_layout import find_layouts, layout_of
from proxydeck.topology.jobs import Job, read_jobs
from proxydeck.topology.pings import PingMonitor


class ScriptMonitor(PingMonitor):
    definitions_table = "scheduler"

    def find_definitions(self, tables: Tables, taken: Collection[int]) -> Sequence[Definition]:
        jobs = tables(self.definitions_table).parse(read_jobs)
        found = (each for job in jobs for each in self._definitions(job, tables) if each.writer not in taken)
        return list({each.writer: each for each in found}.values())

    @abstractmethod
    def _definitions(self, job: Job, tables: Tables) -> Iterator[Definition]:
        """There are none if the job is of the other kind."""


class CheckerMonitor(ScriptMonitor):
    kind = Kind.GALERA_CHECKER

    def _definitions(self, job: Job, tables: Tables) -> Iterator[Definition]:
        if job.is_percona or job.writer is None:
            return
        # The third argument limits the writers unless it is 0. With a fourth of 0, the writer reads only if it must.
        nodes = sum(row.hostgroup == job.writer for row in tables("mysql_servers").parse(read_servers))
        limit, mode = number(job.arguments[2]) or max(1, nodes), 2 if job.arguments[3] == "0" else 1
        yield Definition(job.writer, None, job.reader, None, True, limit, mode, kind=self.kind, script=job.script)


class PerconaMonitor(ScriptMonitor):
    kind = Kind.PERCONA_SCHEDULER

    def _definitions(self, job: Job, tables: Tables) -> Iterator[Definition]:
        if job.writer is None:
            named = {each.writer for each in tables(self.definitions_table).parse(read_jobs)}
            layouts = [each for each in find_layouts(tables) if named.isdisjoint([each.writer, each.reader or -1])]
        else:
            layouts = [layout_of(tables, job.writer, job.reader)] if job.is_percona else []
        rows = tables("mysql_servers").parse(read_servers)
        for writer, reader, lists, parking in layouts:
            # How many writers it allows is in a file that SQL cannot read, so any number is taken to be meant.
            limit = max(1, sum(row.hostgroup == writer and row.online for row in rows))
            script = job.script._replace(lists=lists, parking=parking)
            yield Definition(writer, None, reader, None, True, limit, 1, kind=self.kind, script=script)


def rewritten_hostgroups(proxy: Proxy) -> set[int]:
    """The hostgroups whose rows Percona's scripts work out again at each run, by settings that SQL cannot read."""
    scripted = (each for each in proxy.definitions() if each.kind is Kind.PERCONA_SCHEDULER)
    return {group for definition in scripted for group in definition.serving_hostgroups}


class Scripted(GaleraNodes):
    name = "script-managed Galera"
    controls = GaleraNodes.controls._replace(switches=(), switches_that_empty=())

    def read_cluster(self, proxy: Proxy, definition: Definition, nodes: Mapping[Address, NodeState]) -> Cluster:
        found = members.read_members(proxy, definition, nodes)
        lags = members.transactions_behind(found)
        standbys = [member for member in found if member.role is Role.STANDBY]
        ready = (member for member in standbys if not member.drained)
        next_writer = max(ready, key=lambda member: _rank_row(definition, member).weight, default=None)

        def complete(member: Member) -> Member:
            facts = member.state.facts if member.state else None
            is_out = _is_in_maintenance(member) and not member.role.present
            is_unfit = facts and member.role.present and not member.drained and (facts.rejects or not facts.in_sync)
            return replace(
                member,
                weight=_rank_row(definition, member).weight,
                drained=member.drained or is_out,
                next_in_line=member is next_writer,
                lag=lags.get(member.address),
                why_unfit=f"It is {facts.summary}, and the script has not taken it out" if facts and is_unfit else None,
            )

        return members.explained(proxy, definition, list(map(complete, found)), lambda m: _placement(m, definition))


def _is_in_maintenance(member: Member) -> bool:
    """Whether somebody has asked for it. Percona XtraDB Cluster sets the mode itself without quorum or at shutdown."""
    variable, value = GaleraNodes.controls.enter_maintenance
    return member.state is not None and member.state.values.get(variable) == value and not member.lacks_quorum


def _rank_row(definition: Definition, member: Member) -> Server:
    """The row by whose weight the script chooses the writer."""
    lists = definition.script.lists[:1] if definition.script else ()
    return next((row for row in member.rows if row.hostgroup in lists), member.rows[0])


def _placement(member: Member, definition: Definition) -> str:
    assert definition.script
    script, facts = definition.script.name, member.state.facts if member.state else None
    if member.role is Role.FAILING:
        return members.why_shunned(member)
    if member.role is Role.WRITER:
        return f"{script} has it ONLINE in the writer hostgroup."
    if member.role is Role.STANDBY:
        return f"A spare writer of {script}.{' Next in line.' * member.next_in_line}"
    if member.role is Role.READER:
        return f"{script} has it as a reader only."
    if facts and (facts.summary != facts.membership or not facts.in_sync):
        return f"Taken out by {script}: {facts.summary}."
    return f"Not ONLINE in the hostgroups of {script}, whose log says why."


class GaleraChecker(Scripted):
    """ProxySQL's own proxysql_galera_checker.sh. It undoes OFFLINE_SOFT, and never changes a weight."""

    monitor = CheckerMonitor()

    def after_script(self, definition: Definition, rows: Iterable[Server], synced: Collection[Address]) -> list[Server]:
        """The script goes by weight and then by address, and opens the first rows whose nodes are Synced."""
        ordered = sorted((row for row in rows if not row.removed), key=lambda row: (-row.weight, row.address))
        healthy = [row for row in ordered if row.address in synced]
        writers = [row.address for row in healthy if row.hostgroup == definition.writer][: definition.max_writers]
        readers = [row.address for row in healthy if row.hostgroup == definition.reader]
        if definition.reader_mode == 2:
            readers = [node for node in readers if node not in writers] or readers
        opened = {definition.writer: writers, definition.reader: readers}
        return [
            row.at(row.hostgroup, ONLINE if row.address in opened[row.hostgroup] else OFFLINE_SOFT) for row in ordered
        ]


class PerconaScheduler(Scripted):
    """pxc_scheduler_handler, and the checker of Percona's admin tool. Both rewrite statuses and weights."""

    monitor = PerconaMonitor()

    def before_script(
        self, definition: Definition, rows: Iterable[Server], writers: Collection[Address]
    ) -> list[Server]:
        """A further writer waits as OFFLINE_SOFT. The script opens it if its own limit allows that."""
        rows = list(rows)
        opened = definition.writers(rows)
        if set(opened).isdisjoint(writers):
            return rows
        further = {(definition.writer, node) for node in opened if node not in writers}
        return [row.at(row.hostgroup, OFFLINE_SOFT) if row.key in further else row for row in rows]
