"""What a database node says of itself."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import ClassVar, NamedTuple

from proxydeck.errors import LinkCause
from proxydeck.frozen import frozen
from proxydeck.model.address import Address
from proxydeck.model.frame import NodeFrame
from proxydeck.model.monitor import Facts
from proxydeck.model.text import number
from proxydeck.model.versions import as_announced

# This key is stored with a node's status and variables. It is the version in the handshake, by which drivers choose
# their SQL.
HANDSHAKE_VERSION = "handshake_version"
# This is stored there too, for a member of a single-primary group: the server_uuid of the primary. It is the same on
# all members, and is set by calling a function.
GROUP_PRIMARY = "group_primary"
# And this for an asynchronous replica: the address of its source. To set it to nothing is to make it a primary.
SOURCE = "replica_source"


class Detail(NamedTuple):
    """One of a node's values, for display."""

    label: str
    value: str
    is_bad: bool = False


@frozen
class NodeState(ABC):
    """A node's own values, as its topology understands them. Check `error` first: if it is set, there are no values."""

    # The state to show for a server that answers but is not a node of this topology.
    not_a_member: ClassVar[str]
    frame: NodeFrame

    @property
    def address(self) -> Address:
        return self.frame.address

    @property
    def error(self) -> str | None:
        return self.frame.error

    @property
    def is_unreachable(self) -> bool:
        """Whether nothing answered. A server that turns our login away is running."""
        return self.frame.cause in (LinkCause.UNREACHABLE, LinkCause.PORT_CLOSED)

    @property
    def values(self) -> Mapping[str, str]:
        return self.frame.values

    def count(self, name: str) -> int:
        return number(self.values.get(name))

    def flag(self, name: str) -> bool:
        return self.values.get(name, "OFF").upper() not in ("OFF", "0", "NONE", "DISABLED")

    @property
    def handshake_version(self) -> str:
        """The version in the node's handshake. Older recordings lack it, so there it is derived from `version`."""
        return self.values.get(HANDSHAKE_VERSION) or as_announced(self.values.get("version", ""))

    @property
    def is_full(self) -> bool:
        """Whether it has as many connections as it allows. An administrator can still make one more."""
        return 0 < self.count("max_connections") <= self.count("threads_connected")

    def why_not_writer(self) -> str | None:
        """Why it should not be made the writer, or None. A node that does not answer also gives None."""
        full = f"it has all {self.count('max_connections')} connections that it allows" if self.is_full else None
        return (self.facts.why_not_writer() if self.facts else None) or full

    def with_values(self, values: Mapping[str, str]) -> "NodeState":
        """The node as it will be once those variables are set."""
        return replace(self, frame=replace(self.frame, values={**self.values, **values}))

    def has(self, variable: str, value: str) -> bool:
        """Whether that setting is in force."""
        return self.values.get(variable, "").upper() == value.upper()

    @property
    def is_member(self) -> bool:
        """Whether it answers, and is a node of this topology at all."""
        return self.facts is not None

    @property
    @abstractmethod
    def facts(self) -> Facts | None:
        """What ProxySQL's next check will find."""

    @property
    @abstractmethod
    def name(self) -> str | None:
        """The name that it has in its cluster."""

    @property
    @abstractmethod
    def uuid(self) -> str | None:
        """The id of its cluster, which all members share."""

    @property
    def identity(self) -> Hashable:
        """Values that together tell it from the other members."""
        return self.name, self.values.get("port")

    @property
    def cluster_size(self) -> int:
        """The number of members that it sees."""
        return 0

    @property
    def cluster_votes(self) -> int:
        """The votes in the quorum of all the members that it sees, arbitrators included."""
        return self.cluster_size

    @property
    def votes(self) -> int | None:
        """Its own votes in the quorum. None if there is no quorum, or if only `Members.votes_sql` tells."""
        return None

    @property
    def transfer(self) -> str | None:
        """Its part in a state transfer or a backup, in words that follow its name. None if it shows none."""
        return None

    @property
    def source(self) -> str:
        """The address from which it replicates asynchronously, as it has been told it. Empty if there is none."""
        return ""

    @property
    def has_working_source(self) -> bool:
        return bool(self.source) and self.has(SOURCE, self.source)

    @property
    def shares_schema_changes(self) -> bool:
        """Whether all members run a schema change at once, so that none can end it."""
        return False

    @property
    def admitting_variable(self) -> str | None:
        """While it turns clients away, the session variable with which it still takes KILL. Otherwise None."""
        return None

    @property
    @abstractmethod
    def position(self) -> int:
        """The number of the last transaction that it has applied."""

    @property
    def has_position(self) -> bool:
        return self.is_member

    @property
    def has_flow_counters(self) -> bool:
        """Whether it has the four counters below. Where it has not, they are 0."""
        return False

    @property
    def send_queue(self) -> int:
        """The number of its own transactions that wait to be sent to the others."""
        return 0

    @property
    def paused_ns(self) -> int:
        """The total time for which flow control has paused replication, in nanoseconds."""
        return 0

    @property
    def pauses_asked(self) -> int:
        """The total number of times that it has asked the others to pause replication."""
        return 0

    @property
    def conflicts(self) -> int:
        """The total number of its transactions that failed certification."""
        return 0

    @property
    @abstractmethod
    def details(self) -> Sequence[Detail]:
        """Its state and the variables that can take it out of service, for display."""
