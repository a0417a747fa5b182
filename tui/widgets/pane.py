"""Text under a title: a pane that shows as much as fits, and one that scrolls."""

from collections.abc import Sequence

from textual.containers import Container

from proxydeck.tui.text import Line, Paragraph, rule
from proxydeck.tui.widgets.lines import Lines, LinesFor

WHEEL_LINES = 3


class Pane(Lines):
    """It takes no room while it has nothing to show."""

    def __init__(self, id: str | None = None) -> None:
        super().__init__(id)
        self._text: LinesFor = lambda width: ()
        self._title: Paragraph = ""
        self._when_cut = ""

    def show(self, text: LinesFor, title: Paragraph = "", when_cut: str = "") -> None:
        """`when_cut` is a note beside the title for when the text does not fit, such as "Enter shows all"."""
        self._text, self._title, self._when_cut = text, title, when_cut
        self.redraw()

    def clear(self) -> None:
        self.show(lambda width: ())

    def lines(self, width: int) -> Sequence[Line]:
        return self._text(width)

    def full_height(self, width: int) -> int:
        return len(self.content(width)) + bool(self._title)

    def visible_lines(self, width: int, height: int) -> Sequence[Line]:
        text = self.content(width)
        if not self._title:
            return text
        return [rule(self._title, width, self._when_cut if len(text) >= height else ""), *text[:height]]


class ScrollingPane(Pane):
    """Its title stays in place, and says which lines are in sight."""

    _top = 0

    @property
    def page(self) -> int:
        return max(1, self.size.height - 1)

    def scroll_by(self, lines: int) -> None:
        self._top = max(0, self._top + lines)
        self.repaint_changes()

    def scroll_to_top(self) -> None:
        self.scroll_by(-self._top)

    def scroll_to_bottom(self) -> None:
        self.scroll_by(len(self.content(self.size.width)))

    def visible_lines(self, width: int, height: int) -> Sequence[Line]:
        text = self.content(width)
        self._top = max(0, min(self._top, len(text) - self.page))
        end = min(len(text), self._top + self.page)
        note = f"lines {self._top + 1}-{end} of {len(text)}" if len(text) > self.page else ""
        return [rule(self._title, width, note), *text[self._top : end]]

    def on_mouse_scroll_down(self) -> None:
        self.scroll_by(WHEEL_LINES)

    def on_mouse_scroll_up(self) -> None:
        self.scroll_by(-WHEEL_LINES)


class Panes(Container):
    """A container of panes. Being blank, it spares Textual the work of drawing a background line by line."""

    BLANK = True
