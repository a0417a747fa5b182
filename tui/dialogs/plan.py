"""The plan of an action, with its options. Nothing but reads is sent until Apply is pressed."""

import math
from dataclasses import replace
from functools import partial
from typing import ClassVar, NamedTuple

from textual import on, work
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import HorizontalGroup, VerticalGroup
from textual.widget import Widget
from textual.widgets import Checkbox, Input, Select

from proxydeck.actions.execution.executor import Proposal
from proxydeck.actions.halt import Bug
from proxydeck.actions.intent import Intent
from proxydeck.actions.planning.plan import FINAL, Options, Plan
from proxydeck.errors import DeckError, InputError, LinkError
from proxydeck.model.sessions import DEFAULT_TIMEOUT
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import listing, plural, printable
from proxydeck.tui.dialogs.form import ControlsDialog
from proxydeck.tui.dialogs.pager import ScrollingDialog
from proxydeck.tui.dialogs.plan_text import plan_lines, plan_sql
from proxydeck.tui.feeds.actor import Actor
from proxydeck.tui.messages import Apply, CopyText, Propose
from proxydeck.tui.state import State
from proxydeck.tui.text import styled, wrap
from proxydeck.tui.widgets.controls import ChoiceField, OptionalField, PushButton, TextField, TickBox, align_labels
from proxydeck.tui.widgets.lines import LinesFor

_OWN, _WHOLE, _TRIAL = "changes", "modules", "nothing"


class PlanOptions(VerticalGroup):
    """The controls of the options that every action takes."""

    def __init__(self, cluster: str | None) -> None:
        super().__init__()
        self._reason = TextField("Reason")
        self._cluster = cluster
        self._save = ChoiceField("To disk", (_OWN, _WHOLE, _TRIAL))
        self._save.control.styles.width, self._save.styles.width = 12, "auto"
        self._timeout = TextField("Wait for clients (s)", f"{DEFAULT_TIMEOUT:g}", width=6)
        self._kill_after = TextField("Kill them after (s)", width=6)
        self._leave_pinned = TickBox("Leave pinned sessions on the old writer", risky=True)
        self._leave_pinned.display = False
        self._row = HorizontalGroup(self._save, self._timeout, self._kill_after)
        self._row.display = False
        self._overrides: dict[str, TickBox] = {}

    def compose(self) -> ComposeResult:
        yield self._leave_pinned
        yield self._reason
        yield self._row

    def suit(self, intent: Intent) -> None:
        """Show only the controls that mean something for the verb."""
        controls = {"save": self._save, "timeout": self._timeout, "kill_after": self._kill_after}
        for name, control in controls.items():
            control.display = intent.uses(name)
        # A verb that saves nothing waits for no client either.
        self._row.display = self._save.display

    def read(self) -> Options:
        """Raises InputError if a time is not valid."""
        timeout = _seconds(self._timeout)
        if not timeout:
            raise InputError("Give a time to wait for clients, in seconds above 0.")
        return Options(
            cluster=self._cluster,
            timeout=timeout,
            save=self._save.value == _WHOLE,
            trial=self._save.value == _TRIAL,
            reason=self._reason.value.strip(),
            overrides=frozenset(name for name, box in self._overrides.items() if box.value),
            kill_after=_seconds(self._kill_after),
            leave_pinned=self._leave_pinned.value,
        )

    def offer_for(self, plan: Plan) -> None:
        """Show a box for each guard that can be overridden. A box stays while it is ticked or has the focus."""
        guards = [guard.name for guard in plan.guards if guard.name not in FINAL] if plan.steps else []
        for name in guards:
            if name not in self._overrides:
                self._overrides[name] = TickBox(f"Override {name}", risky=True)
                self.mount(self._overrides[name], before=self._leave_pinned)
        switches = plan.predicted_writers != plan.writers
        is_pinned = "last-insert-id" in guards or (switches and any(s.can_be_left for s in plan.blockers))
        needed = {self._leave_pinned: is_pinned} | {box: name in guards for name, box in self._overrides.items()}
        for box, is_needed in needed.items():
            box.display = is_needed or box.value or box.has_focus


