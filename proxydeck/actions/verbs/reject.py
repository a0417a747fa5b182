"""`reject` and `accept`: having a node reject queries, and take them again."""

from dataclasses import dataclass
from typing import Annotated

from proxydeck.actions.intent import Failback, NodeIntent, UserInput
from proxydeck.actions.planning.draft import Draft
from proxydeck.actions.planning.plan import Context, Plan
from proxydeck.model.change import Change


@dataclass(frozen=True)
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


@dataclass(frozen=True)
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
