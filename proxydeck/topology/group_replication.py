"""MySQL Group Replication, whose members choose the primary, and which ProxySQL's own monitor places."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from types import MappingProxyType

from proxydeck.errors import InputError, LinkError, Refused
from proxydeck.frozen import frozen
from proxydeck.model.address import Address
from proxydeck.model.cluster import Cluster, Member, Role
from proxydeck.model.config import OFFLINE_SOFT, ONLINE, SHUNNED, Definition, Kind, Server, by_rank
from proxydeck.model.edits import Change, Guard, NodeEdit, Statement, node_edit
from proxydeck.model.frame import NodeFrame, Record, Table
from proxydeck.model.monitor import Check, Checks, Health, Log, Tables, Verdict
from proxydeck.model.node import GROUP_PRIMARY, Detail, NodeState
from proxydeck.model.proxy import Proxy
from proxydeck.model.quoting import text_on_node
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.secrets import HIDDEN
from proxydeck.model.text import number
from proxydeck.model.topology import Topology
from proxydeck.topology import members, server
from proxydeck.topology.group_blueprint import GroupBlueprint
from proxydeck.topology.monitors import LOG_KEY, ClusterMonitor, logged_check, read_log
from proxydeck.topology.move import FollowedMove
from proxydeck.topology.operations import ClusterOperations
from proxydeck.topology.ranking import Nodes, keep_writers
from proxydeck.topology.server import GROUP

CHECKS = "mysql_server_group_replication_log"
_FURTHER = (server.TRANSACTIONS, GROUP_PRIMARY, "member_state", "group_size", "group_reachable", "applier_queue")
MEMBERS_SQL = """
    SELECT MEMBER_ID, MEMBER_STATE, MEMBER_ROLE, COUNT_TRANSACTIONS_REMOTE_IN_APPLIER_QUEUE
    FROM performance_schema.replication_group_members
    LEFT JOIN performance_schema.replication_group_member_stats USING (MEMBER_ID)"""
_ON_BOOT = "group_replication_start_on_boot"
# The states in which a member counts towards the majority.
_REACHABLE = (ONLINE, "RECOVERING")


@frozen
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
        has_quorum = state in _REACHABLE and 2 * self.count("group_reachable") > self.cluster_size
        return GroupFacts(
            has_quorum and state == ONLINE, self.flag("read_only"), self.count("applier_queue"), state, has_quorum
        )

    @property
    def uuid(self) -> str | None:
        return self.values.get(GROUP) or None

    @property
    def cluster_size(self) -> int:
        return self.count("group_size")

    @property
    def votes(self) -> int | None:
        return 1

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


class GroupMonitor(ClusterMonitor):
    kind = Kind.GROUP_REPLICATION
    definitions_table = "mysql_group_replication_hostgroups"
    logs = (Log(CHECKS, CHECKS, (*LOG_KEY, "viable_candidate", "read_only", "error")),)
    interval_variable = "mysql-monitor_groupreplication_healthcheck_interval"
    fact_names = ("viable", "read_only", "queue")
    fact_columns = MappingProxyType({"VIABLE": "viable", "READ_ONLY": "read_only"})
    # OFFLINE_SOFT would stay for good. A member that is SHUNNED is set ONLINE by the first check that finds no lag.
    pause_status = SHUNNED

    def find_checks(self, tables: Tables) -> Checks:
        return tables(CHECKS).parse(_read_checks)

    def settle(
        self,
        definition: Definition,
        servers: Iterable[Server],
        health: Mapping[Address, Verdict],
        *,
        first_run: bool = False,
    ) -> tuple[Server, ...]:
        nodes = definition.rows(servers)
        if not definition.active:
            return tuple(row for rows in nodes.values() for row in rows)
        rows = [row for node, own in nodes.items() for row in _placed(definition, own, health.get(node))]
        return tuple(_within_max_writers(definition, rows))

    def discovers(self, node: Address) -> bool:
        return True


def _moved(row: Server, hostgroup: int | None) -> Server:
    """OFFLINE_SOFT moves with the member. Any other status becomes ONLINE."""
    return row if row.hostgroup == hostgroup else row.at(hostgroup, OFFLINE_SOFT if row.soft else ONLINE)


def _placed(definition: Definition, rows: Sequence[Server], verdict: Verdict | None) -> Sequence[Server]:
    if verdict is None:
        return rows
    own: dict[int | None, Server] = {row.hostgroup: row for row in rows}

    def row_in(hostgroup: int | None) -> Server:
        return _moved(own.get(hostgroup, rows[0]), hostgroup)

    if verdict.health is Health.OFFLINE:
        return [row_in(definition.offline)]
    if verdict.health is Health.READ_ONLY:
        return [row_in(definition.reader)]
    is_backup = definition.backup in own and definition.writer not in own
    candidate = row_in(definition.backup if is_backup else definition.writer)
    return [candidate, row_in(definition.reader)] if definition.reader_mode else [candidate]


def _within_max_writers(definition: Definition, rows: list[Server]) -> list[Server]:
    """A writer stays while there is room for it. Free places go to the backups with the highest weights."""
    open_rows = by_rank(row for row in rows if not row.soft)
    writers = [row for row in open_rows if row.hostgroup == definition.writer]
    backups = [row for row in open_rows if row.hostgroup == definition.backup]
    moves = {row: _moved(row, definition.backup) for row in writers[definition.max_writers :]}
    moves |= {row: _moved(row, definition.writer) for row in backups[: max(0, definition.max_writers - len(writers))]}
    rows = [moves.get(row, row) for row in rows]
    spare = [row for row in rows if row.hostgroup == definition.backup]
    if definition.reader_mode == 2 and any(row.online for row in spare):
        # Only the backups read then.
        others = [row for row in rows if row.hostgroup != definition.reader]
        return [*others, *(_moved(row, definition.reader) for row in spare)]
    return rows


def _read_checks(table: Table) -> Checks:
    return read_log(table, _read_check)


def _read_check(row: Record) -> Check:
    viable, read_only = row.get("viable_candidate") == "YES", row.get("read_only") == "YES"
    return logged_check(row, GroupFacts(viable, read_only, number(row.get("transactions_behind"))))


class GroupReplication(Topology):
    name = "Group Replication"
    state_title = "MEMBER"
    shows = ("queue",)
    monitor = GroupMonitor()
    node_status = server.STATUS
    node_variables = (*server.VARIABLES, GROUP, "group_replication_single_primary_mode", _ON_BOOT, "server_uuid")
    further_values = _FURTHER
    name_variable = "hostname"
    cold_start_advice = (
        "If the servers have stopped, start them, and compare gtid_executed on all of them. On the one that has every "
        "transaction, start Group Replication with group_replication_bootstrap_group=ON. Then start it on the others."
    )

    def further_sql(self, values: Mapping[str, str]) -> str | None:
        return MEMBERS_SQL if values.get(GROUP) else None

    def with_answer(self, values: Mapping[str, str], answer: Table | None) -> Mapping[str, str]:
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
            "group_reachable": str(sum(row[1] in _REACHABLE for row in answer.rows)),
        }

    def node(self, frame: NodeFrame) -> NodeState:
        return GroupNode(frame)

    def read_cluster(self, proxy: Proxy, definition: Definition, nodes: Mapping[Address, NodeState]) -> Cluster:
        found = members.read_members(proxy, definition, nodes)
        lags = members.transactions_behind(found)
        found = [replace(each, lag=lags[each.address]) if each.address in lags else each for each in found]
        configured = {row.address for row in proxy.servers_in(definition.hostgroups, Layer.MEMORY)}
        # Only an action writes SHUNNED to memory.
        staged = {row.key for row in proxy.servers_in([definition.writer], Layer.MEMORY) if row.status == SHUNNED}
        paused = {row.address for row in proxy.servers_in([definition.writer]) if row.key in staged and not row.online}

        def placement(member: Member) -> str:
            why = "Paused for a switch." if member.address in paused else _placement(member, definition)
            return why if member.address in configured else f"{why} ProxySQL has discovered it by itself."

        cluster = members.explained(proxy, definition, found, placement)
        return replace(cluster, paused=bool(paused) and not cluster.writers)


def _placement(member: Member, definition: Definition) -> str:
    facts, verdict = member.facts, member.verdict
    if not definition.active:
        return "The definition is inactive, so the node stays where it was loaded, healthy or not."
    if member.role is Role.FAILING:
        is_behind = facts is not None and facts.queue > definition.max_behind
        limit = f"max_transactions_behind ({definition.max_behind})"
        return f"Shunned: its queue is longer than {limit}." if is_behind else members.why_shunned(member)
    if member.role is Role.OFFLINE:
        if verdict and verdict.health is not Health.OFFLINE:
            return "Passed its last check, and returns at the next one."
        return f"Offline: {verdict.reason if verdict else 'no check says why'}."
    if member.role is Role.STANDBY:
        return f"Writable, and kept as a backup because max_writers is {definition.max_writers}."
    if facts and not facts.in_sync:
        return f"It is {facts.membership}, and goes offline at the next check."
    if member.role is Role.WRITER:
        return "It has become read-only, and moves at the next check." if facts and facts.read_only else "A primary."
    return "A primary, which moves at the next check." if facts and not facts.read_only else "A read-only secondary."


class GroupMove(FollowedMove):
    @classmethod
    def relies_on_checks(cls, *, is_moved: bool) -> bool:
        return is_moved


class GroupOperations(ClusterOperations):
    move = GroupMove
    blueprint = GroupBlueprint()
    verbs = (*ClusterOperations.verbs, "promote", "restart")
    software = "Group Replication"
    rejoined = ONLINE
    kept_across_restart = ("member_state",)

    def rejoining(self, member: Member, before: Mapping[str, str], login: Sequence[str]) -> list[Statement]:
        """A member that was started by hand is started in that way again. It keeps no login that was given then."""
        state = member.state
        is_left_out = state and state.has("member_state", "OFFLINE") and state.has(_ON_BOOT, "OFF")
        if not (is_left_out and before.get("member_state") == ONLINE):
            return []

        def start(*words: str) -> str:
            given = (f" {name}={text_on_node(word)}" for name, word in zip(("USER", "PASSWORD"), words, strict=False))
            return f"START GROUP_REPLICATION{','.join(given)}"

        return [Statement(member.address, start(*login), start(*[HIDDEN] * len(login)))]

    def promote(self, member: Member, *, even_if_drained: bool) -> Change:
        target, state = member.address, member.state
        if state is None:
            raise InputError(f"This calls group_replication_set_as_primary on {target}. Give a login with --node-user.")
        if state.error:
            raise LinkError(state.error)
        if GROUP_PRIMARY not in state.values:
            raise Refused(
                f"{target} is not in a single-primary group that has a primary: it is {member.state_word}. "
                "In a multi-primary group, `proxydeck drain` moves the writer."
            )
        edits = self._making_primary(member)
        drained = Guard("target-drained", f"{target} is drained, so it would get no writes. Undrain it first.")
        guards = [drained] if edits and member.drained else []
        return Change(node_edits=edits, guards=guards, already=f"{target} is already the primary.")

    def drain(self, node: Address, hostgroup: int | None) -> Change:
        change, heir = super().drain(node, hostgroup), _heir(self.cluster)
        hands_over = node in self.cluster.writers and self.definition.writer in change.hostgroups
        return replace(change, node_edits=self._making_primary(heir)) if heir and hands_over else change

    def _making_primary(self, member: Member) -> list[NodeEdit]:
        uuid = member.state.values.get("server_uuid", "") if member.state else ""
        return node_edit(self.snapshot, member.address, GROUP_PRIMARY, uuid.upper())

    def _with_writers_kept(self, own: Cluster, nodes: Nodes, returning: Address) -> Nodes:
        """Weights choose among the primaries of a multi-primary group."""
        is_writable = (verdict := self.cluster.health.get(returning)) and verdict.health is Health.WRITABLE
        return keep_writers(own, nodes, returning=returning) if is_writable else nodes


def _heir(cluster: Cluster) -> Member | None:
    """The secondary that should take over in a single-primary group. None in any other group."""
    ready = [m for m in cluster.serving if m.role is Role.READER and m.state and GROUP_PRIMARY in m.state.values]
    return max((member for member in ready if member.synced), key=lambda member: member.rows[0].rank, default=None)
