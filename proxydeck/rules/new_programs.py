"""The rule that fails the definition of a new stored program which may leave state on a shared connection.

The keeping rules can name only the programs that exist. Pinning every unknown CALL instead would block switches for
harmless procedures, and would still miss functions and triggers.
"""

from collections.abc import Collection, Iterable, Iterator
from itertools import accumulate

from proxydeck.clients.program_state import MAKES, NO_SETTINGS, SETS, use_of
from proxydeck.model.edits import Edit
from proxydeck.model.frame import Record
from proxydeck.model.proxy import Proxy
from proxydeck.model.stored_programs import Program, any_of
from proxydeck.model.tables.columns import RULES
from proxydeck.rules.patterns import GAP, WITH_DATA, finds

COMMENT = "proxydeck: a program that leaves state needs its own rule first"
_ERROR = (
    "This program may leave a temporary table, a lock, a variable or a setting to other clients. "
    "Create it on a node, and run: proxydeck doctor --fix leaked-state"
)
# With more characters for the known names than this, ProxySQL could not compile the pattern.
_ROOM_FOR_NAMES = 14_000
_PROGRAM = r"\b(?:PROCEDURE|FUNCTION|TRIGGER|VIEW|PACKAGE)\b"
_QUOTED = r"\x27(?:[^\x27\\]++|\\.)*+\x27|\x22(?:[^\x22\\]++|\\.)*+\x22"
_UNREAD_VARIABLE = (
    r"(?:\bINTO\s+(?:@\w+\s*,\s*)*|(?:\bSET|,)\s*(?=@\w+\s*:?=(?!\s*NULL\b)))"
    r"(?P<variable>@\w++)(?!.*?(?<!SET )(?P=variable)\b)"
)


def rule(known: Collection[Program]) -> Record:
    """`known` are the programs that have a keeping rule. A deploy may define those again."""
    patterns = {"match_digest": f"{_PROGRAM}|EXECUTE IMMEDIATE|^ ?$", "match_pattern": _definition(known)}
    return {**patterns, "error_msg": _ERROR, "apply": "0", "comment": COMMENT}


def is_rule(row: Record) -> bool:
    return row.get("comment") == COMMENT


def admitting(proxies: Iterable[Proxy], known: Collection[Program]) -> Iterator[Edit]:
    """The edits of the existing rules that would fail a definition of one of those programs."""
    wanted = _definition(known)
    samples = [f"CREATE PROCEDURE `{program.name}`() DO GET_LOCK('', 0)" for program in known]
    for proxy in proxies:
        for row in filter(is_rule, proxy.records(RULES)):
            present = row["match_pattern"] or ""
            if present != wanted and any(finds(present, sample, caseless=True) for sample in samples):
                yield Edit.of(proxy.address, RULES, row, {**row, "match_pattern": wanted})


def _definition(programs: Collection[Program]) -> str:
    """A pattern for the definition of a program that makes state or uses a known one, and has no known name."""
    lengths = accumulate(len(any_of({program.name, program.table})) - len(any_of([""])) for program in programs)
    known = [program for program, length in zip(programs, lengths, strict=True) if length <= _ROOM_FOR_NAMES]
    names = any_of({program.name for program in known})
    name = rf"(?:{GAP}|IF\s+NOT\s+EXISTS|BODY\s)*+(?:[^\s.(]+\s*\.\s*)?`?{names}(?!`?\.)"
    header = rf"\b(?:CREATE|ALTER)\b(?:(?!\bTABLE\b)[^;(]|\(\))*?{_PROGRAM}{f'(?!{name})' if known else ''}"
    anywhere = "|".join(filter(None, (*MAKES.values(), use_of(known))))
    passed_over = (
        rf"{_QUOTED}|`[^`]*`|/\*(?!M?!).*?\*/|(?:#|--(?=\s))[^\n]*"
        rf"|{NO_SETTINGS}(?![^;]*?(?2))(?:{_QUOTED}|[^;\x27\x22]++)*+"
    )
    # The first of these moves the search to the end of the header, or ends it. (?1) and (?2) repeat the two groups.
    ways = (
        rf"^(?:(?!{GAP}*+(?:{WITH_DATA})\b).*?{header}(*SKIP)|(*COMMIT))(*FAIL)",
        r"\b(?:INSERT|UPDATE|DELETE)\s+ON\b(*SKIP)(*FAIL)",
        rf"(({anywhere})|{SETS}|{_UNREAD_VARIABLE})",
        r"\bIMMEDIATE\b[^;]*?(?1)|[\x27\x22][^\x27\x22]*?(?1).*?\bEXECUTE\b",
        rf"(?:{passed_over})(*SKIP)(*FAIL)",
    )
    return f"(?s){'|'.join(ways)}"
