"""`promote`: making a node the writer."""

from dataclasses import dataclass

from proxydeck.actions.intent import NodeIntent
from proxydeck.actions.planning.change import Change
from proxydeck.actions.planning.draft import Draft
from proxydeck.actions.planning.draining import primary_edit
from proxydeck.actions.planning.plan import Context, Guard, Plan
from proxydeck.actions.planning.ranking import Nodes, edit_nodes, rank_first, without_failback
from proxydeck.errors import InputError, LinkError, Refused
from proxydeck.model.address import Address
from proxydeck.model.cluster import Cluster, Member, Role
from proxydeck.model.node import GROUP_PRIMARY
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import listing


@dataclass(frozen=True)
class Promote(NodeIntent):
    """Make a node the writer: by ranking it first, or by making it the primary of its group."""

    verb = "promote"
    expect_writer: str | None = None

    def plan(self, context: Context) -> Plan:
        snapshot = context.snapshot
        cluster, member = self.find(context)
        target, group = member.address, cluster.definition.writer
        if not snapshot.topology_of(cluster).monitor.rebuilds_rows:
            return self._plan_in_group(context, cluster, member)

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
        guards, notes = self._unexpected_writer(snapshot, cluster, target, has_work=bool(edits)), []
        writers = _common_writers(snapshot, cluster)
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

    def _plan_in_group(self, context: Context, cluster: Cluster, member: Member) -> Plan:
        snapshot, target, state = context.snapshot, member.address, member.state
        if state is None:
            raise InputError(f"This calls group_replication_set_as_primary on {target}. Give a login with --node-user.")
        if state.error:
            raise LinkError(state.error)
        if GROUP_PRIMARY not in state.values:
            raise Refused(
                f"{target} is not in a single-primary group that has a primary: it is {member.state_word}. "
                "In a multi-primary group, `proxydeck drain` moves the writer."
            )
        node_edits = primary_edit(snapshot, target)
        guards = self._unexpected_writer(snapshot, cluster, target, has_work=bool(node_edits))
        if node_edits and member.drained:
            guards.append(Guard("target-drained", f"{target} is drained, so it would get no writes. Undrain it first."))
        already = f"{target} is already the primary."
        change = Change(
            f"promote {target}", cluster.definition.writer, target, (), node_edits, guards=guards, already=already
        )
        draft = Draft(context, change)
        draft.add_loads()
        draft.guards_if_acting += draft.forecast.fitness(target, cluster.definition.writer)
        return draft.plan()

    def _unexpected_writer(
        self, snapshot: Snapshot, cluster: Cluster, target: Address, *, has_work: bool
    ) -> list[Guard]:
        if self.expect_writer is None:
            return []
        expected = snapshot.find(self.expect_writer, str(cluster.definition.writer))[1].address
        writers = _common_writers(snapshot, cluster)
        # A promotion that has already happened may be repeated, although the expected writer has gone.
        if expected in writers or (target in writers and not has_work):
            return []
        everyone = sorted({node for own in snapshot.writers_by_proxy(cluster).values() for node in own})
        return [Guard("expect-writer", f"The writer is {listing(everyone)}, not {expected} alone.")]


def _common_writers(snapshot: Snapshot, cluster: Cluster) -> set[Address]:
    """The nodes that are a writer on every proxy."""
    return set.intersection(*(set(own) for own in snapshot.writers_by_proxy(cluster).values()))
