"""Which stored programs may read the last insert id of an earlier statement.

Such a program needs the connection on which that statement ran. One that reads the id of its own INSERT does not.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from proxydeck.model.stored_programs import AutoColumn, NodePrograms, Program, ProgramKind, reaching

# What may stand between the parts of a system variable's name: spaces, the dot, quotes and comments.
_GAP = r"(?:[\s.`\x22\x27]|/\*[^*]*\*/|(?:#|--)[^\n]*\n)*"
# This is used in query rules too, so it has only syntax that both PCRE and RE2 accept. With an argument, as in
# LAST_INSERT_ID(id + 1), the function sets the id and does not read it.
READS_ID = rf"LAST_INSERT_ID([^(]|$|\([^\w`])|@@{_GAP}((SESSION|LOCAL){_GAP})?IDENTITY"
_READS_ID = re.compile(READS_ID, re.IGNORECASE)
_DYNAMIC_SQL = re.compile(r"\bEXECUTE\s+(IMMEDIATE\b|\S+?\s*(;|$|USING\b|/\*|--|#))", re.IGNORECASE)
# With these, a program can go on after a statement that has failed or was skipped.
_JUMPS = re.compile(r"\b(CONTINUE\s+HANDLER|GOTO|EXCEPTION)\b", re.IGNORECASE)
_OPENS = re.compile(r"\s*(\w+\s*:\s*)?(BEGIN|IF|CASE|WHILE|LOOP|REPEAT|FOR)\b", re.IGNORECASE)
_BRANCHES = re.compile(r"\s*(ELSE|ELSEIF|ELSIF|WHEN)\b", re.IGNORECASE)
_CLOSES = re.compile(r"\s*(END|UNTIL)\b", re.IGNORECASE)
_START = r"(?:^|\b(?:BEGIN|THEN|ELSE|DO|LOOP|REPEAT)\s)\s*"
_INSERT = re.compile(
    rf"{_START}INSERT\s+(?:INTO\s+)?(?:`?(?P<schema>\w+)`?\.)?`?(?P<table>\w+)`?\s*"
    r"(?:SET\b(?P<assigned>.*)|(?:\((?P<columns>[^()]*)\)\s*)?VALUES?\s*\("
    r"(?:(?P<none>\s*\))|(?P<generated>\s*(?:NULL|DEFAULT)\s*[,)]))?)",
    re.IGNORECASE | re.DOTALL,
)
_SEQUENCE = re.compile(rf"{_START}UPDATE\b.*\bLAST_INSERT_ID\([\w`]", re.IGNORECASE | re.DOTALL)


class IdReader(NamedTuple):
    """A program that may read an earlier statement's id."""

    program: Program
    # What it does, in words that follow its name.
    how: str


def id_readers(node: NodePrograms) -> list[IdReader]:
    if not any(_may_read(program.body) for program in node.programs):
        return []
    exposed = {program: _before_own_id(program, node.auto_columns) for program in node.programs}
    found = reaching(exposed, lambda program: _may_read(exposed[program]), exposed.__getitem__)

    def how(program: Program, cause: Program) -> str:
        reads = _READS_ID.search(exposed[cause])
        does = (
            "reads the last insert id of an earlier statement" if reads else "runs dynamic SQL, which may read any id"
        )
        return does if cause == program else f"uses {cause}, which {does}"

    return [IdReader(program, how(program, cause)) for program, cause in found.items()]


def _may_read(text: str) -> bool:
    return bool(_READS_ID.search(text) or _DYNAMIC_SQL.search(text))


def _before_own_id(program: Program, auto_columns: Mapping[tuple[str, str], AutoColumn]) -> str:
    """The statements of a body that can run before the program has generated an id itself.

    An id counts until the end of the branch or block that generated it. A block whose start is not recognised only
    makes it count for less.
    """
    bare = program.bare
    if bare is None or program.kind is ProgramKind.PACKAGE or _JUMPS.search(bare):
        return program.body
    exposed: list[str] = []
    depth, own_at = 0, None
    for found in re.finditer(r"[^;]+", bare):
        statement = found[0]
        if own_at is not None and own_at >= depth and (_BRANCHES.match(statement) or _CLOSES.match(statement)):
            own_at = None
        depth += bool(_OPENS.match(statement)) - bool(_CLOSES.match(statement))
        if own_at is None:
            exposed.append(program.body[found.start() : found.end()])
            own_at = depth if _generates_id(statement, program.schema, auto_columns) else None
    return ";".join(exposed)


def _generates_id(statement: str, schema: str, auto_columns: Mapping[tuple[str, str], AutoColumn]) -> bool:
    """Whether the statement sets the last insert id whenever it succeeds."""
    insert = _INSERT.search(statement)
    if insert is None or re.search(r"\bON\s+DUPLICATE\b", statement, re.IGNORECASE):
        return _SEQUENCE.search(statement) is not None
    column = auto_columns.get((insert["schema"] or schema, insert["table"]))
    if column is None:
        return False
    named = insert["assigned"] or insert["columns"]
    if not named:
        return bool(insert["none"] or (column.is_first and insert["generated"]))
    names = re.findall(r"`([^`]*)`|([\w$]+)", named.lower())
    places = [place for place, name in enumerate(names) if column.name.lower() in name]
    return not places or (places == [0] and bool(insert["generated"]))
