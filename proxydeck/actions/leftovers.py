"""Putting back the temporary settings of a switch that was cut off."""

from collections.abc import Sequence
from dataclasses import replace

from proxydeck.actions import temporary
from proxydeck.actions.change import finish, listed
from proxydeck.actions.edits import Edit
from proxydeck.actions.freeing import RestoreDelays, RestoreRest
from proxydeck.actions.plan import Context, Plan


def with_leftovers(context: Context, plan: Plan, journalled: Sequence[Edit] = ()) -> Plan:
    """The plan, followed by the steps that undo whatever is still in force. A switch in it needs the delay off."""
    left = tuple(edit for proxy in context.snapshot.answering for edit in temporary.left_on(proxy, journalled))
    if not left:
        return plan
    delays = [RestoreDelays(left)] if temporary.delays_of(left) else []
    changes = listed(context, ((edit.proxy, f"temporary setting ends: {temporary.describe(edit)}") for edit in left))
    whole = replace(
        plan,
        steps=(*plan.steps, *delays, RestoreRest(left)),
        changes=(*plan.changes, *changes),
        notes=plan.notes if plan.steps else (),
        leftovers=left,
    )
    return finish(context, whole)
