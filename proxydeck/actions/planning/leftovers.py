"""Putting back the temporary settings of a switch that was cut off."""

from collections.abc import Sequence
from dataclasses import replace

from proxydeck.actions.planning import temporary_settings
from proxydeck.actions.planning.finishing import finish, listed
from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.planning.plan import Context, Plan
from proxydeck.actions.planning.steps.sessions import RestoreDelays, RestoreRest
from proxydeck.model.edits import Edit


def with_leftovers(context: Context, plan: Plan, journalled: Sequence[Edit] = ()) -> Plan:
    """The plan, followed by the steps that undo the temporary settings that are still in force, and bring back the
    unloaded edits that the recovered action had set aside.

    They come last, because a switch in the plan needs the auto-increment delay to be off.
    """
    left = tuple(edit for proxy in context.snapshot.answering for edit in temporary_settings.left_on(proxy, journalled))
    recovered = (entry for entry in context.entries if entry.status is Status.RECOVERED)
    aside = [edit for entry in recovered for edit in entry.set_aside]
    if not (left or aside):
        return plan
    delays = [RestoreDelays(left)] if temporary_settings.delays_of(left) else []
    ending = ((edit.proxy, f"temporary setting ends: {temporary_settings.describe(edit)}") for edit in left)
    returning = ((edit.proxy, f"memory as before the action: {edit.difference()}") for edit in aside)
    changes = listed(context, (*ending, *returning))
    whole = replace(
        plan,
        steps=(*plan.steps, *delays, RestoreRest(left)),
        changes=(*plan.changes, *changes),
        notes=plan.notes if plan.steps else (),
        leftovers=left,
    )
    return finish(context, whole)
