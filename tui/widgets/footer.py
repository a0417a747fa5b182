"""The last line: the keys that matter here."""

from collections.abc import Sequence

from ..text import Line, fit, join, length, spread

# A key as it is shown, and what it does.
Hint = tuple[str, str]


def hint_line(hints: Sequence[Hint]) -> Line:
    return join([(key, "accent"), (f" {label}", "")] for key, label in hints)


def footer(hints: Sequence[Hint], always: Sequence[Hint], width: int) -> Line:
    """As many of `hints` as fit beside `always`."""
    right = [("  ", ""), *hint_line(always), (" ", "")]
    shown = list(hints)
    while shown and 1 + length(hint_line(shown)) + length(right) > width:
        shown.pop()
    return fit(spread([(" ", ""), *hint_line(shown)], right, width), width, "bar")
