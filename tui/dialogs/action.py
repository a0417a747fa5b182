"""The plan of an action, with its options. Nothing but reads is sent until Apply is pressed."""

import asyncio
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from proxydeck.actions.executor import Proposal
from proxydeck.actions.plan import DEFAULT_TIMEOUT, FINAL, Context, Intent, Options
from proxydeck.errors import DeckError, InputError, LinkError
from proxydeck.model.text import listing, plural, printable

from ..feeds.actor import Actor
from ..text import Line, rule, styled, wrap
from ..widgets.fields import Button, Checkbox, Control, Input
from ..widgets.footer import Hint
from .base import Form
from .plan_text import plan_lines
from .running import Running

if TYPE_CHECKING:
    from ..app import App


class ActionDialog(Form):
    def __init__(
        self,
        app: "App",
        actor: Actor,
        make: Callable[[], Intent],
        fields: Sequence[Control],
        title: str,
        cluster: str | None,
    ) -> None:
        """`make` builds the intent from `fields`, and is called again whenever one is edited."""
        super().__init__(app)
        self._actor, self._make, self._fields, self._title, self._cluster = actor, make, fields, title, cluster
        self._reason = Input("Reason", width=68)
        self._save = Checkbox("Save to disk")
        self._timeout = Input("Wait for clients (s)", f"{DEFAULT_TIMEOUT:g}", 5)
        self._kill_after = Input("Kill them after (s)", width=5)
        self._leave_pinned = Checkbox("Leave pinned sessions on the old writer", style="warning")
        self._name = Input("Type the name")
        self._waivers: dict[str, Checkbox] = {}
        self._apply = Button("Apply", self._go)
        self._cancel = Button("Cancel", self.close)
        self._copy = Button("Copy SQL", self._copy_sql)
        self.focus = self._cancel
        self._proposal: Proposal | None = None
        self._problem = ""
        # Whether the problem is that no proxy answered, which may pass.
        self._unread = False
        # The last reading, and the intent that it was made for, as asked and as completed by the reading.
        self._read: tuple[Context, Intent, Intent] | None = None
        self._reading: asyncio.Task[None] | None = None
        self._laid_out: tuple[Proposal, int, list[Line]] | None = None
        self._plan()

    def controls(self) -> Sequence[Sequence[Control]]:
        plan = self._proposal.plan if self._proposal else None
        guards = [guard.name for guard in plan.guards if guard.name not in FINAL] if plan and plan.steps else []
        for name in guards:
            self._waivers.setdefault(name, Checkbox(f"Override {name}", style="warning"))
        # A waiver stays in sight for as long as it counts or has the focus.
        waivers = [box for name, box in self._waivers.items() if name in guards or box.value or box is self.focus]
        blocked = plan and plan.predicted_writers != plan.writers and any(s.outlasts_its_work for s in plan.blockers)
        if blocked or "last-insert-id" in guards or self._leave_pinned.value or self.focus is self._leave_pinned:
            waivers.append(self._leave_pinned)
        if plan and plan.confirm_names:
            self._name.label = f"Type {plan.confirm_names[0]} to go ahead"
            self._name.width = max(8, min(24, 72 - len(self._name.label)))
        named = [self._name] if self._must_name or self.focus is self._name else []
        retry = self._unread
        self._apply.label, self._apply.enabled = "Try again" if retry else "Apply", retry or not self._hindrance()
        options = [self._save, self._timeout, self._kill_after]
        return [self._fields, waivers, [self._reason], options, named, [self._copy, self._apply, self._cancel]]

    def draw(self, width: int, height: int) -> list[Line]:
        controls, body = self.draw_controls(width), self._body(width)
        height = min(height - len(controls) - 1, max(len(body) + 1, 12))
        title = [("Plan: ", "heading"), (self._proposal.plan.title if self._proposal else self._title, "accent")]
        window = self.window(title, body, width, height)
        below = len(body) - self._top - self._page
        return [*window, rule("Options", width, f"{plural(below, 'more line')}: Down" if below > 0 else ""), *controls]

    def hints(self) -> Sequence[Hint]:
        *moves, cancel = super().hints()
        return [*moves, ("Shift+Tab", "previous"), ("Up/Down", "scroll"), cancel]

    def press(self, key: str) -> None:
        if key in ("up", "down", "pageup", "pagedown"):
            self.scroll(key)
        else:
            super().press(key)

    def after_enter(self) -> Control:
        return self._name if self._must_name and not self._named and self.focus is not self._name else self._apply

    def edited(self, control: Control) -> None:
        if control not in (self._name, self._reason):
            self._plan()

    def close(self) -> None:
        self._stop_reading()
        super().close()

    @property
    def _must_name(self) -> bool:
        return bool(self._proposal and self._proposal.plan.steps and self._proposal.plan.confirm_names)

    @property
    def _named(self) -> bool:
        return self._proposal is not None and self._name.value.strip() in self._proposal.plan.confirm_names

    def field_for_typing(self) -> Input | None:
        name = [self._name] if self._must_name or self._proposal is None else []
        return next((field for field in (*self._fields, *name) if isinstance(field, Input)), None)

    def _options(self) -> Options:
        timeout = _seconds(self._timeout)
        if not timeout:
            raise InputError("Give a time to wait for clients, in seconds above 0.")
        waived = frozenset(name for name, box in self._waivers.items() if box.value)
        reason = self._reason.value.strip()
        kill_after, leave_pinned = _seconds(self._kill_after), self._leave_pinned.value
        return Options(self._cluster, timeout, self._save.value, reason, waived, kill_after, leave_pinned)

    def _plan(self) -> None:
        """From the last reading if that will do, so that typing sends nothing."""
        self._stop_reading()
        self._proposal, self._problem, self._unread = None, "", False
        try:
            intent, options = self._make(), self._options()
            if self._read is None or (self._read[1] is not self._read[2] and intent != self._read[1]):
                self._reading = self.app.spawn(self._propose(intent, options))
                return
            context, asked, completed = self._read
            self._proposal = Proposal.of(completed if intent == asked else intent, replace(context, options=options))
        except DeckError as error:
            self._problem = str(error)

    async def _propose(self, intent: Intent, options: Options) -> None:
        try:
            self._proposal = await self._actor.propose(intent, options)
            self._read = self._proposal.context, intent, self._proposal.intent
        except DeckError as error:
            self._problem, self._unread = str(error), isinstance(error, LinkError)

    def _stop_reading(self) -> None:
        if self._reading:
            self._reading.cancel()

    def _body(self, width: int) -> list[Line]:
        proposal = self._proposal
        if proposal is None:
            waiting = self.app.waiting("Reading the cluster")
            return wrap(styled(self._problem, "critical") if self._problem else waiting, width)
        if self._laid_out is None or self._laid_out[0] is not proposal or self._laid_out[1] != width:
            self._laid_out = proposal, width, plan_lines(proposal.plan, proposal.options, width)
        return self._laid_out[2]

    def _hindrance(self) -> str | None:
        if self._proposal is None:
            return "There is no plan to apply."
        plan = self._proposal.plan
        if obstacles := plan.obstacles(self._proposal.options):
            return f"Refused by {listing(dict.fromkeys(guard.name for guard in obstacles))}."
        if not plan.steps:
            return "There is nothing to do."
        return f"Type {plan.confirm_names[0]} first." if self._must_name and not self._named else None

    def _go(self) -> None:
        if self._unread:
            self._plan()
            return
        if hindrance := self._hindrance():
            if self._must_name and not self._named:
                self.focus = self._name
            raise InputError(hindrance)
        assert self._proposal
        context = replace(self._proposal.context, options=self._options())
        self.app.open(Running(self.app, self._actor, replace(self._proposal, context=context)))

    def _copy_sql(self) -> None:
        statements = self._proposal.plan.statements if self._proposal else []
        if not statements:
            raise InputError("This plan has no SQL.")
        lines, server = [], None
        for statement in statements:
            lines += [f"-- on {statement.server}"] * (statement.server != server) + [f"{statement.shown};"]
            server = statement.server
        self.app.copy("\n".join(map(printable, lines)), plural(len(statements), "statement"))


def _seconds(field: Input) -> float | None:
    if not field.value.strip():
        return None
    try:
        value = float(field.value)
    except ValueError:
        value = -1
    if not math.isfinite(value) or value < 0:
        raise InputError(f"{field.value!r} is not a number of seconds.")
    return value
