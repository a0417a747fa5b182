"""The guard against a switch that would wait in vain for statements which hang on the old writer."""

from collections.abc import Collection, Iterator
from itertools import chain

from proxydeck.actions.planning.session_rows import Rows
from proxydeck.clients import locks
from proxydeck.model.address import Address
from proxydeck.model.client_counts import STALLED_WAIT
from proxydeck.model.edits import Guard
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import age, plural, some
from proxydeck.rules.rule_checks import only_reads

_NAME = "writer-stalled"
_END = "--kill-after 0 ends them and switches now. Each gets an error, though a COMMIT may take effect."
_UNSEEN = " That is no help against a table lock or a schema change, which only a node login shows."
_WAIT = (
    "`proxydeck status` names the cause. If it is one session's lock, `proxydeck kill ID --node NODE` ends only that. "
    "--override writer-stalled waits up to --timeout."
)


def objection(snapshot: Snapshot, awaited: Rows, *, ends_sessions: bool) -> Guard | None:
    """A switch that ends the sessions need not wait for them. It is refused only if the new writer would stall too."""
    stuck = [
        group
        for proxy in snapshot.answering
        for group in proxy.waiting_clients
        if (group.hostgroup, group.node) in awaited.get(proxy.address, ()) and group.hang
    ]
    nodes = list(dict.fromkeys(group.node for group in stuck if group.node))
    waited = max((group.seconds for group in stuck), default=0)
    if cause := next(chain(_stopping_all_nodes(snapshot, nodes, waited), _table_locks(snapshot, awaited, nodes)), None):
        return Guard(_NAME, f"Statements hang on the old writer. No switch can help, as {cause}.", (_WAIT,))
    if not stuck or ends_sessions:
        return None
    clients = sum(group.long_waiting for group in stuck)
    message = (
        f"Waiting cannot succeed: on {some(nodes)}, {plural(clients, 'statement')} that should end at once "
        f"{'has' if clients == 1 else 'have'} hung for up to {age(waited)}."
    )
    is_unseen = not snapshot.nodes and any(snapshot.topology_at(node).schema_change_stops_commits for node in nodes)
    return Guard(_NAME, message, (_END + _UNSEEN * is_unseen, _WAIT))


def _stopping_all_nodes(snapshot: Snapshot, nodes: Collection[Address], waited: float) -> Iterator[str]:
    for cluster in (each for each in snapshot.clusters if not each.by_address.keys().isdisjoint(nodes)):
        if slowest := cluster.with_long_queue:
            yield f"{slowest.called} has paused replication with {slowest.queue_in_sync} transactions in its queue"
        if any(m.state and locks.stopping_change(snapshot, m.state.frame, waited) for m in cluster.members):
            yield "a schema change stops the commits on every node"


def _table_locks(snapshot: Snapshot, awaited: Rows, hanging_on: Collection[Address]) -> Iterator[str]:
    """These are judged by the lock's own age, since clients that give up and come back never wait for long.

    The new writer's changes would wait for the same lock, and a cluster that commits in step then stops as a whole.
    Where the lock's holder is only a guess, its age proves nothing, and the wait itself must have lasted.
    """
    for address, node in snapshot.nodes.items():
        is_awaited = any(each == address for rows in awaited.values() for _, each in rows)
        if is_awaited and snapshot.topology_at(address).schema_change_stops_commits:
            rows = locks.lock_rows(snapshot, node.frame)
            old = {row.session.id: row for row in rows if row.holds == "table" and row.session.lasted >= STALLED_WAIT}
            writes = (row for row in rows if not only_reads(row.session.query))
            waits = ((row.session, old[row.blocked_by]) for row in writes if row.blocked_by in old)
            if any(waiter.seconds or address in hanging_on or not holder.is_guess for waiter, holder in waits):
                yield f"writes wait for a table lock on {address}, which would hold up replication there too"
