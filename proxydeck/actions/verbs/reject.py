"""`reject`: having a node reject queries."""

from typing import Annotated

from proxydeck.actions.intent import NodeIntent, UserInput
from proxydeck.actions.planning.draft import Draft
from proxydeck.actions.planning.plan import Context, Plan
from proxydeck.frozen import frozen
from proxydeck.model.edits import Change


@frozen
class Reject(NodeIntent):
    """Move traffic off a node, then set wsrep_reject_queries on it."""

    verb = "reject"
    kill: Annotated[
        bool, UserInput("Also drop its connections (ALL_KILL in place of ALL).", label="ALL_KILL: drop connections too")
    ] = False
    now: Annotated[
        bool, UserInput("Do not move traffic away first. Queries will fail.", label="Now, without moving traffic first")
    ] = False

    def plan(self, context: Context) -> Plan:
        operations, member = self.find(context)
        node, title = member.address, f"reject {member.address}{' --kill' * self.kill}{' --now' * self.now}"
        change = Change(title, operations.definition.writer, node, already=f"{node} already rejects queries.")
        draft = Draft(context, change.including(operations.reject(member, kill=self.kill, now=self.now)))
        if self.now:
            draft.add_node_edits_at_once(node)
            draft.guard_unloaded_weight()
        else:
            draft.add_usual_steps()
            draft.add_wait_until_unused(node)
        return draft.plan()
