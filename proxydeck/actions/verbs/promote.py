"""`promote`: making a node the writer."""

from dataclasses import dataclass

from proxydeck.actions.intent import NodeIntent
from proxydeck.actions.planning.change import Change
from proxydeck.actions.planning.draft import Draft
from proxydeck.actions.planning.plan import Context, Guard, Plan
from proxydeck.actions.planning.ranking import Nodes, edit_nodes, rank_first, without_failback
from proxydeck.model.cluster import Cluster, Role
from proxydeck.model.text import listing


@dataclass(frozen=True)
class Promote(NodeIntent):
    """Make a node the writer, by ranking it first."""

    verb = "promote"
    expect_writer: str | None = None

    def plan(self, context: Context) -> Plan:
        snapshot = context.snapshot
        cluster, member = snapshot.find(self.node, context.options.cluster)
        target, group = member.address, cluster.definition.writer

        def elect(own: Cluster, nodes: Nodes) -> Nodes:
            # Raising a drained node would also undrain it, so the target-drained guard refuses instead.
            if target not in nodes or not (nodes[target][0].weight or context.options.waives("target-drained")):
                return nodes
            rivals = [nodes[m.address][0] for m in own.members if m.role is Role.STANDBY and m.address in nodes]
            is_writer = target in own.writers and len(own.writers) <= own.definition.max_writers
            if is_writer and all(rival.rank < nodes[target][0].rank for rival in rivals):
                return nodes
            others = [node for node in own.writers if node != target][: own.definition.max_writers - 1]
            return rank_first(own, without_failback(nodes), [target, *others])

        edits = edit_nodes(snapshot, cluster, elect)
        guards, notes = [], []
        views = [set(own) for own in snapshot.writers_by_proxy(cluster).values()]
        # These are the nodes that are a writer on every proxy.
        writers = set.intersection(*views)
        if self.expect_writer is not None:
            expected = snapshot.find(self.expect_writer, str(group))[1].address
            # A promotion that has already happened may be repeated, although the expected writer is not the writer any
            # more.
            if expected not in writers and (edits or target not in writers):
                guards.append(
                    Guard("expect-writer", f"The writer is {listing(sorted(set.union(*views)))}, not {expected} alone.")
                )
        if member.role is Role.MISSING:
            guards.append(Guard("target-unhealthy", f"{target} is absent from runtime. Run `proxydeck load servers`."))
        if cluster.definition.max_writers == 0:
            guards.append(Guard("last-writer", "max_writers is 0, so ProxySQL elects nobody."))
        if not edits and (returning := [m.address for m in cluster.members if m.takes_writer_back]):
            notes.append(f"{listing(returning)} takes over when back. `proxydeck keep-writer` prevents that.")
        already = f"{target} is already the writer."
        change = Change(f"promote {target}", group, target, edits, guards=guards, notes=notes, already=already)
        draft = Draft(context, change)
        must_be_elected = target not in writers or not cluster.definition.active
        if must_be_elected:
            draft.correct_runtime()
        draft.rank_new_writers_first()
        draft.add_loads()
        # ProxySQL does not elect a node that cannot write. Without these guards the plan would not say why the node
        # stays a standby.
        fitness = draft.forecast.fitness(target, group)
        if must_be_elected:
            draft.guards += fitness
        else:
            draft.guards_if_acting += fitness
        return draft.plan()