def _seconds(field: TextField) -> float | None:
    if not field.value.strip():
        return None
    try:
        value = float(field.value)
    except ValueError:
        value = -1
    if not math.isfinite(value) or value < 0:
        raise InputError(f"{field.value!r} is not a number of seconds.")
    return value


class _FirstPlan(NamedTuple):
    """The plan for which the cluster was read. Later edits are planned from the same reading, and send nothing."""

    asked: Intent
    proposal: Proposal

    def serves(self, intent: Intent) -> bool:
        """An intent that the reading completed, as it does that of `undo`, needs a reading of its own."""
        return intent == self.asked or self.asked is self.proposal.intent


class PlanDialog(ControlsDialog, ScrollingDialog):
    AUTO_FOCUS = "PushButton:last-of-type"
    BINDINGS: ClassVar = [
        Binding("down", "move(1)", "scroll", key_display="Up/Down", priority=True),
        Binding("up", "move(-1)", show=False, priority=True),
        Binding("pagedown", "move_pages(1)", show=False, priority=True),
        Binding("pageup", "move_pages(-1)", show=False, priority=True),
    ]

    def __init__(self, request: Propose, actor: Actor) -> None:
        super().__init__()
        self._request, self._actor = request, actor
        self._options = PlanOptions(str(request.cluster.definition.writer) if request.cluster else None)
        self._confirmation = TextField("Type the name", width=24)
        self._confirmation.display = False
        self._apply = PushButton("Apply", "apply")
        # None while there is no plan for what the controls hold now.
        self._proposal: Proposal | None = None
        self._planned_for: tuple[Intent, Options] | None = None
        self._first: _FirstPlan | None = None
        # What the Apply button does instead while there is no plan, and a new reading may give one.
        self._retry_caption = ""
        align_labels(request.fields)

    def compose_body(self) -> ComposeResult:
        yield self.pane
        with VerticalGroup(id="controls") as controls:
            controls.border_title = "─ Options "
            yield from self._request.fields
            yield self._options
            yield self._confirmation
            yield HorizontalGroup(PushButton("Copy SQL", "copy_sql"), self._apply, PushButton("Cancel", "cancel"))

    @property
    def is_planning(self) -> bool:
        return any(worker.node is self and not worker.is_finished for worker in self.workers)

    def on_mount(self) -> None:
        self._edited()

    def show(self, state: State) -> None:
        super().show(state)
        if self._proposal and state.latest and (moved := _moved(self._proposal, state.latest.snapshot)):
            self._show_no_plan(f"The cluster has changed since the plan was made: {moved}.", "warning", "Plan again")

    @on(Input.Changed)
    @on(Checkbox.Changed)
    @on(Select.Changed)
    def _edited(self) -> None:
        try:
            # The reason is no part of the plan, so typing it does not make a new one.
            wanted = self._request.intent(), replace(self._options.read(), reason="")
        except DeckError as error:
            self.workers.cancel_node(self)
            self._planned_for = None
            self._confirmation.display = self._confirmation.control.has_focus
            self._show_no_plan(str(error), "critical")
            return
        if wanted != self._planned_for:
            self._options.suit(wanted[0])
            self._planned_for, self._proposal = wanted, None
            self._plan(*wanted)
        self._update_apply_button()

    @work(exclusive=True)
    async def _plan(self, intent: Intent, options: Options) -> None:
        first = self._first
        try:
            if first and first.serves(intent):
                intent = first.proposal.intent if intent == first.asked else intent
                context = replace(first.proposal.context, options=options)
                proposal = await self._actor.plan_again(intent, context, first.proposal.gathered)
            else:
                self._show_no_plan("Reading the cluster...", "info")
                proposal = await self._actor.propose(intent, options)
                self._first = _FirstPlan(intent, proposal)
            self._show_plan(proposal)
        except DeckError as error:
            self._show_no_plan(str(error), "critical", "Try again" if isinstance(error, LinkError) else "")
        except Exception as error:
            # Nothing has been changed, and the console must stay up for whatever else the operator has to do.
            self._show_no_plan(str(Bug(error)), "critical")

    def _show_plan(self, proposal: Proposal) -> None:
        self._proposal, self._retry_caption, plan = proposal, "", proposal.plan
        verdict = "  Guards passed" if plan.steps and not plan.guards else ""
        self._show_text(plan.title, partial(plan_lines, plan, proposal.options), verdict)
        self._options.offer_for(plan)
        if self._names:
            self._confirmation.relabel(f"Type {self._names[0]} to go ahead")
        self._confirmation.display = bool(self._names) or self._confirmation.control.has_focus
        self._update_apply_button()

    def _show_no_plan(self, text: str, style: str, retry_caption: str = "") -> None:
        self._proposal, self._retry_caption = None, retry_caption
        self._show_text(self._request.title, partial(wrap, styled(text, style)))
        self._update_apply_button()

    def _show_text(self, title: str, text: LinesFor, verdict: str = "") -> None:
        self.pane.show(text, [("Plan: ", "heading"), (title, "accent"), (verdict, "good")])

    def _update_apply_button(self) -> None:
        if self._retry_caption:
            self._apply.relabel(self._retry_caption, is_blocked=False)
        else:
            self._apply.relabel("Apply", is_blocked=self._why_not_apply() is not None)

    @property
    def _names(self) -> tuple[str, ...]:
        """The names of the node, of which the operator must type one. A harmless plan has none."""
        return self._proposal.plan.confirm_names if self._proposal and self._proposal.plan.steps else ()

    @property
    def _needs_name(self) -> bool:
        return bool(self._names) and self._confirmation.value.strip() not in self._names

    def _why_not_apply(self) -> str | None:
        if self._proposal is None:
            return "The plan is still being made." if self.is_planning else "There is no plan to apply."
        if obstacles := self._proposal.plan.obstacles(self._proposal.options):
            return f"Refused by {listing(dict.fromkeys(guard.name for guard in obstacles))}."
        if not self._proposal.plan.steps:
            return "There is nothing to do."
        return f"Type {self._names[0]} first." if self._needs_name else None

    def field_for_typing(self) -> TextField | None:
        texts = (field for field in self._request.fields if isinstance(field, TextField))
        field = next((field for field in texts if not isinstance(field, OptionalField)), None)
        if field is None and (self._names or self.is_planning):
            # An operator who knows that the name will be asked for may type it before the plan has arrived.
            self._confirmation.display = True
            return self._confirmation
        return field

    def after_enter(self) -> Widget:
        name = self._confirmation.control
        return name if self._needs_name and not name.has_focus else self._apply

    def action_apply(self) -> None:
        if self._retry_caption:
            self._planned_for = self._first = None
            self._confirmation.control.clear()
            self.set_focus(self.query(PushButton).last())
            self._edited()
            return
        if reason := self._why_not_apply():
            if self._needs_name:
                self.set_focus(self._confirmation.control)
            raise InputError(reason)
        assert self._proposal
        context = replace(self._proposal.context, options=self._options.read())
        self.post_message(Apply(replace(self._proposal, context=context)))

    def action_copy_sql(self) -> None:
        if not (self._proposal and self._proposal.plan.statements):
            raise InputError("This plan has no SQL.")
        plan = self._proposal.plan
        self.post_message(
            CopyText("\n".join(map(printable, plan_sql(plan))), plural(len(plan.statements), "statement"))
        )


def _moved(proposal: Proposal, latest: Snapshot) -> str:
    """The nodes of the plan's cluster whose role has changed since the plan was made, in words."""
    planned, group = proposal.context.snapshot, proposal.plan.cluster
    if group is None or latest.proxy.address != planned.proxy.address or latest.proxy.frame.at <= planned.at:
        return ""
    before, now = (snapshot.cluster_on(snapshot.proxy, group) for snapshot in (planned, latest))
    if before is None or now is None:
        return ""
    # Without quorum, ProxySQL's writer of last resort comes and goes, and that changes nothing for a plan.
    if before.lacks_quorum and now.lacks_quorum:
        return ""
    pairs = ((old, now.by_address.get(old.address)) for old in before.members)
    return ", ".join(
        f"{old.address} {old.role} -> {new.role}" for old, new in pairs if new and new.role is not old.role
    )
