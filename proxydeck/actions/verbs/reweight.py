"""`reweight`: setting a node's weight."""

from dataclasses import dataclass

from proxydeck.actions.intent import NodeIntent
from proxydeck.actions.planning.change import Change
from proxydeck.actions.planning.draft import Draft
from proxydeck.actions.planning.plan import Context, Guard, Plan
from proxydeck.actions.planning.ranking import Nodes, edit_nodes, map_rows
from proxydeck.errors import InputError
from proxydeck.model import weight_tags
from proxydeck.model.cluster import Cluster, Member, Role
from proxydeck.model.config import MAX_WEIGHT, Server


def parse_weight(text: str) -> int:
    digits = text.strip()
    if not (digits.isascii() and digits.isdigit() and len(digits) < 20 and int(digits) <= MAX_WEIGHT):
        raise InputError(f"{text!r} is not a weight. Give a whole number from 0 to {MAX_WEIGHT}.")
    return int(digits)


@dataclass(frozen=True)
class Reweight(NodeIntent):
    """Set the weight on all of a node's rows or, with `reads`, on its reader row alone."""

    verb = "reweight"
    weight: int
    reads: bool = False

    def plan(self, context: Context) -> Plan:
        parse_weight(str(self.weight))
        cluster, member = context.snapshot.find(self.node, context.options.cluster)
        node, reader = member.address, cluster.definition.reader
        guards, notes = _reader_weight_warnings(cluster, member) if self.reads else ([], [])

        def weigh(row: Server) -> Server:
            if self.weight == 0:
                return weight_tags.drained(row)
            return weight_tags.without_failback(weight_tags.unmarked(row))._replace(weight=self.weight)

        def change_rows(_: Cluster, nodes: Nodes) -> Nodes:
            if not self.reads or node not in nodes:
                return map_rows(nodes, node, weigh)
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
