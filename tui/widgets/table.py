"""A table that formats only the rows in sight, and fits any width by leaving out its least needed columns."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from proxydeck.model.text import printable

from ..text import Line, cut, fit, width_of

T = TypeVar("T")
_GAP = 2
_MARGIN = 3


@dataclass(frozen=True)
class Column(Generic[T]):
    title: str
    # What is sorted by. None is shown as "-" and sorts last.
    value: Callable[[T], Any]
    # From a value to its text.
    show: Callable[[Any], str] = str
    style: Callable[[T], str] | None = None
    # A figure: aligned right, and sorted largest first.
    number: bool = False
    # When columns do not fit, those with the highest figure go first. 0 never goes.
    spare: int = 0
    # Long text: it may be cut down to this many cells before any column is left out.
    shrink: int | None = None
    # A figure that a rehearsal makes up, and so marks with "~".
    measured: bool = False

    def text(self, row: T) -> str:
        value = self.value(row)
        return "-" if value is None else printable(self.show(value))


class Table(Generic[T]):
    """The cursor stays on its row when rows move. Until it is first moved, `follows_top` keeps it on the first."""

    def __init__(self, identity: Callable[[T], Hashable], *, follows_top: bool = False) -> None:
        self.columns: Sequence[Column[T]] = ()
        self.rows: Sequence[T] = ()
        self.total = 0
        self.cursor = 0
        self.filter = ""
        self.sort: str | None = None
        self.reverse = False
        self.page = 1
        self._identity = identity
        self._follows_top = follows_top
        self._top = 0
        self._shown: list[Column[T]] = []
        # Columns only widen, so that a changing figure does not shift its neighbours.
        self._widths: dict[str, int] = {}

    @property
    def selected(self) -> T | None:
        return self.rows[self.cursor] if self.rows else None

    @property
    def position(self) -> str:
        """Where the cursor is and what hides rows, if there is anything to say."""
        parts = [f"filter {self.filter!r}: {len(self.rows)} of {self.total}"] if self.filter else []
        if len(self.rows) > self.page:
            parts.append(f"row {self.cursor + 1} of {len(self.rows)}")
        return ", ".join(parts)

    def fill(self, columns: Sequence[Column[T]], rows: Sequence[T]) -> None:
        held = None if self._follows_top and not self.cursor else self.selected
        if [column.title for column in columns] != [column.title for column in self.columns]:
            self._widths.clear()
        self.columns, self.total = columns, len(rows)
        self.rows = self._sorted(self._matching(rows))
        self.move(0)
        if held is not None:
            before = self.cursor
            self.select(self._identity(held))
            self._top += self.cursor - before if self._top else 0

    def select(self, identity: Hashable) -> None:
        if self.selected is None or self._identity(self.selected) != identity:
            self.cursor = next((i for i, row in enumerate(self.rows) if self._identity(row) == identity), self.cursor)

    def move(self, by: int) -> None:
        self.cursor = max(0, min(len(self.rows) - 1, self.cursor + by))

    def sort_by_next(self) -> None:
        """Through the columns in sight, and then back to the view's own order."""
        titles = [None, *(column.title for column in self._shown or self.columns)]
        self.sort = titles[(titles.index(self.sort) + 1) % len(titles)] if self.sort in titles else None
        self.reverse = False

    def draw(self, width: int, height: int, *, simulated: bool = False, cursor: bool = True) -> list[Line]:
        """The headings, and as many rows as fit under them."""
        self.page = max(1, height - 1)
        self._top = max(0, self.cursor - self.page + 1, min(self._top, self.cursor, len(self.rows) - self.page))
        rows = self.rows[self._top : self._top + self.page]
        cells = {column.title: self._cells(column, rows, simulated) for column in self.columns}
        for title, texts in cells.items():
            self._widths[title] = max(self._widths.get(title, 0), *map(width_of, texts))
        widths = self._layout(width)
        lines: list[Line] = []
        for index in range(len(rows) + 1):
            chosen = cursor and index > 0 and self._top + index - 1 == self.cursor
            line = [(">" if chosen else " ", "accent")]
            for column in self._shown:
                text = cut(cells[column.title][index], widths[column.title])
                space = " " * (widths[column.title] - width_of(text))
                style = "heading" if not index else column.style(rows[index - 1]) if column.style else ""
                line.append((f" {space}{text} " if column.number else f" {text}{space} ", style))
            lines.append(fit(line, width, "selected") if chosen else line)
        return lines

    def _cells(self, column: Column[T], rows: Sequence[T], simulated: bool) -> list[str]:
        title = printable(column.title)
        if column.title == self.sort:
            title += "▼" if column.number != self.reverse else "▲"
        texts = [title, *map(column.text, rows)]
        if simulated and column.measured:
            return [text if text == "-" else f"~{text}" for text in texts]
        return texts

    def _layout(self, width: int) -> dict[str, int]:
        def least(column: Column[T]) -> int:
            return min(self._widths[column.title], column.shrink or width)

        room = width - _MARGIN + _GAP
        widths: dict[str, int] = {}
        for column in sorted(self.columns, key=lambda column: column.spare):
            if column.spare and least(column) + _GAP > room:
                break
            widths[column.title] = least(column)
            room -= least(column) + _GAP
        self._shown = [column for column in self.columns if column.title in widths]
        for column in self._shown:
            more = max(0, min(room, self._widths[column.title] - widths[column.title]))
            widths[column.title] += more
            room -= more
        for _ in range(-room):
            widths[max(widths, key=widths.__getitem__)] -= 1
        return widths

    def _matching(self, rows: Sequence[T]) -> Sequence[T]:
        """Figures are not searched: a row would come and go as they changed."""
        words = self.filter.lower().split()
        if not words:
            return rows
        searched = [column for column in self.columns if not column.measured]
        texts = (" ".join([column.text(row) for column in searched]).lower() for row in rows)
        return [row for row, text in zip(rows, texts, strict=True) if all(word in text for word in words)]

    def _sorted(self, rows: Sequence[T]) -> Sequence[T]:
        column = next((column for column in self.columns if column.title == self.sort), None)
        if column is None:
            return rows[::-1] if self.reverse else rows
        known = [row for row in rows if column.value(row) is not None]
        known.sort(key=column.value, reverse=column.number != self.reverse)
        return known + [row for row in rows if column.value(row) is None]


def grid(columns: Sequence[Column[T]], rows: Sequence[T], width: int) -> list[Line]:
    """All of a few rows, with no cursor."""
    table: Table[T] = Table(id)
    table.fill(columns, rows)
    return table.draw(width, len(rows) + 1, cursor=False)


def rate(value: float) -> str:
    return f"{value:.1f}" if 0 < value < 10 else f"{value:.0f}"


def milliseconds(value: float) -> str:
    return f"{value:.1f} ms"
