"""What the terminal can show, as far as the environment tells."""

import os
import sys
from typing import NamedTuple

# Their fonts lack some of the characters that the console draws with.
_BARE_TERMINALS = ("linux", "vt", "ansi", "cons")


class Abilities(NamedTuple):
    unicode: bool = True
    colour: bool = True
    many_colours: bool = True

    @property
    def default_theme(self) -> str:
        return "dark" if self.colour and self.many_colours else "16-colour"


def detect() -> Abilities:
    term = os.environ.get("TERM", "")
    many = "256" in term or term.endswith(("direct", "kitty")) or os.environ.get("COLORTERM") in ("truecolor", "24bit")
    colour = not os.environ.get("NO_COLOR") and not term.startswith("vt")
    return Abilities(_is_utf8() and not term.startswith(_BARE_TERMINALS), colour, many)


def _is_utf8() -> bool:
    # Under the C locale Python turns on its UTF-8 mode and sets LC_CTYPE itself, which says nothing of the terminal.
    coerced = sys.flags.utf8_mode and os.environ.get("LC_CTYPE") == "C.UTF-8"
    names = ("LC_ALL", "LANG") if coerced else ("LC_ALL", "LC_CTYPE", "LANG")
    locale = next(filter(None, map(os.environ.get, names)), "C")
    return "utf8" in locale.lower().replace("-", "")
