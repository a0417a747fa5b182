"""Replication hostgroups: a server that is read-only by the definition's check_type is a reader, any other a writer."""

from bisect import bisect_right
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from types import MappingProxyType

from proxydeck.model.address import Address
from proxydeck.model.cluster import Cluster, Member, Role
from proxydeck.model.config import Definition, Kind, Server
from proxydeck.model.frame import NodeFrame, Record, Table
from proxydeck.model.monitor import Check, Checks, Health, Log, Tables, Timing, Verdict, failure, failures_in_a_row
from proxydeck.model.node import NodeState
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.text import listing, number
from proxydeck.model.topology import Topology
from proxydeck.model.weight_tags import weight_before_drain
from proxydeck.topology import jobs, members, server
from proxydeck.topology.monitors import LOG_KEY, CheckingMonitor, by_node, logged_check, node_and_time, two_hostgroups
from proxydeck.topology.replication.channel import Channel
from proxydeck.topology.replication.dialect import dialect_of
from proxydeck.topology.server import ServerFacts, source_of

CHECKS, LAG_CHECKS = "mysql_server_read_only_log", "mysql_server_replication_lag_log"
WRITER_READS = "mysql-monitor_writer_is_also_reader"
# A lag counts for this many seconds after it was measured. ProxySQL measures it every 10 s by default.
_LAG_LASTS = 60


class ReadOnlyMonitor(CheckingMonitor):
    kind = Kind.REPLICATION
    definitions_table = "mysql_replication_hostgroups"
    logs = (
        Log(CHECKS, CHECKS, (*LOG_KEY, "read_only", "error")),
        Log(LAG_CHECKS, LAG_CHECKS, (*LOG_KEY, "repl_lag", "error")),
    )
    interval_variable = "mysql-monitor_read_only_interval"
    default_interval_ms = 1000
    fact_names = ("read_only", "lag")
    fact_columns = MappingProxyType({"READ_ONLY": "read_only", "LAG": "lag"})

    def find_definitions(self, tables: Tables, taken: Collection[int]) -> Sequence[Definition]:
        rows = tables(self.definitions_table).parse(Table.records)
        writer_reads = bool(rows) and tables("global_variables").parse(_writer_reads)
        found = (
            two_hostgroups(row, self.kind)._replace(
                reader_mode=int(writer_reads), check_type=(row.get("check_type") or "read_only").lower()
            )
            for row in rows
        )
        return sorted((each for each in found if each.writer not in taken), key=lambda each: each.writer)

    def find_checks(self, tables: Tables) -> Checks:
        return _read_checks(tables(CHECKS), tables(LAG_CHECKS))

    def verdict(self, checks: Sequence[Check], definition: Definition, timing: Timing, version: str) -> Verdict | None:
        failed = failures_in_a_row(checks)
        if failed >= timing.max_timeouts:
            return Verdict(Health.OFFLINE, failure(checks[-1]))
        facts = checks[-failed - 1].facts if failed < len(checks) else None
        return facts.verdict(0) if facts else None

    def settle(
        self,
        definition: Definition,
        servers: Iterable[Server],
        health: Mapping[Address, Verdict],
        *,
        first_run: bool = False,
    ) -> tuple[Server, ...]:
        nodes = definition.rows(servers)
        return tuple(row for node, rows in nodes.items() for row in _placed(definition, rows, health.get(node)))

    def discovers(self, node: Address) -> bool:
        return node.host.endswith(".rds.amazonaws.com")


def _placed(definition: Definition, rows: Sequence[Server], verdict: Verdict | None) -> Sequence[Server]:
    """A node's rows after a check. The monitor takes a node that does not answer for read-only."""
    own: dict[int | None, Server] = {row.hostgroup: row for row in rows}
    writer, reader = own.get(definition.writer), own.get(definition.reader)
    # A node whose rows are all OFFLINE_SOFT is not checked.
    if verdict is None or all(row.soft for row in rows):
        return rows
    if verdict.health is not Health.WRITABLE:
        return [reader or rows[0].at(definition.reader, rows[0].status)]
    if writer:
        return rows
    copy = rows[0].at(definition.writer)
    return [copy, *rows] if definition.reader_mode else [copy]


def _writer_reads(variables: Table) -> bool:
    return (WRITER_READS, "false") not in variables.rows


@lru_cache(maxsize=8)
def _read_checks(checks: Table, lag_checks: Table) -> Checks:
    """The read_only checks, each with the lag that was last measured before it."""
    lags: dict[Address, list[tuple[float, Record]]] = {}
    for row in sorted(lag_checks.records(), key=node_and_time):
        address, at = node_and_time(row)
        lags.setdefault(address, []).append((at, row))

    def read(row: Record) -> Check:
        address, at = node_and_time(row)
        own = lags.get(address, [])
        earlier = own[: bisect_right(own, at, key=lambda pair: pair[0])][-1:]
        lag = next((each.get("repl_lag") for when, each in earlier if at - when < _LAG_LASTS), None)
        return logged_check(row, ServerFacts(row.get("read_only") != "0", lag=None if lag is None else number(lag)))

    return by_node(map(read, checks.records()))


