"""The controls of the options that every action takes."""

import math

from textual.app import ComposeResult
from textual.containers import HorizontalGroup, VerticalGroup

from proxydeck.actions.intent import Intent
from proxydeck.actions.planning.plan import FINAL, Options, Plan
from proxydeck.errors import InputError
from proxydeck.model.sessions import DEFAULT_TIMEOUT
from proxydeck.tui.widgets.controls import ChoiceField, TextField, TickBox

_OWN, _WHOLE, _TRIAL = "changes", "modules", "nothing"


class PlanOptions(VerticalGroup):
    def __init__(self, cluster: str | None) -> None:
        super().__init__()
        self.reason = TextField("Reason")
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
        yield self.reason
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
            reason=self.reason.value.strip(),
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
