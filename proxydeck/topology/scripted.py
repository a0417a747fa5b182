"""Galera under a scheduler script, which edits mysql_servers in memory and loads it. ProxySQL only pings the nodes.

The script acts on memory and on the nodes' own states at its next run, so those are what the verbs change.
"""

from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import ClassVar

from proxydeck.model.address import Address
from proxydeck.model.cluster import Cluster, Member, Role
from proxydeck.model.config import MAX_WEIGHT, OFFLINE_SOFT, ONLINE, Definition, Kind, Script, Server, read_servers
from proxydeck.model.edits import Change, Edit, Guard, node_edit
from proxydeck.model.monitor import Tables
from proxydeck.model.node import NodeState
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import number
from proxydeck.topology import members
from proxydeck.topology.galera.operations import CONTROLS, NodeOperations
from proxydeck.topology.galera.topology import GaleraNodes
from proxydeck.topology.jobs import Job, find_layouts, layout_of, read_jobs
from proxydeck.topology.monitors import PingMonitor
from proxydeck.topology.move import Move
from proxydeck.topology.ranking import Nodes

_CHOOSES = "The script chooses the writer. `proxydeck reweight` sets the order in which it chooses"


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
    variable, value = CONTROLS.enter_maintenance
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


class ScriptedMove(Move):
    soft_is_drained = False

    @property
    def scripts(self) -> Sequence[Script]:
        return [self.definition.script] if self.definition.script else []

    def seconds_until_settled(self, proxy: Proxy) -> float:
        """A run that began before the change may still be under way, so two intervals must pass."""
        return 2 * self.scripts[0].interval

    def about_new_writer(self, snapshot: Snapshot) -> Iterator[str]:
        yield (
            f"A switch by {self.scripts[0].name} is NOT FENCED, so proxydeck makes this one itself, behind a pause. If "
            "proxydeck is killed during the pause, only the script's next run or `proxydeck recover` ends it."
        )


class RewrittenMove(ScriptedMove):
    def mismatches(self, proxy: Proxy) -> Iterator[str]:
        """The script works the rows out again by settings that SQL cannot read, so only a removal can be verified."""
        deleted = {row.address for row in self.now} - {row.address for row in self.final}
        present = proxy.nodes_in(self.definition)
        return (f"The script has put {node} back." for node in deleted.intersection(present))


class ScriptedOperations(NodeOperations):
    move: ClassVar[type[Move]] = ScriptedMove
    verbs = (*NodeOperations.verbs, "reject", "accept", "bootstrap")
    refusals: ClassVar[Mapping[str, str]] = {
        "promote": f"{_CHOOSES}, and `proxydeck drain` moves the writer away.",
        "keep-writer": f"{_CHOOSES}.",
        "restart": "The script, not proxydeck, decides when a restarted node gets traffic again. "
        "Use `drain`, `wait` and `undrain` instead.",
    }

    @property
    def _script(self) -> Script:
        assert self.definition.script
        return self.definition.script

    def _before_rejecting(self, member: Member, *, now: bool) -> Change:
        """ProxySQL's own script never looks at the variable, and Percona's cut the node's connections for it."""
        node = member.address
        if not now:
            note = f"{node} is drained first. `proxydeck accept` takes both back."
            return replace(self.drain(node, None), notes=[note])
        note = f"Every query sent to {node} FAILS until {self._script.name} takes it out. Not every script does."
        return Change(notes=[note] * member.role.present)

    def _readmitting(self, node: Address, *, failback: bool) -> Change:
        return self.undrain(node, None, failback=failback)

    def _with_writers_kept(self, own: Cluster, nodes: Nodes, returning: Address) -> Nodes:
        """Raise only the writers' own rows. Of two equal weights, the address that sorts first wins."""
        definition = own.definition
        rival = next((row for row in nodes.get(returning, ()) if row.hostgroup == definition.writer), None)
        if rival is None or returning in own.writers or len(own.writers) < definition.max_writers:
            return nodes

        def raised(row: Server) -> Server:
            is_beaten = (-rival.weight, rival.address) < (-row.weight, row.address)
            if row.hostgroup == definition.writer and row.address in own.writers and row.weight and is_beaten:
                return row._replace(weight=min(rival.weight + 1, MAX_WEIGHT))
            return row

        return {address: [raised(row) for row in rows] for address, rows in nodes.items()}


