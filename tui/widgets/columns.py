"""A table's columns, and how they are fitted to a width by leaving out those that are needed least."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cache, lru_cache
from typing import Any, Generic, TypeVar

from proxydeck.model.text import printable
from proxydeck.tui.text import Line, Span, cut, fit, width_of

T = TypeVar("T")
_GAP = 2
_MARGIN = 3


@dataclass(frozen=True)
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
    """Draws rows. It remembers the widths, which only grow, so that a changing figure does not move its neighbours."""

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
