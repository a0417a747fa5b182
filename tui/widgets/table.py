"""Rows in columns that fit a width: as plain lines, or as a table with a cursor, a filter and a sort order."""

import asyncio
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import KW_ONLY
from functools import cache, lru_cache
from typing import Any, ClassVar, Generic, TypeVar

from textual import events, work
from textual.message import Message

from proxydeck.frozen import frozen
from proxydeck.model.text import printable
from proxydeck.tui import keys
from proxydeck.tui.text import Line, Paragraph, Span, cut, fit, paragraphs, rule, width_of
from proxydeck.tui.widgets.lines import WHEEL_LINES, Lines

T = TypeVar("T")
_GAP = 2
_MARGIN = 3
# The title and the headings.
_LINES_ABOVE_ROWS = 2
# With more rows than this, the text that a filter searches is put together on a thread.
_MANY_ROWS = 500


@frozen
class Column(Generic[T]):
    title: str
    # The value to show and to sort by. None is shown as "-", and sorts last.
    value: Callable[[T], Any]
    # Turns a value into its text.
    show: Callable[[Any], str] = str
    _: KW_ONLY
    style: Callable[[T], str] | None = None
    # A number is aligned right, and sorted largest first.
    number: bool = False
    # When the columns do not fit, those with the highest figure are left out first. With 0, it is always shown.
    spare: int = 0
    # Long text may be cut down to this many cells before any column is left out.
    shrink: int | None = None
    # A figure that is measured on real servers. A rehearsal makes it up, and so marks it with "~".
    measured: bool = False

    def text(self, row: T) -> str:
        return self._text_of(self.value(row))

    def texts(self, rows: Iterable[T]) -> Iterator[str]:
        """The text of many rows. Values repeat, and each is formatted only once."""
        return map(cache(self._text_of), map(self.value, rows))

    def _text_of(self, value: object) -> str:
        return "-" if value is None else printable(self.show(value))


class ColumnLayout(Generic[T]):
    """Draws rows, and leaves out the columns that are needed least if not all fit.

    It remembers the widths, which only grow, so that a changing figure does not move its neighbours.
    """

    def __init__(self, columns: Sequence[Column[T]] = ()) -> None:
        self.columns = columns
        # The columns that fitted when the rows were last drawn.
        self.shown: Sequence[Column[T]] = ()
        self.marks_measured = False
        self._widest: dict[str, int] = {}

    def use(self, columns: Sequence[Column[T]]) -> None:
        if [column.title for column in columns] != [column.title for column in self.columns]:
            self._widest.clear()
        self.columns = columns

    def forget_text_widths(self) -> None:
        """Let the columns of text become narrower again, so that those that they pushed out can come back."""
        for column in self.columns:
            if not column.number:
                self._widest.pop(column.title, None)

    def draw(
        self, rows: Sequence[T], width: int, cursor: int | None = None, arrow: tuple[str, str] | None = None
    ) -> list[Line]:
        """The headings and the rows. `arrow` is the title of the column that they are sorted by, and its mark."""
        cells = {column.title: self._cells(column, rows, arrow) for column in self.columns}
        for title, texts in cells.items():
            self._widest[title] = max(self._widest.get(title, 0), *map(width_of, texts))
        widths = self._widths(width)
        by_column = [_spans(column, cells[column.title], widths[column.title], rows) for column in self.shown]
        lines: list[Line] = [[(" ", "accent"), *(spans[y] for spans in by_column)] for y in range(len(rows) + 1)]
        if cursor is not None and 0 <= cursor < len(rows):
            lines[cursor + 1] = fit([(">", "accent"), *lines[cursor + 1][1:]], width, "selected")
        return lines

    def _cells(self, column: Column[T], rows: Sequence[T], arrow: tuple[str, str] | None) -> list[str]:
        mark = arrow[1] if arrow and arrow[0] == column.title else ""
        texts = [printable(column.title) + mark, *map(column.text, rows)]
        if self.marks_measured and column.measured:
            return [text if text == "-" else f"~{text}" for text in texts]
        return texts

    def _widths(self, width: int) -> dict[str, int]:
        def least(column: Column[T]) -> int:
            return min(self._widest[column.title], column.shrink or width)

        room = width - _MARGIN + _GAP
        widths: dict[str, int] = {}
        for column in sorted(self.columns, key=lambda column: column.spare):
            if column.spare and least(column) + _GAP > room:
                break
            widths[column.title] = least(column)
            room -= least(column) + _GAP
        self.shown = [column for column in self.columns if column.title in widths]
        for column in self.shown:
            more = max(0, min(room, self._widest[column.title] - widths[column.title]))
            widths[column.title] += more
            room -= more
        for _ in range(-room if widths else 0):
            widths[max(widths, key=widths.__getitem__)] -= 1
        return widths


