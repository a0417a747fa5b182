"""A view is a table of rows with a pane about the selected one. It gets filter, sort, copy and detail from here.

    class SessionsView(View[Session]):
        name, title = "sessions", "Sessions"
        keys = (Key("kill", "K", "End the selected session", "kill", changes=True),)

        def wanted(self): return [readings.sessions()]
        def unavailable(self): return self.app.snapshot.proxy.why_not(catalog.SESSIONS)
        def columns(self): return [Column("USER", lambda s: s.user), Column("QUERY", lambda s: s.query, shrink=20)]
        def rows(self): return self.app.snapshot.proxy.sessions
        def identity(self, row): return row.id

        def action_kill(self):
            if session := self.selected:
                self.app.propose(Kill(session.id))

Add the class to VIEWS in __init__.py. Its place there is its digit.

- `app.snapshot`, `app.history` and `app.feed.appraisal` are what to show. A view is asked only once they exist.
- `columns` and `rows` are called once for each snapshot, and after each key of the view's own.
- Text is a string or a list of (text, style) pairs: see ../text.py. It is made printable, and is never markup.
- `app.propose(intent)` opens the plan dialog, `app.say(text)` shows a message, and a `DeckError` raised by an action
  is shown as one. For a verb with options of its own, see ../dialogs/verbs.py.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Sequence
from typing import TYPE_CHECKING, ClassVar, Generic, TypeVar

from proxydeck.observe.readings import Reading

from ..dialogs.pager import Pager
from ..dialogs.prompt import Prompt
from ..keys import Key
from ..text import Line, Text, padded, paragraphs, rule, styled
from ..widgets.table import Column, Table

if TYPE_CHECKING:
    from ..app import App

T = TypeVar("T")


class View(ABC, Generic[T]):
    # The action that shows the view is `view_<name>`.
    name: ClassVar[str]
    title: ClassVar[str]
    keys: ClassVar[Sequence[Key]] = ()
    # Lines for `detail` under the table, on the smallest screen. With 0, only Enter shows it.
    detail_height: ClassVar[int] = 0
    # Whether the cursor stays on the first row as new rows arrive above it.
    follows_top: ClassVar[bool] = False

    def __init__(self, app: "App") -> None:
        self.app = app
        self.table: Table[T] = Table(self.identity, follows_top=self.follows_top)
        self._fresh = False

    @abstractmethod
    def columns(self) -> Sequence[Column[T]]:
        """Each with a title of its own."""

    @abstractmethod
    def rows(self) -> Sequence[T]:
        """In the order that they have until the operator sorts them."""

    @abstractmethod
    def identity(self, row: T) -> Hashable:
        """What stays the same about a row from one snapshot to the next."""

    def wanted(self) -> Collection[Reading]:
        """Costly tables to poll while the view is shown."""
        return ()

    def unavailable(self) -> str | None:
        """Why there is nothing to show, as `Proxy.why_not` words it."""
        return None

    def heading(self) -> Text:
        return self.title

    def empty(self) -> str:
        return "Nothing to show."

    def detail_title(self, row: T) -> str:
        return "Detail"

    def detail(self, row: T) -> Sequence[Text]:
        """Paragraphs. By default every column in full, those that do not fit the screen too."""
        return [[(f"{column.title}  ", "muted"), (column.text(row), "")] for column in self.table.columns]

    def offers(self, key: Key) -> bool:
        """Whether the footer shows a key just now."""
        return True

    @property
    def current(self) -> "View[T]":
        """The view that draws and takes the keys: itself, unless it has handed over to another."""
        return self

    @property
    def selected(self) -> T | None:
        self.update()
        return self.table.selected

    def expire(self) -> None:
        """Have `columns` and `rows` asked again."""
        self._fresh = False

    def update(self) -> None:
        if not self._fresh:
            self.table.fill(self.columns(), () if self.unavailable() else self.rows())
            self._fresh = True

    def draw(self, width: int, height: int) -> list[Line]:
        row = self.selected
        if row is None or not self.detail_height:
            return self.draw_table(width, height)
        least = max(self.detail_height + 1, height // 4)
        above = min(height - least, len(self.table.rows) + 3)
        detail = self.draw_detail(row, width)
        note = f"{self.app.keymap.first('open')} shows all" if len(detail) >= height - above else ""
        return [*padded(self.draw_table(width, above), above), rule(self.detail_title(row), width, note), *detail]

    def draw_table(self, width: int, height: int) -> list[Line]:
        self.update()
        if reason := self.unavailable():
            body = paragraphs(["", styled(f"Not available: {reason.rstrip('.')}.", "warning")], width)
        elif self.table.rows:
            body = self.table.draw(width, height - 1, simulated=self.app.simulated)
        elif self.table.total:
            body = paragraphs(["", f"No row matches. {self.app.keymap.first('back')} clears the filter."], width)
        else:
            body = paragraphs(["", self.empty()], width)
        return [rule(self.heading(), width, self.table.position), *body]

    def draw_detail(self, row: T, width: int) -> list[Line]:
        return paragraphs(self.detail(row), width, hang=2)

    def action_down(self) -> None:
        self.table.move(1)

    def action_up(self) -> None:
        self.table.move(-1)

    def action_page_down(self) -> None:
        self.table.move(self.table.page)

    def action_page_up(self) -> None:
        self.table.move(-self.table.page)

    def action_top(self) -> None:
        self.table.move(-len(self.table.rows))

    def action_bottom(self) -> None:
        self.table.move(len(self.table.rows))

    def action_sort(self) -> None:
        self.table.sort_by_next()
        self._reorder()

    def action_reverse(self) -> None:
        self.table.reverse = not self.table.reverse
        self._reorder()

    def action_filter(self) -> None:
        self.app.open(Prompt(self.app, "Filter", self.table.filter, self._set_filter, as_typed=True))

    def action_back(self) -> None:
        self._set_filter("")

    def action_open(self) -> None:
        if (row := self.selected) is not None:
            self.app.open(Pager(self.app, self.detail_title(row), lambda width: self.draw_detail(row, width)))

    def action_copy(self) -> None:
        if (row := self.selected) is not None:
            self.app.copy("\t".join(column.text(row) for column in self.table.columns), "the row")

    def _set_filter(self, text: str) -> None:
        self.table.filter = text.strip()
        self.expire()

    def _reorder(self) -> None:
        self.expire()
        self.update()
        self.action_top()
