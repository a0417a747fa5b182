"""`accept`: letting a node take queries again."""

from proxydeck.actions.intent import Failback, NodeIntent
from proxydeck.actions.planning.draft import Draft
from proxydeck.actions.planning.plan import Context, Plan
from proxydeck.frozen import frozen
from proxydeck.model.edits import Change


@frozen
class Accept(NodeIntent):
    """Let a rejecting node take queries again. The writer stays where it is."""

    verb = "accept"
    failback: Failback = False

    def plan(self, context: Context) -> Plan:
        operations, member = self.find(context)
        node, title = member.address, f"accept {member.address}{' --failback' * self.failback}"
        change = Change(title, operations.definition.writer, node, already=f"{node} already accepts queries.")
        draft = Draft(context, change.including(operations.accept(node, failback=self.failback)))
        draft.add_usual_steps()
        if self.failback:
            draft.guard_failback(node)
        return draft.plan()