class Replication(Topology):
    name = "replication"
    state_title = "REPLICATION"
    monitor = ReadOnlyMonitor()
    node_status = server.STATUS
    node_variables = (*server.VARIABLES, *server.OTHER_MEANS, *server.AS_A_SOURCE)
    further_values = server.FURTHER
    name_variable = "hostname"

    def further_sql(self, values: Mapping[str, str]) -> str | None:
        return dialect_of(values).status_sql

    def with_answer(self, values: Mapping[str, str], answer: Table | None) -> Mapping[str, str]:
        """The values, with those of the replication channel that is worst off."""
        if answer is None:
            return {**server.counted(values), "replica_unread": "ON"}
        channels = [Channel.of(row).values for row in answer.records()]

        def trouble(channel: Mapping[str, str]) -> tuple[bool, int]:
            return {channel["replica_io"], channel["replica_sql"]} != {"Yes"}, number(channel.get("replica_lag"))

        return {**server.counted(values), **max(channels, key=trouble, default={})}

    def node(self, frame: NodeFrame) -> NodeState:
        return server.ServerNode(frame)

    def as_checked(self, state: NodeState, definition: Definition) -> NodeState:
        return replace(state, check_type=definition.check_type) if isinstance(state, server.ServerNode) else state

    def read_cluster(self, proxy: Proxy, definition: Definition, nodes: Mapping[Address, NodeState]) -> Cluster:
        rows = (
            row for layer in (Layer.RUNTIME, Layer.MEMORY) for row in proxy.servers_in(definition.hostgroups, layer)
        )
        checked = {row.address: self.as_checked(nodes[row.address], definition) for row in rows if row.address in nodes}
        found = [members.with_replication(member) for member in members.read_members(proxy, definition, checked)]
        found = [
            replace(
                each,
                why_unfit=each.why_unfit or _why_writes_fail(each, definition),
                source=source_of(each.state, checked) if each.state else None,
            )
            for each in found
        ]
        writers = [member.address for member in found if member.role is Role.WRITER]
        if writers:
            by_address = {member.address: member for member in found}
            found = [replace(each, why_unfit=each.why_unfit or _why_cut_off(each, by_address)) for each in found]
        paused = [] if writers else _paused(definition, found)

        def placement(member: Member) -> str:
            return _in_pause(member) if member.address in paused else _placement(member, writers, definition.check_type)

        found = [replace(each, drained=False) if each.address in paused else each for each in found]
        return replace(members.explained(proxy, definition, found, placement), paused=bool(paused))

    def managers(self, proxy: Proxy, definition: Definition) -> list[str]:
        return jobs.unplaced_managers(proxy, definition)


def _why_writes_fail(member: Member, definition: Definition) -> str | None:
    """Why a writer refuses writes although it passes ProxySQL's check."""
    state = member.state
    if member.role is not Role.WRITER or not isinstance(state, server.ServerNode):
        return None
    if state.write_barrier and state.facts and not state.facts.read_only:
        return f"It has {state.write_barrier} on, so writes fail, but check_type is {definition.check_type}"
    return None


def _why_cut_off(member: Member, by_address: Mapping[Address, Member]) -> str | None:
    """Why a reader does not get the writer's changes. Its sources are followed for as long as they are members."""
    if member.role is not Role.READER or member.drained:
        return None
    origin = member
    for _ in by_address:
        if not isinstance(origin.state, server.ServerNode):
            break
        if origin.state.stands_alone and origin.facts and origin.facts.read_only:
            source = "nobody" if origin is member else f"{origin.called}, which is not the writer"
            return f"It replicates from {source}, so it serves old data"
        if origin.role is Role.WRITER or origin.source is None:
            break
        origin = by_address[origin.source]
    return None


def _paused(definition: Definition, found: Sequence[Member]) -> list[Address]:
    """The servers that a handover has closed: the primary and one more, neither of them by a drain."""
    soft = (member for member in found if member.role is not Role.MISSING and all(row.soft for row in member.rows))
    closed = [member for member in soft if any(weight_before_drain(row) is None for row in member.rows)]
    has_primary = any(row.hostgroup == definition.writer for member in closed for row in member.rows)
    return [member.address for member in closed] if has_primary and len(closed) > 1 else []


def _in_pause(member: Member) -> str:
    state = member.state.facts if member.state else None
    return "Paused for a switch." + (f" It is {'read-only' if state.read_only else 'writable'}." if state else "")


def _placement(member: Member, writers: Sequence[Address], checked: str) -> str:
    facts = member.facts
    if not member.role.present:
        return members.why_shunned(member)
    if facts is None:
        return "It stays in this hostgroup until a check gives another result."
    if member.role is Role.WRITER:
        if facts.read_only:
            return f"{checked} is on, so it leaves the writer hostgroup at the next check."
        others = [node for node in writers if node != member.address]
        return f"{checked} is off, as it is on {listing(others)}." if others else f"{checked} is off."
    if not facts.read_only and member.drained:
        return f"{checked} is off, but it is drained, and takes no writes until it is undrained."
    if not facts.read_only and member.failed_check:
        return f"{checked} is off, but it cannot become a writer until ProxySQL's check of it passes."
    if not facts.read_only:
        return f"{checked} is off, so it becomes a writer at the next check."
    return f"{checked} is on." if member.lag is None else f"{checked} is on. It is {member.lag} s behind."
