"""What a plan says about software outside the proxy that may undo it."""

from collections.abc import Iterator

from proxydeck.actions.planning.plan import Plan
from proxydeck.model.edits import SERVERS_TABLE
from proxydeck.model.snapshot import Snapshot
from proxydeck.topology.percona_operator import is_operators


def notes(snapshot: Snapshot, plan: Plan) -> Iterator[str]:
    edited = {edit.table for edit in plan.rows}
    managed = [each for proxy in snapshot.answering for each in proxy.definitions() if is_operators(proxy, each)]
    if managed and SERVERS_TABLE in edited:
        yield (
            "Percona's Kubernetes operator seems to manage this proxy. It deletes all servers and adds them again when "
            "the pods change, so weights, drains and removals LAST ONLY UNTIL THEN."
        )
    if managed and "mysql_users" in edited:
        yield "Percona's Kubernetes operator seems to manage this proxy. It copies the nodes' users over the proxy's."