def _spans(column: Column[T], texts: Sequence[str], width: int, rows: Sequence[T]) -> list[Span]:
    """A column's heading and cells."""
    styles = ["heading", *(map(column.style, rows) if column.style else [""] * len(rows))]
    return [(_padded(text, width, column.number), style) for text, style in zip(texts, styles, strict=True)]


@lru_cache(maxsize=1024)
def _padded(text: str, width: int, is_number: bool) -> str:
    text = cut(text, width)
    space = " " * (width - width_of(text))
    return f" {space}{text} " if is_number else f" {text}{space} "


def grid(columns: Sequence[Column[T]], rows: Sequence[T], width: int) -> list[Line]:
    """A few rows as plain lines, with no cursor."""
    return ColumnLayout(columns).draw(rows, width)


def rate(value: float) -> str:
    return f"{value:.1f}" if 0 < value < 10 else f"{value:.0f}"


def milliseconds(value: float) -> str:
    return f"{value:.1f} ms"


class RowTable(Lines, Generic[T], can_focus=True):
    """It formats only the rows in sight, unlike Textual's DataTable.

    The cursor stays on its row when rows move. With `follows_top`, a cursor on the first row stays at the top.
    """

    BINDINGS: ClassVar = [*keys.MOVING]

    class Highlighted(Message):
        """The cursor is on another row."""

    class Opened(Message):
        """The selected row was double-clicked."""

    def __init__(self, identity: Callable[[T], Hashable], *, follows_top: bool = False) -> None:
        super().__init__()
        self.column_layout: ColumnLayout[T] = ColumnLayout()
        # The rows that pass the filter, in the order shown.
        self.rows: Sequence[T] = ()
        self.cursor = 0
        self.filter = ""
        self._identity = identity
        self._follows_top = follows_top
        self.all_rows: Sequence[T] = ()
        self._searched: list[str] | None = None
        self._order: Sequence[int] | None = None
        # The filter that `rows` has passed. It trails `filter` while a large table is being searched.
        self._filtered_by = ""
        self._sorted_by: str | None = None
        self._is_reversed = False
        self._top = 0
        self._title: Paragraph = ""
        self._when_empty: Sequence[Paragraph] = ()

    @property
    def columns(self) -> Sequence[Column[T]]:
        return self.column_layout.columns

    @property
    def selected(self) -> T | None:
        return self.rows[self.cursor] if self.rows else None

    @property
    def page(self) -> int:
        return max(1, self.size.height - _LINES_ABOVE_ROWS)

    def fill(self, columns: Sequence[Column[T]], rows: Sequence[T]) -> None:
        self.column_layout.use(columns)
        self.all_rows, self._searched, self._order = rows, None, None
        self._arrange()

    def label(self, title: Paragraph, when_empty: Sequence[Paragraph]) -> None:
        """Set the title, and the text that stands in place of the rows while there are none."""
        self._title, self._when_empty = title, when_empty
        self.redraw()

    def set_filter(self, text: str) -> None:
        self.filter = text.strip()
        self._arrange()

    def sort_by_next_column(self) -> None:
        """Go through the columns in sight, and then back to the order in which the rows were given."""
        titles = [column.title for column in self.column_layout.shown or self.columns]
        self._sorted_by, self._is_reversed, self._order = next_in_turn(titles, self._sorted_by), False, None
        self._arrange(keep_selection=False)

    def reverse(self) -> None:
        self._is_reversed, self._order = not self._is_reversed, None
        self._arrange(keep_selection=False)

    def move_to(self, index: int) -> None:
        self.cursor = max(0, min(len(self.rows) - 1, index))
        self.repaint_changes()
        self.post_message(self.Highlighted())

    def action_move(self, rows: int) -> None:
        self.move_to(self.cursor + rows)

    def action_move_pages(self, pages: int) -> None:
        self.move_to(self.cursor + pages * self.page)

    def action_top(self) -> None:
        self.move_to(0)

    def action_bottom(self) -> None:
        self.move_to(len(self.rows))

    def on_click(self, event: events.Click) -> None:
        index = self._top + event.y - _LINES_ABOVE_ROWS
        if self._top <= index < len(self.rows):
            self.move_to(index)
            if event.chain == 2:
                self.post_message(self.Opened())

    def on_mouse_scroll_down(self) -> None:
        self.move_to(self.cursor + WHEEL_LINES)

    def on_mouse_scroll_up(self) -> None:
        self.move_to(self.cursor - WHEEL_LINES)

    def lines(self, width: int) -> Sequence[Line]:
        return paragraphs(["", *self._when_empty, ""], width)

    def full_height(self, width: int) -> int:
        return _LINES_ABOVE_ROWS + len(self.rows) if self.rows else 1 + len(self.content(width))

    def visible_lines(self, width: int, height: int) -> Sequence[Line]:
        title = [rule(self._title, width, self._position())] if self._title else []
        if not self.rows:
            return [*title, *self.content(width)]
        self._top = max(0, self.cursor - self.page + 1, min(self._top, self.cursor, len(self.rows) - self.page))
        if len(self.rows) <= self.page:
            # In a table that scrolls, the columns would jump with every row that comes into sight.
            self.column_layout.forget_text_widths()
        column = self._sort_column
        arrow = (column.title, "▼" if column.number != self._is_reversed else "▲") if column else None
        rows = self.rows[self._top : self._top + self.page]
        return [*title, *self.column_layout.draw(rows, width, self.cursor - self._top, arrow)]

    def _position(self) -> str:
        """Where the cursor is, and what hides rows."""
        found = f"{len(self.rows)} of {len(self.all_rows)}" if self._filtered_by == self.filter else "searching"
        parts = [f"filter {self.filter!r}: {found}"] if self.filter else []
        if len(self.rows) > self.page:
            parts.append(f"row {self.cursor + 1} of {len(self.rows)}")
        return ", ".join(parts)

    @property
    def _sort_column(self) -> Column[T] | None:
        return next((column for column in self.columns if column.title == self._sorted_by), None)

    def _arrange(self, keep_selection: bool = True) -> None:
        if self.filter and self._searched is None:
            if len(self.all_rows) > _MANY_ROWS:
                self._prepare_search()
                return
            self._searched = _searched_text(self.columns, self.all_rows)
        kept = self.selected if keep_selection and (self.cursor or not self._follows_top) else None
        self.rows, self._filtered_by = self._matching(self._sorted_indexes()), self.filter
        before, self.cursor = self.cursor, 0 if kept is None else self._index_of(self._identity(kept))
        if self._top:
            self._top += self.cursor - before

    def _index_of(self, identity: Hashable) -> int:
        """If that row has gone, the cursor keeps its place."""
        place = max(0, min(self.cursor, len(self.rows) - 1))
        if self.rows and self._identity(self.rows[place]) == identity:
            return place
        return next((index for index, row in enumerate(self.rows) if self._identity(row) == identity), place)

    @work(exclusive=True)
    async def _prepare_search(self) -> None:
        """The rows on screen stay as they are until this is done."""
        rows = self.all_rows
        searched = await asyncio.to_thread(_searched_text, self.columns, rows)
        if rows is self.all_rows:
            self._searched = searched
            self._arrange()
            self.redraw()
            self.post_message(self.Highlighted())

    def _matching(self, indexes: Sequence[int]) -> Sequence[T]:
        for word in self.filter.lower().split():
            indexes = [index for index in indexes if self._searched and word in self._searched[index]]
        return list(map(self.all_rows.__getitem__, indexes))

    def _sorted_indexes(self) -> Sequence[int]:
        """The order of `all_rows`. It is kept, so that typing a filter does not sort them again."""
        if self._order is None:
            column, everything = self._sort_column, range(len(self.all_rows))
            if column is None:
                self._order = everything[::-1] if self._is_reversed else everything
            else:
                values = list(map(column.value, self.all_rows))
                known = [index for index in everything if values[index] is not None]
                known.sort(key=values.__getitem__, reverse=column.number != self._is_reversed)
                self._order = known + [index for index in everything if values[index] is None]
        return self._order


def next_in_turn(choices: Sequence[T], current: T | None) -> T | None:
    """The choice after `current`. None comes between the last and the first, and after one that has gone."""
    order = [None, *choices]
    return order[(order.index(current) + 1) % len(order)] if current in order else None


def _searched_text(columns: Sequence[Column[T]], rows: Sequence[T]) -> list[str]:
    """Each row as one text. Measured figures are left out, because a row would come and go as they changed."""
    texts = [column.texts(rows) for column in columns if not column.measured]
    return [" ".join(cells).lower() for cells in zip(*texts, strict=True)]
