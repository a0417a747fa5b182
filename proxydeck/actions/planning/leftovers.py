"""Putting back the temporary settings of a switch that was cut off."""

from collections.abc import Sequence
from dataclasses import replace

from proxydeck.actions.planning import temporary_settings
from proxydeck.actions.planning.edits import Edit
from proxydeck.actions.planning.finishing import finish, listed
from proxydeck.actions.planning.plan import Context, Plan
from proxydeck.actions.planning.steps.sessions import RestoreDelays, RestoreRest


def with_leftovers(context: Context, plan: Plan, journalled: Sequence[Edit] = ()) -> Plan:
    """The plan, followed by the steps that undo the temporary settings that are still in force.

    They come last, because a switch in the plan needs the auto-increment delay to be off.
    """
    left = tuple(edit for proxy in context.snapshot.answering for edit in temporary_settings.left_on(proxy, journalled))
    if not left:
        return plan
    delays = [RestoreDelays(left)] if temporary_settings.delays_of(left) else []
    changes = listed(
        context, ((edit.proxy, f"temporary setting ends: {temporary_settings.describe(edit)}") for edit in left)
    )
    whole = replace(
        plan,
        steps=(*plan.steps, *delays, RestoreRest(left)),
        changes=(*plan.changes, *changes),
        notes=plan.notes if plan.steps else (),
        leftovers=left,
    )
    return finish(context, whole)
