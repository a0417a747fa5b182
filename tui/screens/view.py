"""A view is a screen with a table, and a pane about the selected row. hostgroups.py is a short example.

To add a tab, write a subclass, and name it in `TAB_SCREENS` in catalog.py and in `TABS` in ../keys.py. A view that
is opened from another is pushed on top of it, and Esc pops it.
"""

from collections.abc import Callable, Collection, Hashable, Sequence
from functools import partial
from typing import ClassVar, Generic, TypeVar

from textual.app import ComposeResult
from textual.binding import Binding

from proxydeck.errors import InputError
from proxydeck.model.text import listing
from proxydeck.observe.readings import Reading
from proxydeck.tui import keys
from proxydeck.tui.dialogs.pager import Pager
from proxydeck.tui.messages import CopyText
from proxydeck.tui.state import State
from proxydeck.tui.state_screen import StateScreen
from proxydeck.tui.text import Line, Paragraph, Span, badge, paragraphs, styled
from proxydeck.tui.widgets.footer import timeline_lines
from proxydeck.tui.widgets.header import TabBar, totals_line
from proxydeck.tui.widgets.lines import Lines, Pane, Panes
from proxydeck.tui.widgets.table import Column, RowTable

Row = TypeVar("Row")


class View(StateScreen[None], Generic[Row]):
    """The methods that a subclass overrides read `self.state`, and are called only once it has data."""

    BINDINGS: ClassVar = [*keys.TABLE, *keys.CONFIGURATION]
    AUTO_FOCUS = "RowTable"
    # The tab that it belongs to, or is most like.
    TAB: ClassVar[str]
    # The bindings that a subclass adds. The help and the footer list them apart from the shared ones.
    OWN_BINDINGS: ClassVar[Sequence[Binding]] = ()
    # Whether the cursor stays on the first row as new rows arrive above it.
    FOLLOWS_TOP: ClassVar[bool] = False
    SHOWS_FINDINGS: ClassVar[bool] = False
    SHOWS_LOCKS: ClassVar[bool] = False
    # Whether a key opens it on top of any tab.
    IS_OVERLAY: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        """Textual merges `BINDINGS` with those of the base classes here, so it must be set first."""
        cls.BINDINGS = [*cls.OWN_BINDINGS]
        super().__init_subclass__()

    def __init__(self) -> None:
        super().__init__()
        self.table: RowTable[Row] = RowTable(self.identity, follows_top=self.FOLLOWS_TOP)
        self.detail_pane = Pane("detail")
        self._totals = Pane()
        self.panes: list[Lines] = [self.detail_pane, self._totals]
        self._tabs = TabBar("" if self.IS_OVERLAY else self.TAB)
        self._timeline = Pane()
        self._filled_from: object = None
        self._footer_depends_on: object = None

    # What a subclass says

    def columns(self) -> Sequence[Column[Row]]:
        """Each must have a title of its own."""
        raise NotImplementedError

    def rows(self) -> Sequence[Row]:
        """The rows, in the order that they have until the operator sorts them."""
        raise NotImplementedError

    def identity(self, row: Row) -> Hashable:
        """What stays the same about a row from one snapshot to the next."""
        raise NotImplementedError

    def readings(self) -> Collection[Reading]:
        """The costly tables to poll while the view is shown."""
        return ()

    def unavailable(self) -> str | None:
        """Why the rows cannot be read, if they cannot."""
        return None

    def heading(self) -> Paragraph:
        return keys.TABS[self.TAB]

    def empty(self) -> str:
        return "Nothing to show."

    def detail_title(self, row: Row) -> str:
        return "Detail"

    def detail(self, row: Row) -> Sequence[Paragraph]:
        return ()

    def detail_lines(self, row: Row, width: int) -> Sequence[Line]:
        return paragraphs(self.detail(row), width, hang=2)

    def offers(self, name: str) -> bool:
        """Whether the footer shows the binding with this id just now. The key works either way."""
        needs_row = (binding.id for binding in self.OWN_BINDINGS if binding.group is keys.CHANGES_SERVERS)
        return self.table.selected is not None or name not in needs_row

    def likely_module(self) -> str | None:
        """The module on which the dialogs of load and save start."""
        return None

    def compose_above(self) -> ComposeResult:
        """The widgets above the table."""
        return ()

    def compose_panes(self) -> ComposeResult:
        """The widgets under the table. A subclass also adds its own to `self.panes`."""
        yield self.detail_pane

    def show_panes(self) -> None:
        if (row := self.table.selected) is None:
            self.detail_pane.clear()
        else:
            when_cut = f"{self.key('open')} shows all"
            self.detail_pane.show(partial(self.detail_lines, row), self.detail_title(row), when_cut)

    # Drawing

    def compose_body(self) -> ComposeResult:
        yield self._tabs
        yield self._totals
        with Panes(id="body"):
            yield from self.compose_above()
            yield self.table
            yield from self.compose_panes()
        yield self._timeline

    def key(self, name: str) -> str:
        return self.state.keys.first(name)

    def require_row(self, otherwise: str) -> Row:
        """The selected row. If there is none, the key does nothing but show that message."""
        if (row := self.table.selected) is None:
            raise InputError(otherwise)
        return row

    @property
    def back_hint(self) -> Span:
        return f"  {self.key('back')} goes back", "muted"

    def show(self, state: State) -> None:
        super().show(state)
        self._tabs.show(state)
        self._timeline.show(partial(timeline_lines, state, self.TAB == "cluster"))
        if not state.has_data:
            self.table.label("", _why_no_data(state))
            return
        is_old = state.is_silent(state.snapshot.proxy)
        source = state.shown, state.opened_cluster, state.mode, is_old
        if source != self._filled_from:
            self._filled_from = source
            for widget in (self.table, *self.panes):
                widget.is_faded = is_old
            if self.TAB in ("cluster", "sessions"):
                self._totals.show(partial(totals_line, state.history.service.totals, state.is_rehearsal))
            self.reload()

    def reload(self) -> None:
        """Ask for the columns and the rows again."""
        self.table.column_layout.marks_measured = self.state.is_rehearsal
        self.table.fill(self.columns(), () if self.unavailable() else self.rows())
        self._redraw()

    def _redraw(self) -> None:
        empty: Paragraph = (
            f"No row matches. {self.key('back')} clears the filter." if self.table.filter else self.empty()
        )
        if reason := self.unavailable():
            empty = styled(f"Not available: {reason.rstrip('.')}.", "warning")
        self.table.label(self.heading(), [empty])
        self._show_selection()

    def _show_selection(self) -> None:
        self.show_panes()
        offered = [self.offers(binding.id or "") for binding in self.OWN_BINDINGS], self.state.read_only
        if offered != self._footer_depends_on:
            self._footer_depends_on = offered
            self.refresh_bindings()

    def on_row_table_highlighted(self) -> None:
        if self.state.has_data:
            self._show_selection()

    def on_row_table_opened(self) -> None:
        self.action_open()

    def footer_bindings(self, bindings: list[Binding]) -> list[Binding]:
        """The view's own keys come first. On a view that acts, load and save come before the table's keys."""
        if self.focused not in (self.table, None):
            # A prompt is open, and only its own keys apply.
            return [binding for binding in bindings if binding.id is None]
        acts = any(binding.group is keys.CHANGES_SERVERS for binding in self.OWN_BINDINGS)
        shared = (*keys.CONFIGURATION, *keys.TABLE) if acts else (*keys.TABLE, *keys.CONFIGURATION)
        order = [binding.id for binding in (*self.OWN_BINDINGS, *shared, *keys.GENERAL)]
        if self.TAB == "cluster":
            # Somebody who has been paged starts here, and must find these two also at 80 columns.
            first = {*(binding.id for binding in self.OWN_BINDINGS), "locks", "queries"}
            order.sort(key=lambda name: name not in first)
        allowed = keys.allowed(bindings, self.state.read_only)
        offered = [binding for binding in allowed if not self.state.has_data or self.offers(binding.id or "")]
        return [binding for name in order for binding in offered if binding.id == name]

    # Actions

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return self.state.has_data

    def action_sort(self) -> None:
        self.table.sort_by_next_column()
        self._redraw()

    def action_reverse(self) -> None:
        self.table.reverse()
        self._redraw()

    async def prompt(self, label: str, value: str, take: Callable[[str], None], *, as_typed: bool = False) -> None:
        """Ask for a line of text. See `PromptLine`."""
        from proxydeck.tui.widgets.controls import PromptLine

        await self.mount(PromptLine(label, value, take, as_typed=as_typed))

    async def action_filter(self) -> None:
        await self.prompt("Filter", self.table.filter, self._set_filter, as_typed=True)

    def action_back(self) -> None:
        if self.table.filter:
            self._set_filter("")
        else:
            self.go_back()

    def go_back(self) -> None:
        """What Esc does when there is no filter to clear."""
        if not self.app.is_screen_installed(self):
            self.dismiss()

    def action_open(self) -> None:
        if (row := self.table.selected) is not None:
            self.app.push_screen(Pager(self.detail_title(row), partial(self.detail_lines, row)))

    def action_copy(self) -> None:
        if (row := self.table.selected) is not None:
            self.post_message(CopyText("\t".join(column.text(row) for column in self.table.columns), "the row"))

    def action_load(self) -> None:
        from proxydeck.tui.dialogs import verbs

        self.post_message(verbs.load(self.state, self.likely_module()))

    def action_save(self) -> None:
        from proxydeck.tui.dialogs import verbs

        self.post_message(verbs.save(self.state, self.likely_module()))

    def action_undo(self) -> None:
        from proxydeck.tui.dialogs import verbs

        self.post_message(verbs.undo(self.state))

    def action_recover(self) -> None:
        from proxydeck.tui.dialogs import verbs

        self.post_message(verbs.recover(self.state))

    def _set_filter(self, text: str) -> None:
        self.table.set_filter(text)
        self._redraw()


def _why_no_data(state: State) -> list[Paragraph]:
    if state.latest is None:
        doing = f"Connecting to {listing(state.settings.proxies)}..." if state.is_live else "Opening the recording..."
        return [] if state.problem else [styled(doing, "info")]
    errors = [styled(proxy.error, "critical") for proxy in state.latest.snapshot.proxies if proxy.error]
    return [[badge("NO ANSWER", "critical")], *errors, "", "It is tried again at every refresh."]
