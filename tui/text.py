"""Styled text for the widgets on the line API. It is never read as markup, and `fit` makes it printable.

A span's style is a name from the theme (see docs/themes.md), `bold` or `reverse`, or several with spaces between.
"""

import re
from collections.abc import Iterable, Sequence

from rich.cells import cell_len, chop_cells, set_cell_size

from proxydeck.model.text import printable

# Text and style.
Span = tuple[str, str]
Line = Sequence[Span]
Paragraph = str | Line

# A sparkline does not use the full bar, because it would touch the line above.
BARS = "▁▂▃▄▅▆▇"
FULL_BAR = "█"
_WORDS = re.compile(r" +|[^ ]+")


def spans(text: Paragraph) -> Line:
    return [(text, "")] if isinstance(text, str) else text


def styled(text: object, style: str) -> Line:
    return [(str(text), style)]


def labelled(label: str, value: object, is_bad: bool = False) -> Line:
    return [(f"{label} ", "muted"), (str(value), "warning bold" if is_bad else "")]


def badge(text: object, style: str) -> Span:
    """A word that stands out even without colour."""
    return f" {text} ", f"{style} bold reverse"


def role_style(role: str | None) -> str:
    """The style of a hostgroup's part in its definition."""
    return {"backup": "standby", "server": "reader", "config": "muted"}.get(role or "", role or "")


def plain(text: Paragraph) -> str:
    return "".join(printable(part) for part, _ in spans(text))


def width_of(text: str) -> int:
    return len(text) if text.isascii() else cell_len(text)


def length(line: Line) -> int:
    return width_of(plain(line))


def cut(text: str, width: int) -> str:
    """Printable `text` in at most `width` cells, with a mark if some is left out."""
    if width_of(text) <= width:
        return text
    return set_cell_size(text, width - 1) + "…" if width > 0 else ""


def fit(line: Line, width: int, base: str = "") -> list[Span]:
    """The line made printable, and exactly `width` cells wide. `base` goes under the style of each span."""
    fitted = []
    for text, style in line:
        if width <= 0:
            break
        text = printable(text)
        cells = width_of(text)
        fitted.append((text if cells <= width else cut(text, width), f"{base} {style}" if base else style))
        width -= cells
    if width > 0:
        fitted.append((" " * width, base))
    return fitted


def wrap(text: Paragraph, width: int, indent: int = 2, hang: int = 0) -> list[Line]:
    """The text in lines, broken at spaces where there are any. Lines after the first are indented by `hang` more."""
    room = max(1, width - indent - hang - 1)
    lines: list[list[Span]] = [[(" " * indent, "")]]
    left = room + hang
    for part, style in spans(text):
        for word in _WORDS.findall(printable(part)):
            for piece in [word] if width_of(word) <= room else chop_cells(word, room):
                if width_of(piece) > left:
                    lines.append([(" " * (indent + hang), "")])
                    left = room
                    if piece == " ":
                        continue
                last, last_style = lines[-1][-1]
                lines[-1][-1:] = [(last + piece, style)] if style == last_style else [lines[-1][-1], (piece, style)]
                left -= width_of(piece)
    return list(lines)


def paragraphs(texts: Iterable[Paragraph], width: int, indent: int = 2, hang: int = 0) -> list[Line]:
    return [line for text in texts for line in wrap(text, width, indent, hang)]


def join(items: Iterable[Line], gap: str = "  ") -> list[Span]:
    return [span for item in items if item for span in ((gap, ""), *item)][1:]


def hint_line(hints: Iterable[tuple[str, str]]) -> Line:
    """Keys, each followed by what it does."""
    return [*join([(key, "accent"), (f" {label}", "")] for key, label in hints), (" ", "")]


def flow(items: Iterable[Line], width: int, indent: int = 2, gap: int = 3) -> list[Line]:
    """As many whole items on each line as fit."""
    rows: list[list[Line]] = []
    left = 0
    for item in items:
        if (size := length(item)) > left or not rows:
            rows.append([])
            left = width - indent - 1
        rows[-1].append(item)
        left -= size + gap
    return [[(" " * indent, ""), *join(row, " " * gap)] for row in rows]


def spread(left: Line, right: Line, width: int) -> Line:
    """One line with `right` against its right edge. If both do not fit, `left` is cut."""
    return [*fit(left, width - length(right)), *right]


def rule(title: Paragraph, width: int, note: str = "") -> Line:
    end = [(f" {note} ", "muted"), ("──", "rule")] if note else []
    heading = styled(title, "heading") if isinstance(title, str) else title
    start = [("── ", "rule"), *heading, (" ", "")]
    return spread([*start, ("─" * (width - length(start) - length(end)), "rule")], end, width)


def sparkline(values: Iterable[float], width: int) -> str:
    """The latest values, scaled from zero to the largest of them."""
    shown = list(values)[-width:]
    top = max(shown, default=0) or 1
    return "".join(BARS[round(value / top * (len(BARS) - 1))] for value in shown).rjust(width)
