"""The tables and views that only the writer answers rightly, though a SELECT from one looks harmless."""

import re
from collections.abc import Iterable
from functools import lru_cache

from proxydeck.model.stored_programs import NodePrograms, Program, ProgramKind, any_of, reaching

_QUOTED_NAME = re.compile("`[^`]*`")
WRITES = r"\b(?:(?:INSERT|REPLACE)\b(?!\s*\()|(?:UPDATE|DELETE)\b)"
# What uses a lock, or sets or reads something that only the session's own connection knows.
ASKS_THE_SESSION = (
    r"\b(?:(?:GET|RELEASE|RELEASE_ALL|IS_FREE|IS_USED)_LOCKS?|ROW_COUNT|FOUND_ROWS|LAST_INSERT_ID|CONNECTION_ID|LASTVAL)"
    r"\s*\(|\bPREVIOUS\s+VALUE\b|\b(?:SET|INTO)\s+@\w|@\w+\s*:="
)
# These schemas differ from node to node.
NODES_OWN = "information_schema|performance_schema|mysql|sys"
READS_NODES_OWN = rf"(?<![\w$])(?:{NODES_OWN})`? ?\."
_NEEDS_WRITER = (
    rf"{WRITES}|{ASKS_THE_SESSION}|(?<!@)@(?!@)|\b(?:TEMPORARY|FOR\s+SHARE|LOCK\s+IN|VALUE\s+FOR|NEXTVAL|SETVAL)\b"
)


def writer_only_names(nodes: Iterable[NodePrograms]) -> list[str]:
    """The tables whose rows Galera does not copy, and the views that read one or that need the writer.

    The functions that a reader would answer wrongly and without an error are listed too, since a new view may use one.
    """
    nodes = list(nodes)
    called = frozenset(each for node in nodes for each in node.programs if each.kind is not ProgramKind.TRIGGER)
    return list(_names(frozenset(name for node in nodes for name in node.unreplicated), called))


@lru_cache(maxsize=32)
def _names(tables: frozenset[str], called: frozenset[Program]) -> list[str]:
    """This is asked at every refresh, and the nodes are read far less often."""
    mention = any_of(tables) if tables else ""

    def with_code(pattern: str, kind: ProgramKind, reading: str = "") -> set[str]:
        def test(program: Program) -> object:
            code = _QUOTED_NAME.sub("x", program.code)
            reads = reading and re.search(reading, program.body, re.IGNORECASE | re.ASCII)
            return reads or re.search(pattern, code, re.IGNORECASE)

        return {program.name for program in reaching(called, test) if program.kind is kind}

    views = with_code(_NEEDS_WRITER, ProgramKind.VIEW, f"{READS_NODES_OWN}|{mention}" if tables else READS_NODES_OWN)
    functions = with_code(ASKS_THE_SESSION, ProgramKind.FUNCTION, mention)
    return sorted({*tables, *views, *(functions - with_code(WRITES, ProgramKind.FUNCTION))})


def functions_with_effects(nodes: Iterable[NodePrograms]) -> set[str]:
    """The stored functions that write, lock or depend on the session, however indirectly."""
    programs = {program for node in nodes for program in node.programs if program.kind is not ProgramKind.TRIGGER}
    found = reaching(programs, lambda each: re.search(_NEEDS_WRITER, _QUOTED_NAME.sub("x", each.code), re.IGNORECASE))
    return {program.name for program in found if program.kind is ProgramKind.FUNCTION}
