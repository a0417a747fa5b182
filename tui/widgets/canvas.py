"""The one Textual widget. It is given the whole screen as lines, and repaints only what differs."""

from collections.abc import Sequence
from itertools import groupby, zip_longest

from rich.segment import Segment
from rich.style import Style
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from proxydeck.themes.loader import Theme

from ..abilities import Abilities
from ..text import BARS, Line, Span, fit, width_of

_ASCII = str.maketrans(f"─━●…▲▼{BARS}", "-=O~^v_.-=+*#")


class Canvas(Widget):
    DEFAULT_CSS = "Canvas { width: 100%; height: 100%; }"

    def __init__(self, abilities: Abilities) -> None:
        super().__init__()
        self._abilities = abilities
        self._setting: tuple[Theme | None, int, int] = None, 0, 0
        self._named: dict[str, Style] = {}
        self._given: Sequence[Line] = ()
        self._fitted: list[list[Span]] = []
        self._strips: list[Strip] = []

    def show(self, lines: Sequence[Line], width: int, theme: Theme) -> None:
        whole = (theme, width, len(lines)) != self._setting
        if whole:
            self._setting, self._named = (theme, width, len(lines)), {}
            self._fitted, self._strips = [[] for _ in lines], [Strip.blank(width) for _ in lines]
        changed = []
        for y, line in enumerate(lines):
            if whole or line != self._given[y]:
                fitted = fit(line, width)
                if end := _end_of_change(self._fitted[y], fitted):
                    self._fitted[y], self._strips[y] = fitted, self._strip(fitted, width, theme)
                    changed.append(Region(0, y, end, 1))
        self._given = lines
        if whole:
            self.refresh()
        elif changed:
            self.refresh(*changed)

    def render_lines(self, crop: Region) -> list[Strip]:
        """In place of Textual's own, which would add the borders, padding and filters that we have none of."""
        strips = (self._strips[y] if y < len(self._strips) else Strip.blank(0) for y in crop.line_range)
        return [strip.crop_extend(crop.x, crop.right, None) for strip in strips]

    def _strip(self, line: Line, width: int, theme: Theme) -> Strip:
        runs = groupby(line, key=lambda span: span[1])
        texts = ((self._spell("".join(text for text, _ in run)), names) for names, run in runs)
        return Strip([Segment(text, self._style(names, theme)) for text, names in texts if text], width)

    def _spell(self, text: str) -> str:
        if self._abilities.unicode or text.isascii():
            return text
        return "".join(char if char.isascii() else "?" * width_of(char) for char in text.translate(_ASCII))

    def _style(self, names: str, theme: Theme) -> Style:
        if names not in self._named:
            parts = (theme.styles[name] if name in theme.styles else Style.parse(name) for name in names.split())
            style = Style.chain(theme.styles["text"], *parts)
            self._named[names] = style if self._abilities.colour else style.without_color
        return self._named[names]


def _end_of_change(old: Line, new: Line) -> int:
    """The cell after the last one that differs, or 0. Textual repaints a line from its start to there."""
    end = sum(width_of(text) for text, _ in new)
    for before, after in zip_longest(reversed(old), reversed(new), fillvalue=("", "")):
        if before != after:
            if before[1] == after[1] and not before[0].strip() and not after[0].strip():
                end -= min(len(before[0]), len(after[0]))
            return end
        end -= width_of(after[0])
    return 0
