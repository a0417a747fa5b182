"""How `setup` builds replication hostgroups, and finds a primary and its replicas from one of them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import ClassVar

from proxydeck.errors import InputError
from proxydeck.model.address import Address, parse_address
from proxydeck.model.config import Definition, Server, read_server
from proxydeck.model.frame import Record, Table
from proxydeck.model.node import NodeState
from proxydeck.model.proxy import Proxy
from proxydeck.model.text import listing
from proxydeck.model.versions import release
from proxydeck.topology.blueprint import Blueprint, Lead, MonitorNeeds
from proxydeck.topology.ranking import Nodes
from proxydeck.topology.replication.dialect import MariaDialect, dialect_of
from proxydeck.topology.replication.survey import registered
from proxydeck.topology.replication.topology import WRITER_READS
from proxydeck.topology.server import source_of

# A replica that is more seconds behind than this gets no reads.
_LAG_LIMIT = 10
_SENDING = "SELECT HOST FROM information_schema.PROCESSLIST WHERE COMMAND LIKE 'Binlog Dump%'"


class ReplicationBlueprint(Blueprint):
    columns: ClassVar[Mapping[str, str]] = {"writer": "writer_hostgroup", "reader": "reader_hostgroup"}
    is_ranked = False

    def complete(
        self, new: Definition, given: Mapping[str, int], members: Sequence[NodeState], proxy: Proxy
    ) -> Definition:
        by_engine = any(state.flag("innodb_read_only") for state in members)
        return new._replace(
            reader_mode=int(proxy.variables().get(WRITER_READS) != "false"),
            check_type="read_only|innodb_read_only" if by_engine else "read_only",
        )

    def record(self, definition: Definition) -> Record:
        return {**super().record(definition), "check_type": definition.check_type}

    def describe(self, new: Definition, members: Sequence[NodeState], proxy: Proxy) -> Iterator[str]:
        yield f"Replication hostgroups: write {new.writer}, read {new.reader}. ProxySQL goes by {new.check_type}."
        if all(_measures_lag(proxy, state) for state in members):
            yield f"A replica that is stopped, or more than {_LAG_LIMIT} s behind, gets no reads (max_replication_lag)."
        else:
            yield "NO LAG LIMIT is set: before 3.0, ProxySQL cannot measure the lag of MySQL 8.4 and later."

    def rows(
        self, definition: Definition, row: Server, state: NodeState, proxy: Proxy, present: Nodes, *, ranks_first: bool
    ) -> list[Server]:
        """Every row has the limit, because the monitor copies a replica's row when that becomes the primary."""
        if not present and _measures_lag(proxy, state):
            row = read_server({**row.record(), "max_replication_lag": str(_LAG_LIMIT)})
        writes = _is_writable(state)
        return [
            *[row.at(definition.writer)] * writes,
            *[row.at(definition.reader)] * (definition.reader_mode or not writes),
        ]

    def why_left_out(self, state: NodeState) -> str | None:
        if _is_writable(state):
            return None
        if state.count("replica_delay"):
            return "it is a delayed replica"
        if state.flag("replica_filtered"):
            return "it has replication filters"
        return None if state.has_working_source else "it is not replicating"

    def why_not(self, members: Sequence[NodeState]) -> str | None:
        writable = [state for state in members if _is_writable(state)]
        if unread := [state for state in members if "replica_unread" in state.values]:
            privilege = dialect_of(unread[0].values).status_privilege
            return f"The node login cannot see from where {unread[0].address} replicates. Grant it {privilege}."
        if len(writable) > 1:
            names = listing(state.address for state in writable)
            return f"{names} are all writable, so ProxySQL would send writes to each. Set read_only on the replicas."
        if not writable:
            return "None of the servers that were found is writable. Give the primary's address too."
        if writable[0].has_working_source:
            return (
                f"{writable[0].address} is writable, but replicates from {writable[0].source}. "
                "If it is a replica, set read_only on it, and give the primary's address too."
            )
        return None

    def monitor_needs(self, state: NodeState, proxy: Proxy) -> MonitorNeeds:
        dialect = dialect_of(state.values)
        return MonitorNeeds([dialect.status_sql] * _measures_lag(proxy, state), f"{dialect.status_privilege} ON *.*")

    def leads_sql(self, state: NodeState) -> Sequence[str]:
        return dialect_of(state.values).replicas_sql, _SENDING

    def leads(self, state: NodeState, answers: Sequence[Table]) -> list[Lead]:
        """Its source, and its replicas by the names that they report, and then by the addresses that they come from."""
        listed, senders = registered(answers[0]), [(row[0] or "").rpartition(":")[0] for row in answers[1].rows]
        leads = [Lead(Address(each.host, each.port) if each.host else None, each.server_id) for each in listed]
        leads += (Lead(Address(host, each.port), each.server_id) for each in listed for host in senders if host)
        leads += (Lead(Address(host, state.address.port)) for host in senders if host and not listed)
        with suppress(InputError):
            if state.source:
                leads.append(Lead(parse_address(state.source, 0), state.values.get("replica_source_id")))
        return [lead._replace(address=_seen_from(state, lead.address)) for lead in leads]

    def identity(self, state: NodeState) -> str:
        return state.values.get("server_id", "")

    def is_joined(self, state: NodeState, members: Mapping[Address, NodeState]) -> bool:
        everyone = {**members, state.address: state}
        is_source = any(source_of(member, everyone) == state.address for member in members.values())
        return is_source or source_of(state, everyone) is not None


def _seen_from(state: NodeState, address: Address | None) -> Address | None:
    """To a server, localhost is its own machine, and not the one that proxydeck runs on."""
    is_local = address and address.host in ("localhost", "127.0.0.1", "::1")
    return Address(state.address.host, address.port) if address and is_local else address


def _is_writable(state: NodeState) -> bool:
    return not (state.flag("read_only") or state.flag("innodb_read_only"))


def _measures_lag(proxy: Proxy, state: NodeState) -> bool:
    """ProxySQL 2 asks with SHOW SLAVE STATUS, which MySQL 8.4 does not have."""
    dialect = dialect_of(state.values)
    return isinstance(dialect, MariaDialect) or release(dialect.version) < (8, 4) or proxy.at_least(3, 0)
