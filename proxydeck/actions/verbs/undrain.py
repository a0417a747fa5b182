"""`undrain`: giving a drained node its traffic back."""

from proxydeck.actions.intent import Failback, NodeIntent, OptionalRow
from proxydeck.actions.planning.draft import Draft
from proxydeck.actions.planning.plan import Context, Plan
from proxydeck.frozen import frozen
from proxydeck.model.edits import Change, hostgroup_option


@frozen
class Undrain(NodeIntent):
    """Give a drained node its traffic back. The writer stays where it is."""

    verb = "undrain"
    failback: Failback = False
    hostgroup: OptionalRow = None

    def plan(self, context: Context) -> Plan:
        clusters, node = self.find_everywhere(context, self.hostgroup)
        main = clusters[0]
        parts = (each.undrain(node, self.hostgroup, failback=self.failback, is_main=each is main) for each in clusters)
        title = f"undrain {node}{' --failback' * self.failback}{hostgroup_option(self.hostgroup)}"
        change = Change(title, main.definition.writer, node, already=f"{node} is not drained.")
        draft = Draft(context, change.including(*parts))
        draft.add_usual_steps()
        draft.guards_if_acting += (guard for each in clusters for guard in each.unready(node))
        if self.failback:
            draft.guard_failback(node)
        return draft.plan()
