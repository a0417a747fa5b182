"""`reject`: having a node reject queries."""

from dataclasses import dataclass

from proxydeck.actions.intent import NodeIntent
from proxydeck.actions.planning.change import Change
from proxydeck.actions.planning.draft import Draft
from proxydeck.actions.planning.draining import Draining
from proxydeck.actions.planning.edits import node_edit
from proxydeck.actions.planning.plan import Context, Plan


@dataclass(frozen=True)
class Reject(NodeIntent):
    """Have a node reject queries, after moving its traffic away unless `now`."""

    verb = "reject"
    # Also drop the connections that the node has.
    kill: bool = False
    now: bool = False

    def plan(self, context: Context) -> Plan:
        cluster, member = self.find(context)
        node = member.address
        controls, script = context.snapshot.topology_of(cluster).controls, cluster.definition.script
        assert controls
        setting = controls.reject_and_kill if self.kill else controls.reject
        node_edits = node_edit(context.snapshot, node, *setting)
        notes, draining = [], Draining(context.snapshot, node)
        if node_edits and script and not self.now:
            # ProxySQL's own script never looks at this variable, and Percona's cut the node's connections for it.
            draining.drain(cluster)
            notes.append(f"{node} is drained first. `proxydeck accept` takes both back.")
        elif node_edits and script and member.role.present:
            notes.append(f"Every query sent to {node} FAILS until {script.name} takes it out. Not every script does.")
        elif node_edits and self.now and member.role.present:
            interval = context.snapshot.proxy.timing(cluster.definition.kind).interval
            notes.append(f"Every query sent to {node} FAILS until ProxySQL's next check, up to {interval:g} s away.")
        if node_edits and self.kill:
            notes.append(f"{setting.value} drops every connection to {node}, those that bypass ProxySQL too.")
        change = Change(
            f"reject {node}{' --kill' * self.kill}{' --now' * self.now}",
            cluster.definition.writer,
            node,
            draining.edits,
            [*draining.node_edits, *node_edits],
            notes=notes,
            already=f"{node} already rejects queries.",
        )
        draft = Draft(context, change)
        if self.now:
            draft.add_node_edits_at_once(node)
            draft.guard_unloaded_weight()
        else:
            draft.add_usual_steps()
            draft.add_wait_until_unused(node)
        return draft.plan()
