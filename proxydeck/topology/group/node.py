"""What a member of a replication group says of itself."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from proxydeck.model.frame import Table
from proxydeck.model.health import Health, Verdict
from proxydeck.model.node import GROUP_PRIMARY, Detail, NodeState
from proxydeck.topology import server

GROUP = "group_replication_group_name"
VARIABLES = (*server.VARIABLES, GROUP, "group_replication_single_primary_mode", "server_uuid")
FURTHER = (server.TRANSACTIONS, GROUP_PRIMARY, "member_state", "group_size", "group_reachable", "applier_queue")
MEMBERS_SQL = """
    SELECT MEMBER_ID, MEMBER_STATE, MEMBER_ROLE, COUNT_TRANSACTIONS_REMOTE_IN_APPLIER_QUEUE
    FROM performance_schema.replication_group_members
    LEFT JOIN performance_schema.replication_group_member_stats USING (MEMBER_ID)"""
ONLINE, RECOVERING = "ONLINE", "RECOVERING"


@dataclass(frozen=True)
class GroupFacts:
    """What a check reads from a member. `model.health.Facts` says what the properties mean."""

    # Whether it is ONLINE in a part of the group that has the majority.
    viable: bool = True
    read_only: bool = False
    queue: int = 0
    # Only the member itself tells these two. ProxySQL's log has neither.
    state: str = ""
    has_quorum: bool = True

    rejects = maintenance = False
    may_be_read_only = True

    @property
    def in_sync(self) -> bool:
        return self.viable

    @property
    def takes_writes(self) -> bool:
        return self.viable and not self.read_only

    @property
    def membership(self) -> str:
        if self.viable:
            return ONLINE
        return "no majority" if self.state == ONLINE else self.state or "not viable"

    @property
    def summary(self) -> str:
        return self.membership

    @property
    def values(self) -> Mapping[str, object]:
        return {"viable": self.viable, "read_only": self.read_only, "queue": self.queue}

    @property
    def in_words(self) -> Mapping[str, str]:
        return {**{name: "yes" if value else "no" for name, value in self.values.items()}, "queue": str(self.queue)}

    def verdict(self, max_behind: int) -> Verdict:
        if not self.viable:
            return Verdict(Health.OFFLINE, "not ONLINE in a group with a majority")
        return Verdict(Health.READ_ONLY, "read_only is on") if self.read_only else Verdict(Health.WRITABLE, "writable")

    def why_not_writer(self, *, ignore_read_only: bool = False) -> str | None:
        if self.viable:
            return "read_only is on" if self.read_only and not ignore_read_only else None
        return f"it is {self.membership}" if self.state and self.state != ONLINE else self.verdict(0).reason


class GroupNode(server.AnyServer):
    not_a_member = "no group"

    @cached_property
    def facts(self) -> GroupFacts | None:
        if (state := self.values.get("member_state")) is None:
            return None
        has_quorum = state in (ONLINE, RECOVERING) and 2 * self.count("group_reachable") > self.cluster_size
        return GroupFacts(
            has_quorum and state == ONLINE, self.flag("read_only"), self.count("applier_queue"), state, has_quorum
        )

    @property
    def uuid(self) -> str | None:
        return self.values.get(GROUP) or None

    @property
    def cluster_size(self) -> int:
        return self.count("group_size")

    def with_values(self, values: Mapping[str, str]) -> NodeState:
        if GROUP_PRIMARY in values:
            is_primary = values[GROUP_PRIMARY].lower() == self.values.get("server_uuid")
            values = {**values, "read_only": "OFF" if is_primary else "ON"}
        return super().with_values(values)

    @property
    def details(self) -> Sequence[Detail]:
        state, reachable = self.values.get("member_state", "?"), self.count("group_reachable")
        is_primary = self.values.get(GROUP_PRIMARY, "").lower() == self.values.get("server_uuid")
        role = "multi-primary" if not self.flag("group_replication_single_primary_mode") else "SECONDARY"
        return [
            Detail("state", state, state != ONLINE),
            Detail("role", "PRIMARY" if is_primary else role),
            Detail("group", f"{reachable} of {self.cluster_size} reachable", reachable < self.cluster_size),
            Detail("read_only", self.values.get("read_only", "?")),
        ]


def with_members(values: Mapping[str, str], answer: Table | None) -> dict[str, str]:
    """The values, with what the answer to MEMBERS_SQL says of this member and of its group."""
    kept = server.counted(values)
    if answer is None:
        return kept
    own = next((row for row in answer.rows if row[0] == values.get("server_uuid")), None)
    primaries = [row[0] for row in answer.rows if row[2] == "PRIMARY"]
    if values.get("group_replication_single_primary_mode") == "ON" and len(primaries) == 1:
        kept[GROUP_PRIMARY] = primaries[0] or ""
    return {
        **kept,
        "member_state": (own and own[1]) or "OFFLINE",
        "applier_queue": (own and own[3]) or "0",
        "group_size": str(len(answer.rows)),
        "group_reachable": str(sum(row[1] in (ONLINE, RECOVERING) for row in answer.rows)),
    }
