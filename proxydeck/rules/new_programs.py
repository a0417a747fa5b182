"""The rule that fails the definition of a new stored program which may leave state on a shared connection.

The keeping rules can name only the programs that exist. Pinning every unknown CALL instead would block switches for
harmless procedures, and would still miss functions and triggers.
"""

from collections.abc import Collection, Iterable, Iterator
from itertools import accumulate

from proxydeck.model.edits import Edit
from proxydeck.model.frame import Record
from proxydeck.model.proxy import Proxy
from proxydeck.model.stored_programs import Program, ProgramKind, any_of
from proxydeck.model.tables.columns import RULES
from proxydeck.rules.patterns import GAP, WITH_DATA

COMMENT = "proxydeck: a program that leaves state needs its own rule first"
_ERROR = (
    "This program may leave a temporary table, a lock, a variable or a setting to other clients. "
    "Create or rename it on a node, and run: proxydeck doctor --fix leaked-state"
)
# With more characters for the known names than this, ProxySQL could not compile the pattern.
_ROOM_FOR_NAMES = 10_000
_PROGRAM = r"\b(?:PROCEDURE|FUNCTION|TRIGGER|VIEW|PACKAGE)\b"
_UP_TO_NAME = rf"(?:{GAP}|IF\s+(?:NOT\s+)?EXISTS)*+(?:[^\s.(]+\s*\.\s*)?`?"


def rule(known: Collection[Program]) -> Record:
    """`known` are the programs that have a keeping rule. A deploy may define those again."""
    return {**_patterns(known), "error_msg": _ERROR, "apply": "0", "comment": COMMENT}


def is_rule(row: Record) -> bool:
    return row.get("comment") == COMMENT


def renewals(proxies: Iterable[Proxy], known: Collection[Program]) -> Iterator[Edit]:
    """The edits of the existing rules that were made for other programs than those."""
    wanted = _patterns(known)
    for proxy in proxies:
        for row in (row for row in proxy.records(RULES) if is_rule(row) and not wanted.items() <= row.items()):
            yield Edit.of(proxy.address, RULES, row, {**row, **wanted})


def _patterns(known: Collection[Program]) -> Record:
    return {"match_digest": rf"{_PROGRAM}|EXECUTE IMMEDIATE|\bRENAME\b|^ ?$", "match_pattern": _definition(known)}


def _definition(programs: Collection[Program]) -> str:
    """A pattern for the definition of a program that makes state or uses a known one, and is not known itself.

    It also finds the statement that gives a known one a new name.
    """
    from proxydeck.clients.program_state import use_of
    from proxydeck.clients.session_state import QUOTED, state_pattern, unknown_sql_pattern

    lengths = accumulate(map(_room_for, programs))
    known = [program for program, length in zip(programs, lengths, strict=True) if length <= _ROOM_FOR_NAMES]
    data = rf"(?:(?={GAP}*+(?:{WITH_DATA})\b)(?:{QUOTED}|[^;\x27\x22]++)*+;?)*+"
    header = rf"\b(?:CREATE|ALTER)\b(?!\s+(?:\w+\s+){{0,3}}TABLE\b)(?>[^;]{{0,300}}?(?={_PROGRAM})){_not_one_of(known)}"
    unknown = unknown_sql_pattern(writes_count=any(program.table for program in programs))
    ways = (
        *(rf"^{data}.*?{renaming}" for renaming in _renaming(known)),
        # Unless it has unknown SQL, this moves the search to the header of the first such definition, or ends it.
        rf"^(?:{data}.*?{header}(?:{unknown}|(*SKIP)(*FAIL))|(*COMMIT)(*FAIL))",
        r"\b(?:INSERT|UPDATE|DELETE)\s+ON\b(*SKIP)(*FAIL)",
        state_pattern(use_of(known)),
    )
    return f"(?s){'|'.join(ways)}"


def _room_for(program: Program) -> int:
    """A name is in the pattern twice, and once more if it can be renamed."""
    length = len(any_of([program.table or program.name])) - len(any_of([""])) + len("||")
    return length * 3 // 2 if _renamed_as(program) else length


def _renamed_as(program: Program) -> str:
    """The table or view whose new name the program's keeping rule would lack."""
    return program.name if program.kind is ProgramKind.VIEW else program.table


def _renaming(known: Collection[Program]) -> Iterator[str]:
    """A pattern for the renaming of a view that makes state, or of a table with such a trigger, if there is one."""
    if names := set(filter(None, map(_renamed_as, known))):
        listed = rf"RENAME{GAP}++TABLES?\b(?:[^;]*?,)??"
        altered = r"ALTER\s+(?:\w+\s+){0,2}TABLE\b(?=[^;]*?\bRENAME\b(?!\s+(?:COLUMN|INDEX|KEY)\b))"
        yield rf"\b(?:{listed}|{altered}){_UP_TO_NAME}{any_of(names)}(?!`?\.)"


def _not_one_of(known: Collection[Program]) -> str:
    """The keeping rule of a trigger is for its table, and so covers any other trigger there."""
    names: dict[str, set[str]] = {}
    for program in known:
        if program.kind is ProgramKind.TRIGGER:
            names.setdefault(r"TRIGGER\b(?>[^;]{0,300}?\bON\b)", set()).add(program.table)
        elif not program.table:
            names.setdefault(rf"{program.kind.name}\b(?:\s+BODY\b)?", set()).add(program.name)
    return "".join(rf"(?!{start}{_UP_TO_NAME}{any_of(own)}(?!`?\.))" for start, own in names.items())
