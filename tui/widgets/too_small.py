"""The notice that covers a screen while the terminal is too small for it. app.tcss shows and hides it."""

from collections.abc import Sequence

from textual.geometry import Size

from proxydeck.tui.text import Line, paragraphs
from proxydeck.tui.widgets.lines import Lines

MIN_WIDTH, MIN_HEIGHT = 80, 24


def is_too_small(size: Size) -> bool:
    return size.width < MIN_WIDTH or size.height < MIN_HEIGHT


class TooSmall(Lines):
    def visible_lines(self, width: int, height: int) -> Sequence[Line]:
        text = f"proxydeck needs {MIN_WIDTH}x{MIN_HEIGHT}, and this terminal is {width}x{height}."
        return paragraphs([text, "Enlarge it, or quit with Ctrl+C."], width, indent=0)
