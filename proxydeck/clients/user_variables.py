"""Which user variables SQL code sets, and which it takes over from whatever ran before it."""

import re
from collections.abc import Set
from typing import NamedTuple

from proxydeck.clients.session_state import AFTER_INTO, BRACKETS, GAP, PART_OF_SET, VARIABLE, search

_BEFORE_TARGET = rf"(?:{AFTER_INTO}|\bSET\b{PART_OF_SET}*+{GAP})\z(?(DEFINE){BRACKETS})"


class Uses(NamedTuple):
    assigned: Set[str]
    # Those that the code reads before it has given them a value.
    inherited: Set[str]


def uses_in(code: str) -> Uses:
    assigned: set[str] = set()
    inherited: set[str] = set()
    for statement in code.upper().split(";"):
        targets = set()
        for found in re.finditer(VARIABLE, statement):
            before, after = statement[: found.start()], statement[found.end() :]
            if after.lstrip().startswith(":=") or search(_BEFORE_TARGET, before):
                targets.add(found[0])
            elif found[0] not in assigned:
                inherited.add(found[0])
        assigned |= targets
    return Uses(assigned, inherited)


def names_in(text: str) -> list[str]:
    """The user variables that the text names."""
    return re.findall(VARIABLE, text.upper())
