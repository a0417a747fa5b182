"""The widgets that show live text. They repaint only what has changed, which keeps the output small."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import groupby, zip_longest

from rich.segment import Segment
from textual.containers import Container
from textual.geometry import Region, Size
from textual.strip import Strip
from textual.widget import Widget

from proxydeck.tui.text import Line, Paragraph, Span, fit, rule, width_of
from proxydeck.tui.theme import DeckTheme

# Most lines are the same at the next refresh.
_fitted = lru_cache(maxsize=256)(fit)
# Gives some text's lines for a width.
LinesFor = Callable[[int], Sequence[Line]]
WHEEL_LINES = 3


class Lines(Widget):
    """A widget on Textual's line API. A subclass writes `lines`, and calls `redraw` when they may have changed."""

    def __init__(self, id: str | None = None) -> None:
        super().__init__(id=id)
        # Whether all is drawn in grey, as data is that has stopped coming.
        self.is_faded = False
        self._content: dict[int, Sequence[Line]] = {}
        self._drawn: list[list[Span]] = []
        # Each line as Textual wants it, with the theme and the spans from which it was made.
        self._strips: dict[int, tuple[DeckTheme, list[Span], Strip]] = {}
        self._drawn_size: Size | None = None
        self._asked_for_height: int | None = None

    def lines(self, width: int) -> Sequence[Line]:
        """All of the content."""
        raise NotImplementedError

    def content(self, width: int) -> Sequence[Line]:
        """`lines`, kept until the next `redraw`."""
        if width not in self._content:
            self._content = {width: self.lines(width)}
        return self._content[width]

    def visible_lines(self, width: int, height: int) -> Sequence[Line]:
        return self.content(width)[:height]

    def full_height(self, width: int) -> int:
        return len(self.content(width))

    def redraw(self) -> None:
        self._content = {}
        self.repaint_changes()
        if self._asked_for_height is not None and self._asked_for_height != self.full_height(self.size.width):
            self.clear_cached_dimensions()
            self.refresh(repaint=False, layout=True)

    def repaint_changes(self) -> None:
        if self._drawn_size != self.size:
            self._drawn_size = None
            self.refresh()
            return
        before = self._drawn
        self._draw()
        ends = map(_end_of_change, before, self._drawn)
        if changed := [Region(0, y, end, 1) for y, end in enumerate(ends) if end]:
            self.refresh(*changed)

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        self._asked_for_height = self.full_height(width)
        return self._asked_for_height

    def render_lines(self, crop: Region) -> list[Strip]:
        """These widgets have no border or padding, so Textual's work on those is skipped."""
        theme = self.app.current_theme
        assert isinstance(theme, DeckTheme)
        if self._drawn_size != self.size:
            self._draw()
        strips = [self._strip(y, theme) for y in crop.line_range]
        for line_filter in self.get_line_filters():
            strips = [strip.apply_filter(line_filter, self.styles.background) for strip in strips]
        return [strip.crop_extend(crop.x, crop.right, theme.style("")) for strip in strips]

    def _strip(self, y: int, theme: DeckTheme) -> Strip:
        spans, kept = self._drawn[y] if y < len(self._drawn) else [], self._strips.get(y)
        if kept is None or kept[0] is not theme or kept[1] != spans:
            runs = groupby(spans, key=lambda span: span[1])
            segments = [Segment("".join(text for text, _ in run), theme.style(names)) for names, run in runs]
            kept = self._strips[y] = theme, spans, Strip([segment for segment in segments if segment.text])
        return kept[2]

    def _draw(self) -> None:
        width, height = self._drawn_size = self.size
        lines = self.visible_lines(width, height)[:height]
        self._drawn = [_fitted(tuple(line), width) for line in (*lines, *[()] * (height - len(lines)))]
        if self.is_faded:
            self._drawn = [[(text, "muted") for text, _ in line] for line in self._drawn]


class Pane(Lines):
    """As much of a text as fits, perhaps under a title. It takes no room while it has nothing to show."""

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


def _end_of_change(old: Line, new: Line) -> int:
    """The cell after the last one that differs, or 0. Textual repaints a line from its start to there."""
    if old == new:
        return 0
    end = sum(width_of(text) for text, _ in new)
    for before, after in zip_longest(reversed(old), reversed(new), fillvalue=("", "")):
        if before != after:
            if before[1] == after[1] and not before[0].strip() and not after[0].strip():
                end -= min(len(before[0]), len(after[0]))
            return end
        end -= width_of(after[0])
    return 0
