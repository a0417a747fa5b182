"""What a rolling restart must know of a replica: whether it can be spared, and how it goes back to its work."""

from collections.abc import Iterator, Mapping

from proxydeck.model.cluster import Cluster, Member
from proxydeck.model.edits import Guard, NodeEdit, Statement
from proxydeck.topology.replication.dialect import dialect_of
from proxydeck.topology.server import SEMI_SYNC_COUNT, SEMI_SYNC_REPLICA, SEMI_SYNC_SOURCE, ServerNode

# A handover sets these for the running server only. After a restart they are as its option file has them.
_SETTINGS = ("read_only", "super_read_only", *SEMI_SYNC_SOURCE, *SEMI_SYNC_REPLICA)
KEPT = (*_SETTINGS, "replica_sql")
# A replica that is no more seconds behind than this has caught up.
_CAUGHT_UP = 1


def last_acknowledger(cluster: Cluster, member: Member) -> Iterator[Guard]:
    """Refuse to stop a replica without which the primary's commits would wait for their semi-synchronous timeout."""
    states = [each.state for each in cluster.members if each.state]
    primary = next((state for state in states if state.address in cluster.writers), None)
    if primary is None or not any(map(primary.flag, SEMI_SYNC_SOURCE)):
        return
    running = (state for state in states if state.has_working_source)
    acknowledging = [state.address for state in running if any(map(state.flag, SEMI_SYNC_REPLICA))]
    # A primary that is drained takes the place of one of them before it is restarted.
    counts = member.address in acknowledging or (member.address == primary.address and acknowledging)
    if counts and len(acknowledging) <= max(1, *map(primary.count, SEMI_SYNC_COUNT)):
        yield Guard(
            "semi-sync",
            f"Without {member.called}, too few semi-synchronous replicas are left, and commits would wait for their "
            "timeout. Turn semi-sync on for another replica, or off on the primary.",
        )


def as_before(state: ServerNode, before: Mapping[str, str], *, may_write: bool) -> list[Statement]:
    """The statements that give a restarted server the settings and the running replication that it had."""
    node, dialect = state.address, dialect_of(state.values)
    wanted = {name: before[name] for name in _SETTINGS if name in before and name in state.values}
    wanted |= {} if may_write else {"read_only": "ON"}
    edits = [NodeEdit(node, name, state.values[name], new) for name, new in wanted.items() if not state.has(name, new)]
    threads = {state.values.get("replica_io"), state.values.get("replica_sql")}
    # A replica looks at its semi-synchronous setting only when it connects.
    reconnects = any(edit.variable in SEMI_SYNC_REPLICA for edit in edits)
    is_due = before.get("replica_sql") == "Yes" and bool(state.source) and (reconnects or "No" in threads)
    starting = [Statement.plain(node, sql) for sql in dialect.restart_all if is_due]
    return [*(edit.statement() for edit in edits), *starting]


def why_behind(member: Member) -> str | None:
    state = member.state
    if state is None or not state.source or not state.flag("read_only"):
        return None
    if member.lag is None:
        return "it does not know yet how far behind it is"
    return f"it is {member.lag} s behind" if member.lag > state.count("replica_delay") + _CAUGHT_UP else None
