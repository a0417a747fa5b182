"""Turns a theme file into a Textual theme."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from rich.color import Color, ColorType
from rich.style import Style
from textual.theme import BUILTIN_THEMES, Theme

from proxydeck.themes.loader import ThemeFile

_ANSI_NAMES = ("black", "red", "green", "yellow", "blue", "magenta", "cyan", "white")
_ATTRIBUTES = {word: Style.parse(word) for word in ("bold", "dim", "italic", "underline", "reverse", "strike")}


@dataclass
class DeckTheme(Theme):
    """For each name in the file, app.tcss gets the variables `$NAME-color`, `$NAME-background` and `$NAME-style`."""

    styles: Mapping[str, Style] = field(default_factory=dict)
    _combined: dict[str, Style] = field(default_factory=dict)

    def style(self, names: str) -> Style:
        """The style of a span of text, such as "warning bold". See text.py.

        An unknown name adds nothing, so that no word from a server can end the console.
        """
        if names not in self._combined:
            parts = (self.styles.get(name) or _ATTRIBUTES.get(name, Style.null()) for name in names.split())
            self._combined[names] = Style.chain(self.styles["text"], *parts)
        return self._combined[names]


def textual_theme(file: ThemeFile, colour: bool) -> DeckTheme:
    """It is an ANSI theme, so that Textual passes on the terminal's own colours and blends nothing."""
    styles = file.styles if colour else {part: style.without_color for part, style in file.styles.items()}
    text = styles["text"]
    variables = {}
    for part, style in styles.items():
        variables[f"{part}-color"] = _css_colour(style.color or text.color)
        variables[f"{part}-background"] = _css_colour(style.bgcolor or text.bgcolor)
        variables[f"{part}-style"] = " ".join(word for word in _ATTRIBUTES if getattr(style, word)) or "none"
    foreground, background = variables["text-color"], variables["text-background"]
    return DeckTheme(
        # Textual applies a theme only if its name is new, and the file may have been edited since it was last used.
        f"proxydeck-{abs(hash(tuple(styles.items())))}",
        primary=variables["accent-color"],
        warning=variables["warning-color"],
        error=variables["critical-color"],
        success=variables["good-color"],
        foreground=foreground,
        background=background,
        ansi=True,
        variables={**BUILTIN_THEMES["ansi-dark"].variables, **variables},
        styles=styles,
    )


def _css_colour(colour: Color | None) -> str:
    if colour is None or colour.is_default:
        return "ansi_default"
    if colour.type is ColorType.STANDARD and colour.number is not None:
        return f"ansi_{'bright_' * (colour.number >= 8)}{_ANSI_NAMES[colour.number % 8]}"
    return colour.get_truecolor().hex
