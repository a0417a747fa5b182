"""How `setup` builds a cluster of one topology: its definition, its servers' rows, and what its monitor needs."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar, NamedTuple

from proxydeck.model.address import Address
from proxydeck.model.config import Definition, Server
from proxydeck.model.frame import Record, Table
from proxydeck.model.node import NodeState
from proxydeck.model.proxy import Proxy
from proxydeck.topology.ranking import Nodes

NO_SPLIT = (
    "A read there may not see what the same client has just written, and no rule can tell which reads would mind. "
    "Drop --split. Then send chosen queries to the readers with `proxydeck rule reroute`."
)


class Lead(NamedTuple):
    """An address at which a server says that another may be found, with that one's id if it is known."""

    address: Address | None
    identity: str | None = None


class MonitorNeeds(NamedTuple):
    """The checks that the monitor's account must be allowed to run, and what to grant to it."""

    statements: Sequence[str] = ()
    privileges: str = "USAGE, REPLICATION CLIENT ON *.*"


class Blueprint(ABC):
    """What is here fits Galera and Group Replication, whose definitions have the same columns."""

    # The column of each field of a Definition that the topology has.
    columns: ClassVar[Mapping[str, str]] = {
        "writer": "writer_hostgroup",
        "backup": "backup_writer_hostgroup",
        "reader": "reader_hostgroup",
        "offline": "offline_hostgroup",
        "active": "active",
        "max_writers": "max_writers",
        "reader_mode": "writer_is_also_reader",
        "max_behind": "max_transactions_behind",
    }
    # Whether weights choose the writer, so that no two nodes may have the same.
    is_ranked: ClassVar[bool] = True
    can_split: ClassVar[bool] = False

    def name(self, state: NodeState) -> str:
        """The name that the cluster gives itself."""
        return ""

    def complete(
        self, new: Definition, given: Mapping[str, int], members: Sequence[NodeState], proxy: Proxy
    ) -> Definition:
        """A new definition, which has only its hostgroups and its name so far, with its limits."""
        writers = given.get("max_writers", 1)
        mode = given.get("reader_mode", self._reader_mode(len(members) - writers, members))
        return new._replace(max_writers=writers, reader_mode=mode, max_behind=given.get("max_behind", 100))

    def _reader_mode(self, spare: int, members: Sequence[NodeState]) -> int:
        """With fewer than two standbys, one failure would leave nothing to read from."""
        return 2 if spare >= 2 else 1

    def record(self, definition: Definition) -> Record:
        numbers = {column: str(int(getattr(definition, key))) for key, column in self.columns.items()}
        return {**numbers, "comment": definition.comment}

    def describe(self, new: Definition, members: Sequence[NodeState], proxy: Proxy) -> Iterator[str]:
        yield (
            f"Hostgroups: write {new.writer}, read {new.reader}, backup {new.backup}, offline {new.offline}. "
            f"max_writers {new.max_writers}, writer_is_also_reader {new.reader_mode}, "
            f"max_transactions_behind {new.max_behind}."
        )

    @abstractmethod
    def rows(
        self, definition: Definition, row: Server, state: NodeState, proxy: Proxy, present: Nodes, *, ranks_first: bool
    ) -> list[Server]:
        """A new node's rows, each a copy of `row`. `present` are the rows that the cluster had before this set-up."""

    def why_left_out(self, state: NodeState) -> str | None:
        """Why a member should get no traffic."""
        return None

    def why_not(self, members: Sequence[NodeState]) -> str | None:
        """Why those members cannot be set up as they are."""
        return None

    def monitor_needs(self, state: NodeState, proxy: Proxy) -> MonitorNeeds:
        return MonitorNeeds()

    # Finding the members, where the topology has no `Members` for that

    def leads_sql(self, state: NodeState) -> Sequence[str]:
        return ()

    def leads(self, state: NodeState, answers: Sequence[Table]) -> list[Lead]:
        """The servers that a member names. The answer to a statement that it has refused is empty."""
        return []

    def identity(self, state: NodeState) -> str:
        """What tells a member from the others, at whatever address."""
        return state.values.get("server_uuid", "")

    def is_joined(self, state: NodeState, members: Mapping[Address, NodeState]) -> bool:
        """Whether a server is in one cluster with those."""
        return any(state.uuid == member.uuid for member in members.values())
