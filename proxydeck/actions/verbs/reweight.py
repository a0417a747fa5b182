"""`reweight`: setting a node's weight."""

from dataclasses import dataclass, replace

from proxydeck.actions.intent import NodeIntent
from proxydeck.actions.planning.change import Change, hostgroup_option
from proxydeck.actions.planning.draft import Draft
from proxydeck.actions.planning.node_rows import chosen_hostgroups, edit_rows
from proxydeck.actions.planning.plan import Context, Guard, Plan
from proxydeck.actions.planning.ranking import Nodes, edit_nodes, map_rows
from proxydeck.errors import InputError
from proxydeck.model import weight_tags
from proxydeck.model.cluster import Cluster, Member, Role
from proxydeck.model.config import MAX_WEIGHT, Server
from proxydeck.model.text import listing


def parse_weight(text: str) -> int:
    digits = text.strip()
    if not (digits.isascii() and digits.isdigit() and len(digits) < 20 and int(digits) <= MAX_WEIGHT):
        raise InputError(f"{text!r} is not a weight. Give a whole number from 0 to {MAX_WEIGHT}.")
    return int(digits)


@dataclass(frozen=True)
class Reweight(NodeIntent):
    """Set the weight on a node's rows in its cluster, or on one of them: with `reads`, its reader row."""

    verb = "reweight"
    weight: int
    reads: bool = False
    hostgroup: int | None = None

    def plan(self, context: Context) -> Plan:
        parse_weight(str(self.weight))
        if self.reads and self.hostgroup is not None:
            raise InputError("Give either --reads or --hostgroup.")
        cluster, member = self.find(context, self.hostgroup)
        if not context.snapshot.topology_of(cluster).rows_go_together:
            return self._plan_rows(context, cluster, member)
        is_reader_row = self.hostgroup == cluster.definition.reader
        return replace(self, reads=self.reads or is_reader_row)._plan_rank(context, cluster, member)

    def _weighed(self, row: Server) -> Server:
        if row.soft and weight_tags.weight_before_drain(row) is not None and self.weight:
            # It stays drained, and comes back with this weight.
            return row._replace(weight=self.weight)
        if self.weight == 0:
            return weight_tags.drained(row)
        return weight_tags.without_failback(weight_tags.unmarked(row))._replace(weight=self.weight)

    def _plan_rows(self, context: Context, cluster: Cluster, member: Member) -> Plan:
        """Where each row keeps a weight of its own."""
        definition, node = cluster.definition, member.address
        hostgroup = definition.reader if self.reads else self.hostgroup
        if self.reads and hostgroup is None:
            raise InputError(f"{definition.name} has no reader hostgroup. Drop --reads.")
        if hostgroup is not None and all(row.hostgroup != hostgroup for row in member.rows):
            present = listing(row.hostgroup for row in member.rows)
            raise InputError(f"{node} has no row in hostgroup {hostgroup} now. It is in: {present}.")
        hostgroups, guards, notes = [*chosen_hostgroups(context.snapshot, cluster, hostgroup)], [], []
        if (script := definition.script) and script.lists:
            # The script copies the weights from its lists over those of the rows that get traffic.
            pairs = zip(definition.serving_hostgroups, script.lists, strict=True)
            hostgroups += (listed for group, listed in pairs if group == hostgroup)
            notes.append("A higher weight moves the writer only if the script has failBack on. That is NOT FENCED.")
        elif script and context.snapshot.topology_of(cluster).drains_on_node:
            guards.append(Guard("scheduler-managed", f"{script.name} sets the weights itself, and may undo this."))
        edits = edit_rows(context.snapshot, cluster, node, hostgroups, lambda rows: [*map(self._weighed, rows)])
        title = f"reweight {node} {self.weight}{hostgroup_option(hostgroup)}"
        change = Change(title, definition.writer, node, edits, already=f"{node} already has that weight.")
        draft = Draft(context, replace(change, guards=guards, notes=notes) if edits else change)
        draft.add_usual_steps()
        return draft.plan()

    def _plan_rank(self, context: Context, cluster: Cluster, member: Member) -> Plan:
        node, reader = member.address, cluster.definition.reader
        guards, notes = _reader_weight_warnings(cluster, member) if self.reads else ([], [])

        def change_rows(_: Cluster, nodes: Nodes) -> Nodes:
            if not self.reads or node not in nodes:
                return map_rows(nodes, node, self._weighed)
            others = [row for row in nodes[node] if row.hostgroup != reader]
            own = next((row for row in nodes[node] if row.hostgroup == reader), nodes[node][0].at(reader))
            if own.weight == self.weight:
                return nodes
            # Memory may have the node only as a reader. It then needs a second row to keep its rank.
            lead = [] if others or member.role is Role.READER else [own.at(cluster.definition.writer)]
            return {**nodes, node: [*lead, *others, own._replace(weight=self.weight)]}

        edits = edit_nodes(context.snapshot, cluster, change_rows)
        # After the node has been in the offline hostgroup, memory has the right weight and runtime does not.
        lost = self.reads and not guards and any(r.hostgroup == reader and r.weight != self.weight for r in member.rows)
        change = Change(
            f"reweight {node} {self.weight}{' --reads' * self.reads}",
            cluster.definition.writer,
            node,
            edits,
            guards=guards,
            notes=notes,
            already=f"{node} already has that weight.",
        )
        draft = Draft(context, change)
        if lost:
            draft.correct_runtime()
        draft.add_usual_steps()
        return draft.plan()


def _reader_weight_warnings(cluster: Cluster, member: Member) -> tuple[list[Guard], list[str]]:
    mode = cluster.definition.reader_mode
    if member.role is Role.READER:
        return [], ["ProxySQL keeps this weight for as long as the node is read-only."]
    if member.role is Role.WRITER and mode == 1:
        return [], [
            "ProxySQL keeps a reader weight only while this node stays the writer. If the node goes offline, "
            "the weight is lost or becomes the node's rank; `proxydeck guard` repairs that."
        ]
    if member.role is Role.WRITER:
        why = f"with writer_is_also_reader={mode} the writer serves no reads"
    else:
        why = f"it rebuilds a {member.role} node's reader row from its writer row"
    return [Guard("reader-weight", f"ProxySQL will not keep a reader weight for {member.address}: {why}.")], []
