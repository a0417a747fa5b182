"""Textual line filters for terminals that cannot show Unicode or colour."""

from rich.cells import cell_len
from rich.segment import Segment
from textual.color import Color
from textual.filter import LineFilter, NoColor

from proxydeck.tui.abilities import Abilities
from proxydeck.tui.text import BARS, FULL_BAR

_PLAIN = str.maketrans(f"─━│┌┐└┘●•…▲▼{BARS}{FULL_BAR}", "-=|++++O*~^v_.-=+*##")


def filters_for(abilities: Abilities) -> list[LineFilter]:
    filters: list[LineFilter] = [] if abilities.unicode else [AsciiFilter()]
    return filters if abilities.colour else [*filters, NoColor()]


class AsciiFilter(LineFilter):
    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        return [segment if segment.text.isascii() else _in_ascii(segment) for segment in segments]


def _in_ascii(segment: Segment) -> Segment:
    text = "".join(char if char.isascii() else "?" * cell_len(char) for char in segment.text.translate(_PLAIN))
    return segment._replace(text=text)
