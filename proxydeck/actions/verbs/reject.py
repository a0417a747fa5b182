from dataclasses import dataclass

from proxydeck.actions.change import Change, plan_change
from proxydeck.actions.edits import node_edit
from proxydeck.actions.plan import Context, NodeIntent, Plan


@dataclass(frozen=True)
class Reject(NodeIntent):
    """Set wsrep_reject_queries on a node, after moving its traffic away unless `now`."""

    # ALL_KILL, which also drops the node's connections, rather than ALL.
    kill: bool = False
    now: bool = False

    def plan(self, context: Context) -> Plan:
        cluster, member = context.snapshot.find(self.node, context.options.cluster)
        node = member.address
        node_edits = node_edit(context.snapshot, node, "wsrep_reject_queries", "ALL_KILL" if self.kill else "ALL")
        notes = []
        if node_edits and self.now and member.role.present:
            interval = context.snapshot.proxy.check_interval
            notes.append(f"Every query sent to {node} FAILS until ProxySQL's next check, up to {interval:g} s away.")
        if node_edits and self.kill:
            notes.append(f"ALL_KILL drops every connection to {node}, those that bypass ProxySQL too.")
        change = Change(
            f"reject {node}{' --kill' * self.kill}{' --now' * self.now}",
            cluster.definition.writer,
            node,
            node_edits=node_edits,
            empties=not self.now,
            at_once=self.now,
            notes=notes,
            already=f"{node} already rejects queries.",
        )
        return plan_change(context, change)
