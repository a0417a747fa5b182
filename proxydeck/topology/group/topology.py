"""The Group Replication implementation of `model/topology.py`."""

from collections.abc import Mapping
from dataclasses import replace

from proxydeck.model.address import Address
from proxydeck.model.cluster import Cluster, Member, Role
from proxydeck.model.config import SHUNNED, Definition
from proxydeck.model.frame import NodeFrame, Table
from proxydeck.model.health import Health
from proxydeck.model.node import NodeState
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.topology import Topology
from proxydeck.topology import members, server
from proxydeck.topology.group.monitor import GroupMonitor
from proxydeck.topology.group.node import FURTHER, GROUP, MEMBERS_SQL, VARIABLES, GroupNode, with_members


class GroupReplication(Topology):
    name = "Group Replication"
    state_title = "MEMBER"
    shows = ("queue",)
    monitor = GroupMonitor()
    node_status = server.STATUS
    node_variables = VARIABLES
    further_values = FURTHER
    name_variable = "hostname"
    cold_start_advice = (
        "If the servers have stopped, start them, and compare gtid_executed on all of them. On the one that has every "
        "transaction, start Group Replication with group_replication_bootstrap_group=ON. Then start it on the others."
    )

    def further_sql(self, values: Mapping[str, str]) -> str | None:
        return MEMBERS_SQL if values.get(GROUP) else None

    def with_answer(self, values: Mapping[str, str], answer: Table | None) -> Mapping[str, str]:
        return with_members(values, answer)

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
