"""A topology is one way of placing servers in hostgroups. This is all that the rest of the program may ask of one.

The topologies themselves are in `proxydeck/topology/`. A snapshot carries the one through which it was read.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from proxydeck.model.address import Address
from proxydeck.model.cluster import Cluster
from proxydeck.model.config import Definition, Server
from proxydeck.model.frame import NodeFrame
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


class Topology(ABC):
    # Its name in messages, and the word for a node with which nothing is wrong.
    name: str
    healthy_word: str
    monitor: Monitor
    # The commands that work on it, such as "promote".
    verbs: Collection[str]
    controls: NodeControls
    # The only values that are read from a node. Others may hold passwords.
    node_status: tuple[str, ...]
    node_variables: tuple[str, ...]
    # The names of two status counters: the last transaction that a node has applied, and the number of transactions
    # that began on it and committed.
    position_counter: str
    commit_counter: str
    # The variable that has a node's name.
    name_variable: str
    # Statements that keep a session's SELECTs from waiting for replication, which may be what is stuck.
    read_without_waiting: tuple[str, ...]
    # The ways to list a cluster's members, the most reliable first.
    peer_lists: Sequence[PeerList]
    # A statement whose last column tells one member from another, whatever address it is reached at.
    identity_sql: str
    # The statement that makes a node without quorum go on alone, and what to run on the hosts when every node is down.
    bootstrap_sql: str
    cold_start_advice: str

    @abstractmethod
    def node(self, frame: NodeFrame) -> NodeState:
        """Interpret a node's own values, which also shows whether it can be the writer."""

    @abstractmethod
    def read_cluster(self, proxy: Proxy, definition: Definition, nodes: Mapping[Address, NodeState]) -> Cluster:
        """Each node's role on that proxy, with the reason."""

    @abstractmethod
    def drained(self, row: Server) -> Server:
        """The row in a form that gets no traffic, and that the monitor leaves as it is."""

    @abstractmethod
    def managers(self, proxy: Proxy, definition: Definition) -> list[str]:
        """The scheduler scripts that place this cluster's nodes too, and so may undo a change."""

    @abstractmethod
    def peer_addresses(self, text: str, port: int, *, has_client_ports: bool) -> list[Address]:
        """The addresses in the answer to a `PeerList`. `port` is used where the answer has no client port."""

    @abstractmethod
    def kind_with(self, variable: str) -> str:
        """The kind of node that has a variable, for the message about a node that lacks it."""