class CheckerOperations(ScriptedOperations):
    def can_remove_alone(self, member: Member, hostgroup: int) -> bool:
        return True

    def _new_rows(self, row: Server) -> list[Server]:
        return [row.at(group, OFFLINE_SOFT) for group in self.definition.serving_hostgroups]


class PerconaOperations(ScriptedOperations):
    """No change to a row would last, so a drain is the node's maintenance mode."""

    move = RewrittenMove

    def drain(self, node: Address, hostgroup: int | None) -> Change:
        return replace(self._entering_maintenance(node, hostgroup), edits=self._handing_over(node))

    def drain_on_node(self, node: Address, hostgroup: int | None) -> Change | None:
        return self.drain(node, hostgroup)

    def drain_for_removal(self, member: Member, hostgroup: int | None) -> Change:
        """A node that the script has taken out gets no new clients."""
        return self.drain(member.address, hostgroup) if member.role.present else Change()

    def undrain(self, node: Address, hostgroup: int | None, *, failback: bool, is_main: bool = True) -> Change:
        is_out = not self.cluster.by_address[node].role.present
        edits = (
            node_edit(self.snapshot, node, *CONTROLS.leave_maintenance) if is_out else self._leaving_maintenance(node)
        )
        return replace(self._about(hostgroup), node_edits=edits)

    def reweight(self, member: Member, weight: int, hostgroup: int | None, *, reads: bool) -> Change:
        change = super().reweight(member, weight, hostgroup, reads=reads)
        if self._script.lists:
            note = "A higher weight moves the writer only if the script has failBack on. That is NOT FENCED."
            return replace(change, notes=[note] * bool(change.edits))
        guard = Guard("scheduler-managed", f"{self._script.name} sets the weights itself, and may undo this.")
        return replace(change, guards=[guard] * bool(change.edits))

    def add(self, node: Address, weight: int | None, *, tls: bool) -> Change:
        """`remove` leaves a node in maintenance mode."""
        change, state = super().add(node, weight, tls=tls), self.snapshot.nodes.get(node)
        if change.edits and state and state.facts and state.facts.maintenance:
            return replace(change, node_edits=node_edit(self.snapshot, node, *CONTROLS.leave_maintenance))
        return change

    def _hostgroups(self, hostgroup: int | None) -> Sequence[int]:
        return self.definition.hostgroups

    def _weighed_in(self, hostgroup: int | None) -> Sequence[int]:
        """The script copies the weights from its lists over those of the rows that get traffic."""
        pairs = zip(self.definition.serving_hostgroups, self._script.lists, strict=False)
        lists = (listed for group, listed in pairs if group == hostgroup)
        return self.definition.hostgroups if hostgroup is None else [hostgroup, *lists]

    def _new_rows(self, row: Server) -> list[Server]:
        return [*map(row.at, self._script.lists), row.at(self.definition.serving_hostgroups[-1], OFFLINE_SOFT)]

    def _handing_over(self, node: Address) -> list[Edit]:
        """The edits with which a script that keeps a list of candidates would replace its only writer.

        The action loads them itself, because the script would not pause the writes.
        """
        heir = next((member for member in self.cluster.members if member.next_in_line), None)
        if not (self._script.lists and self.cluster.writers == (node,) and heir):
            return []
        writer, candidates = self.definition.writer, self._script.lists[0]

        def opened(rows: Sequence[Server]) -> list[Server]:
            listed = [row for row in rows if row.hostgroup == candidates]
            return [*listed, *(row.at(writer) for row in listed or rows)]

        return [
            *self.edit_rows(node, [writer], lambda rows: [row.at(writer, OFFLINE_SOFT) for row in rows]),
            *self.edit_rows(heir.address, [writer, candidates], opened),
        ]
