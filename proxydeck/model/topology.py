"""A topology is one way of placing servers in hostgroups. This is how one is read.

The topologies themselves, and what the verbs do in each, are in `proxydeck/topology/`. One proxy can have several.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from proxydeck.model.address import Address
from proxydeck.model.cluster import Cluster
from proxydeck.model.config import Definition, Kind, Server
from proxydeck.model.frame import NodeFrame, Table
from proxydeck.model.monitor import Monitor
from proxydeck.model.node import NodeState
from proxydeck.model.proxy import Proxy


class NodeSetting(NamedTuple):
    """A value for a global variable of a node."""

    variable: str
    value: str


class NodeControls(NamedTuple):
    """The settings with which a node is taken out of service on the node itself, and put back."""

    reject: NodeSetting
    # This also drops the connections that the node has, those of ProxySQL's monitor included.
    reject_and_kill: NodeSetting
    accept: NodeSetting
    enter_maintenance: NodeSetting
    leave_maintenance: NodeSetting
    # The variables that `set --node` turns on and off. Those in `switches_that_empty` take the node out of every
    # hostgroup.
    switches: tuple[str, ...]
    switches_that_empty: tuple[str, ...]


class PeerList(NamedTuple):
    """A statement whose last column lists the other members of a node's cluster."""

    sql: str
    # False if the ports in it are for replication, not for clients.
    has_client_ports: bool


class Members(NamedTuple):
    """How to find the members of a cluster from one of them, and how to judge and restore its quorum."""

    # The ways to list the members, the most reliable first.
    peer_lists: Sequence[PeerList]
    # Gives the addresses in the answer to a `PeerList`, with a port to use where the answer has no client port.
    peer_addresses: Callable[[str, int, bool], list[Address]]
    # A statement whose last column tells one member from another, whatever address it is reached at.
    identity_sql: str
    # The statement that makes a node without quorum go on alone, and the setting that takes its place on a node which
    # has that variable.
    bootstrap_sql: str
    bootstrap_setting: NodeSetting
    # The members with which a node has been configured, whether or not it reaches them.
    configured_peers: PeerList
    # A statement whose last column has the number of votes that a node has in the quorum, and the function that finds
    # the number in it. The column may also hold passwords, so it is never kept.
    votes_sql: str
    votes_in: Callable[[str], int]


class Topology(ABC):
    # Its name in messages, and the title of the column that has each node's state.
    name: str
    state_title = "STATE"
    monitor: Monitor
    # What its nodes have beyond a role: "next" in line for the writer, a "queue" to apply, and "flow" control.
    shows: tuple[str, ...] = ()
    # None if nothing that places the servers would notice a setting on a node.
    controls: NodeControls | None = None
    members: Members | None = None
    # The only values that are read from a node. Others may hold passwords.
    node_status: tuple[str, ...]
    node_variables: tuple[str, ...]
    # The names of the values that `with_answer` adds.
    further_values: tuple[str, ...] = ()
    # The names of two status counters: the last transaction that a node has applied, and the number of transactions
    # that began on it and committed. None where the nodes have no such counter.
    position_counter: str | None = None
    commit_counter: str | None = None
    # The variable that has a node's name.
    name_variable: str
    # Statements that keep a session's SELECTs from waiting for replication, which may be what is stuck.
    read_without_waiting: tuple[str, ...] = ()
    # Whether no node commits while one of them runs a schema change.
    schema_change_stops_commits = False
    # What to run on the hosts when every node is down.
    cold_start_advice = ""

    @property
    def kind(self) -> Kind:
        return self.monitor.kind

    @property
    def value_names(self) -> tuple[str, ...]:
        return (*self.node_status, *self.node_variables, *self.further_values)

    def describe(self, definition: Definition) -> str:
        """The definition's hostgroups and limits in one line."""
        if not definition.has_writer:
            return self.name
        names = {"write": definition.writer, "read": definition.reader, "backup": definition.backup}
        if definition.offline is not None:
            names |= {"offline": definition.offline, "max_writers": definition.max_writers}
        words = [f"{name} {value}" for name, value in names.items() if value is not None]
        if definition.kind is not Kind.GALERA:
            words.append(f"placed by {definition.script.name}" if definition.script else self.name)
        return "  ".join(words)

    def further_sql(self, values: Mapping[str, str]) -> str | None:
        """One more statement for a node that has given these status values and variables."""
        return None

    def with_answer(self, values: Mapping[str, str], answer: Table | None) -> Mapping[str, str]:
        """The values to keep, given the answer to `further_sql`. That is None if the node refused the statement."""
        return values

    @abstractmethod
    def node(self, frame: NodeFrame) -> NodeState:
        """Interpret a node's own values, which also shows whether it can be the writer."""

    def as_checked(self, state: NodeState, definition: Definition) -> NodeState:
        """The node with the facts that this definition's checks would find."""
        return state

    @abstractmethod
    def read_cluster(self, proxy: Proxy, definition: Definition, nodes: Mapping[Address, NodeState]) -> Cluster:
        """Each node's role on that proxy, with the reason."""

    def answers_late(self, variable: str) -> bool:
        """Whether a node takes a new value at once, and then waits a while before it answers."""
        return self.controls is not None and variable == self.controls.enter_maintenance.variable

    def cuts_connections(self, variable: str, value: str) -> bool:
        return self.controls is not None and (variable, value) == self.controls.reject_and_kill

    def after_script(self, definition: Definition, rows: Iterable[Server], synced: Collection[Address]) -> list[Server]:
        """The rows in memory after the next run of the cluster's script, as far as that can be foreseen."""
        return list(rows)

    def before_script(
        self, definition: Definition, rows: Iterable[Server], writers: Collection[Address]
    ) -> list[Server]:
        """The rows in a form that is safe to load while `writers` write, and from which the script goes on."""
        return list(rows)

    def managers(self, proxy: Proxy, definition: Definition) -> list[str]:
        """The scheduler scripts that may place this cluster's nodes too, and so may undo a change."""
        return []
