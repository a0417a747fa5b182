"""The Textual application. It hands each State to the screens, and passes their messages on to the controller."""

import contextlib
import importlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from textual import events, work
from textual.actions import ActionParseResult
from textual.app import App, SystemCommand
from textual.binding import Binding
from textual.dom import DOMNode
from textual.notifications import SeverityLevel
from textual.screen import Screen
from textual.timer import Timer

from proxydeck.errors import DeckError, InputError, Refused
from proxydeck.model.text import printable
from proxydeck.settings.values import Settings
from proxydeck.themes import loader
from proxydeck.tui import keys, messages
from proxydeck.tui.abilities import Abilities
from proxydeck.tui.controller import Controller
from proxydeck.tui.dialogs.help import help_lines, palette_commands
from proxydeck.tui.dialogs.pager import Pager
from proxydeck.tui.feeds.replay import ReplayFeed
from proxydeck.tui.screens.catalog import OVERLAYS, TAB_SCREENS, new_view, screen_name, view_class
from proxydeck.tui.screens.view import View
from proxydeck.tui.state import WHY_READ_ONLY
from proxydeck.tui.state_screen import StateScreen, is_too_small
from proxydeck.tui.terminal import TerminalApp, TypeAhead, Typed
from proxydeck.tui.theme import textual_theme

# From connection options, named as on the command line, to the settings that they give.
Resolve = Callable[[Mapping[str, object]], Settings]
# The clock moves on after this many seconds without a snapshot. It is a little over the usual refresh interval.
_IDLE_SECONDS = 1.1
# The start is finished once the first snapshot has been drawn, or after this long without one.
_WAIT_FOR_DATA_SECONDS = 0.4
_UNTIL_THE_NEXT_KEY = 86400
# The stack holds an empty screen, then the open tab's, then those that were opened from it.
_TAB_DEPTH = 2


def _import_the_rest() -> None:
    """Import the views and the dialogs of actions, so that no key waits for them. The forms are seldom needed."""
    for view in (*TAB_SCREENS, *OVERLAYS):
        view_class(view)
    for name in ("plan", "running", "verbs"):
        importlib.import_module(f"proxydeck.tui.dialogs.{name}")


class _EmptyScreen(Screen[None]):
    """The bottom of the stack. It is never seen."""

    BLANK = True


