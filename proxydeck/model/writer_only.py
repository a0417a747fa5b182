"""The tables and views that only the writer answers rightly, though a SELECT from one looks harmless."""

import re
from collections.abc import Collection, Iterable

from proxydeck.model.stored_programs import NodePrograms, Program, ProgramKind, reaching

_QUOTED_NAME = re.compile("`[^`]*`")
# A write, a lock, or something that only the session's own connection knows.
_NEEDS_WRITER = re.compile(
    r"(?<!@)@(?!@)|\b(?:(?:INSERT|REPLACE)\b(?!\s*\()|(?:UPDATE|DELETE|TEMPORARY|FOR\s+SHARE|LOCK\s+IN|VALUE\s+FOR)\b"
    r"|(?:\w+_LOCKS?|ROW_COUNT|FOUND_ROWS|LAST_INSERT_ID|CONNECTION_ID|NEXTVAL|LASTVAL|SETVAL)\s*\()",
    re.IGNORECASE,
)


def writer_only_names(nodes: Iterable[NodePrograms]) -> list[str]:
    """The tables whose rows Galera does not copy, and the views that read one or that need the writer."""
    nodes = list(nodes)
    tables = {name for node in nodes for name in node.unreplicated}
    mention = re.compile(any_of(tables), re.IGNORECASE | re.ASCII)

    def needs_writer(program: Program) -> object:
        return _NEEDS_WRITER.search(_QUOTED_NAME.sub("x", program.code)) or (tables and mention.search(program.body))

    called = {program for node in nodes for program in node.programs if program.kind is not ProgramKind.TRIGGER}
    return sorted({*tables, *(each.name for each in reaching(called, needs_writer) if each.kind is ProgramKind.VIEW)})


def any_of(names: Collection[str]) -> str:
    """A pattern that finds each of the names, in whichever character set a client sends it."""
    patterns = sorted({re.sub(r"\W+", r"\\W+", name, flags=re.ASCII) for name in names})
    return rf"(?<!\w)(?:{'|'.join(patterns)})(?!\w)"
