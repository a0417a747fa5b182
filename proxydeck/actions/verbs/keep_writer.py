"""`keep-writer`: keeping the present writer when an absent node comes back."""

from proxydeck.actions.intent import Intent
from proxydeck.actions.planning.draft import plan_change
from proxydeck.actions.planning.guards import unloaded_edits
from proxydeck.actions.planning.plan import Context, Plan
from proxydeck.frozen import frozen
from proxydeck.model.edits import Change, Guard
from proxydeck.model.tables import catalog
from proxydeck.model.text import listing
from proxydeck.topology.ranking import edit_nodes, keep_writers, without_failback


@frozen
class KeepWriter(Intent):
    """Rank the current writer first, so that no returning node takes its place."""

    verb = "keep-writer"

    def plan(self, context: Context) -> Plan:
        cluster = context.snapshot.one_cluster(context.options.cluster)
        self.operations(context.snapshot, cluster)
        writers = listing(cluster.writers)
        guards = [] if cluster.writers else [Guard("last-writer", "There is no writer to keep.")]
        if len(cluster.writers) > cluster.definition.max_writers:
            guards.append(Guard("stale-checks", f"{writers} all write. Wait for ProxySQL's next check."))
        edits = edit_nodes(context.snapshot, cluster, lambda own, nodes: keep_writers(own, without_failback(nodes)))
        if not edits and any(member.takes_writer_back for member in cluster.members):
            # Memory has the right ranks, and runtime does not.
            guards += unloaded_edits(context.snapshot.proxy, catalog.SERVERS)
        already = f"No node would displace {writers}."
        return plan_change(
            context, Change(self.verb, cluster.definition.writer, edits=edits, guards=guards, already=already)
        )