class DeckApp(TerminalApp):
    CSS_PATH = "app.tcss"
    SCREENS: ClassVar = {name: partial(new_view, name) for name in TAB_SCREENS}
    BINDINGS: ClassVar = [*keys.SHOWING_TABS, *keys.LIVE, *keys.REPLAY, *keys.GENERAL]
    NOTIFICATION_TIMEOUT = 6
    ALLOW_SELECT = False

    def __init__(
        self, controller: Controller, theme: loader.ThemeFile, abilities: Abilities, resolve: Resolve | None = None
    ) -> None:
        """With `resolve`, a form asks for the connection options if no proxy answers."""
        super().__init__(abilities)
        self.controller = controller
        self.keys = keys.Keys(controller.settings.keys)
        self.state = controller.state(self.keys)
        self.type_ahead = TypeAhead(self, self._deliver)
        self.animation_level = "none"
        self._resolve = resolve
        self._tab = "cluster"
        self._is_starting = True
        self._is_quitting = False
        self._abilities = abilities
        self._clock: Timer | None = None
        self._theme_file = theme
        # Setting `theme` in the usual way would have the stylesheet parsed twice before anything is drawn.
        self.set_reactive(App.theme, self._register_theme_file(theme))
        self.stylesheet.set_variables(self.get_css_variables())

    def get_default_screen(self) -> Screen[None]:
        return _EmptyScreen()

    def on_mount(self) -> None:
        self.set_keymap(self.keys.keymap)
        self.controller.on_change = partial(self.call_next, self.publish)
        self.controller.on_notice, self.controller.on_error = self._say, self._report
        for error in self.controller.early_errors:
            self._report(error)
        self.screen_change_signal.subscribe(self, lambda _: self.publish(), immediate=True)
        self.state = self.controller.state(self.keys)
        self.push_screen(screen_name(self._tab, self.state))
        self.set_timer(_WAIT_FOR_DATA_SECONDS, self._finish_starting)

    def _finish_starting(self) -> None:
        """Do what the first screen did not need. Keys that were typed meanwhile have been kept."""
        if self._is_quitting or not self._is_starting:
            return
        self._is_starting = False
        self.controller.first_screen_drawn()
        self.stylesheet.read(Path(__file__).with_name("dialogs.tcss"))
        self.stylesheet.parse()
        self.run_worker(self.type_ahead.run())
        self.run_worker(_import_the_rest, thread=True)
        self.publish()

    # Showing the state

    def publish(self) -> None:
        """Make a new State, and give it to the screens that can be seen."""
        state = self.state = self.controller.state(self.keys)
        if self._is_quitting and not self.controller.is_acting:
            self.exit()
            return
        for screen in self.screen_stack:
            if isinstance(screen, StateScreen) and screen.is_current:
                screen.show(state)
        if state.has_data and (views := [screen for screen in self.screen_stack if isinstance(screen, View)]):
            self.controller.provide(state, views[-1].readings(), views[-1].SHOWS_FINDINGS, views[-1].SHOWS_LOCKS)
        if self._is_starting and state.latest:
            self.screen.call_after_refresh(self.call_next, self._finish_starting)
        if self._clock:
            self._clock.stop()
        self._clock = self.set_timer(_IDLE_SECONDS, self.publish)
        if len(self.screen_stack) == _TAB_DEPTH:
            self._choose_screen()

    def _choose_screen(self) -> None:
        name = screen_name(self._tab, self.state)
        if type(self.screen) is not view_class(name):
            self.switch_screen(name)
        elif self._resolve and self.state.latest and not (self.state.has_data or self._is_starting):
            from proxydeck.tui.dialogs.connect import ConnectDialog

            self.push_screen(ConnectDialog(self.state.settings))

    def get_key_display(self, binding: Binding) -> str:
        return binding.key_display or keys.display(binding.key)

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        return palette_commands(screen, self.state, self.action_use_theme)

    # Input

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key | events.Paste) and not event.is_forwarded:
            if isinstance(event, events.Key) and event.key == "ctrl+c":
                await self.action_quit()
            else:
                self.type_ahead.add(event)
        elif not isinstance(event, events.AppBlur):
            # When the terminal loses the focus, a dialog must still show which button Enter will press.
            await super().on_event(event)

    async def _deliver(self, event: Typed) -> None:
        if self._is_quitting:
            return
        if is_too_small(self.size):
            # Nothing may be confirmed on a screen that is too small to show it.
            if isinstance(event, events.Key) and keys.display(event.key) in self.keys.all("quit"):
                await self.action_quit()
            return
        self.clear_notifications()
        if isinstance(event, events.Paste):
            event = events.Paste("".join(filter(str.isprintable, " ".join(event.text.strip("\r\n").splitlines()))))
        await super().on_event(event)

    async def run_action(
        self,
        action: "str | ActionParseResult",
        default_namespace: DOMNode | None = None,
        namespaces: Mapping[str, DOMNode] | None = None,
    ) -> bool:
        with self._reporting():
            if self.state.read_only and action in keys.CHANGING_ACTIONS:
                raise Refused(WHY_READ_ONLY)
            return await super().run_action(action, default_namespace, namespaces)
        return True

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        unusable = keys.LIVE if self.state.playback else keys.REPLAY
        usable = self.state.has_data and all(action != binding.action.partition("(")[0] for binding in unusable)
        return usable or action in ("help", "quit", "focus_next", "focus_previous")

    # Notices

    def _say(self, text: str, severity: SeverityLevel = "information", seconds: float | None = None) -> None:
        self.clear_notifications()
        self.notify(printable(text), severity=severity, timeout=seconds, markup=False)

    def _report(self, error: BaseException) -> None:
        if isinstance(error, DeckError):
            self._say(str(error), "error", _UNTIL_THE_NEXT_KEY)
        elif isinstance(error, Exception):
            self.fail(error)

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        """Show an error that is meant for the operator, and go on."""
        try:
            yield
        except DeckError as error:
            self._say(str(error), "warning")

    # Messages from the screens

    def on_show_tab(self, message: messages.ShowTab) -> None:
        self.action_show_tab(message.tab)

    def on_open_cluster(self, message: messages.OpenCluster) -> None:
        self.controller.open_cluster(message.cluster)

    def on_needs_changed(self) -> None:
        self.publish()

    def on_copy_text(self, message: messages.CopyText) -> None:
        self.copy_to_clipboard(message.text)
        self._say(f"Sent {message.what} to the terminal's clipboard (OSC 52).")

    def on_propose(self, message: messages.Propose) -> None:
        from proxydeck.tui.dialogs.plan import PlanDialog

        with self._reporting():
            dialog = PlanDialog(message, self.controller.begin_planning())
            self.push_screen(dialog, lambda _: self.controller.cancel_planning())

    def on_apply(self, message: messages.Apply) -> None:
        from proxydeck.tui.dialogs.running import RunningDialog

        # A double click on Apply sends the message twice.
        if self.controller.action is None and not self._is_quitting:
            self.controller.apply(message.proposal)
            self.pop_screen()
            self.push_screen(RunningDialog(), lambda _: self.controller.forget_action())

    def on_stop_action(self) -> None:
        self.controller.stop_action()

    def on_connect(self, message: messages.Connect) -> None:
        assert self._resolve
        with self._reporting():
            self.controller.connect(self._resolve(message.options))

    def on_open_demo(self) -> None:
        self.controller.open_demo()

    # Actions

    async def action_quit(self) -> None:
        """An action under way is first brought to a safe end."""
        self._is_quitting = True
        self.controller.stop_action()
        self.publish()

    def action_show_tab(self, tab: str) -> None:
        self._tab = tab
        while isinstance(self.screen, View) and len(self.screen_stack) > _TAB_DEPTH:
            self.pop_screen()
        self._choose_screen()

    def action_next_view(self, step: int) -> None:
        tabs = list(keys.TABS)
        self.action_show_tab(tabs[(tabs.index(self._tab) + step) % len(tabs)])

    def action_help(self) -> None:
        assert isinstance(self.screen, View)
        self.push_screen(Pager("Help", partial(help_lines, self.state, self.screen.OWN_BINDINGS)))

    def action_overlay(self, name: str) -> None:
        """Open that view on top of the tab, or close it."""
        if type(self.screen) is view_class(name):
            self.pop_screen()
        elif isinstance(self.screen, View) and self.screen.IS_OVERLAY:
            self.switch_screen(new_view(name))
        else:
            self.push_screen(new_view(name))

    def action_pause(self) -> None:
        self.controller.pause_or_resume()

    def action_change_pace(self, faster: bool) -> None:
        self.controller.feed.change_pace(faster)

    def action_next_theme(self) -> None:
        theme, problem = loader.next_after(self._theme_file.name)
        self._use_theme(theme)
        self._say(str(problem or f"Theme: {theme.name}"), "warning" if problem else "information")

    def action_use_theme(self, name: str) -> None:
        with self._reporting():
            self._use_theme(loader.load(name))

    def _use_theme(self, file: loader.ThemeFile) -> None:
        self._theme_file = file
        self.theme = self._register_theme_file(file)

    def _register_theme_file(self, file: loader.ThemeFile) -> str:
        theme = textual_theme(file, colour=self._abilities.colour)
        self.register_theme(theme)
        return theme.name

    def action_record(self) -> None:
        from proxydeck.tui.dialogs import console_forms

        if self.state.recording_to:
            self.push_screen(console_forms.stop_recording(self.state.recording_to, self.controller.stop_recording))
        else:
            self.push_screen(console_forms.start_recording(self.controller.start_recording))

    def action_export(self) -> None:
        from proxydeck.tui.dialogs import console_forms

        self.push_screen(console_forms.export_form(self.state.snapshot.proxy.address, self._export))

    @work
    async def _export(self, path: Path, with_secrets: bool) -> None:
        try:
            written = await self.controller.export(path, with_secrets)
        except DeckError as error:
            self._report(error)
        else:
            severity: SeverityLevel = "warning" if written.warnings else "information"
            self._say(" ".join((written.message, *written.warnings)), severity, _UNTIL_THE_NEXT_KEY)

    def action_apply_file(self) -> None:
        from proxydeck.tui.dialogs import console_forms

        self.push_screen(console_forms.apply_form())

    def action_members(self) -> None:
        from proxydeck.tui.dialogs import console_forms

        self.push_screen(console_forms.add_members(self.state, self.controller.add_members))

    def action_step(self, frames: int) -> None:
        self._replay.step(frames)

    def action_next_change(self) -> None:
        self._replay.next_change()

    def action_previous_change(self) -> None:
        self._replay.previous_change()

    async def action_go_to(self) -> None:
        assert isinstance(self.screen, View)
        await self.screen.prompt("Go to (14:03:35, 90s, +5m or -30s)", "", self._replay.go_to)

    def action_leave_rehearsal(self) -> None:
        self.controller.leave_rehearsal()

    @property
    def _replay(self) -> ReplayFeed:
        if not isinstance(self.controller.feed, ReplayFeed):
            raise InputError(f"This is a rehearsal. {self.keys.first('leave_rehearsal')} returns to the recording.")
        return self.controller.feed
