"""Which stored programs may leave something on their connection: a temporary table, a lock, a variable or a setting.

Cleaning up does not count. A statement before the clean-up can fail, and a killed program runs no handler either.
"""

import re
from collections.abc import Collection, Iterable
from functools import lru_cache

from proxydeck.clients.insert_ids import call_of
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.stored_programs import Program, ProgramKind, any_of, reaching

_VARIABLE = r"(?<![@\w`])@\w+"
_ASSIGNED = rf"(?:(?:\bSET|,)\s*({_VARIABLE})\s*=|({_VARIABLE})\s*:=)(\s*NULL\b)?|\bINTO\s+((?:{_VARIABLE}\s*,?\s*)+)"
_SCOPE = r"(?:(?:SESSION|LOCAL)\s+|@@(?:SESSION\.|LOCAL\.)?)"
_ON_BY_DEFAULT = r"AUTOCOMMIT|\w+_CHECKS|SQL_LOG_BIN|WSREP_ON"
# Without SESSION or @@, only a known name tells a setting from a local variable.
_KNOWN = (
    rf"{_ON_BY_DEFAULT}|TIME_ZONE|SQL_(?:SELECT_LIMIT|SAFE_UPDATES|AUTO_IS_NULL)|WSREP_\w+|LC_TIME_NAMES"
    r"|T(?:X|RANSACTION)_ISOLATION"
)
# A routine's sql_mode ends with it, and the other two only lift a limit.
_HARMLESS = (
    r"(?:SQL_MODE|GROUP_CONCAT_MAX_LEN|MAX_SP_RECURSION_DEPTH)\b|\w+\s*:?=\s*(?:DEFAULT\b|@@GLOBAL\.)"
    rf"|(?:{_ON_BY_DEFAULT})\s*:?=\s*(?:1|ON|TRUE)\b"
)
# These patterns are used in a query rule too.
MAKES = {
    "a temporary table": r"\bCREATE\s+(?:OR\s+REPLACE\s+)?TEMPORARY\s+(?:TABLE|SEQUENCE)\b",
    "a lock": r"\bGET_LOCK\s*\(",
}
SETS = (
    rf"(?:\bSET|,)\s*(?:{_SCOPE}|(?=(?:{_KNOWN})\b))(?!{_HARMLESS})(\w+)\s*:?="
    r"|\bSET\s+(?:SESSION\s+(TRANSACTION)|(NAMES))\b"
)
# In these statements, SET gives values to columns or holds for the one statement.
NO_SETTINGS = r"\b(?:(?:UPDATE|INSERT|REPLACE)\b(?!\s*\()|SET\s+STATEMENT\b)"


def leaving_state(snapshot: Snapshot) -> dict[Program, str]:
    """The nodes' programs that may leave something on the connection, however indirectly, and what that is."""
    programs = _programs(snapshot)
    texts = (seen.text for proxy in snapshot.answering for seen in proxy.seen_statements if programs)
    return _leaving(programs, frozenset(_variables(texts)))


def locking_through_programs(snapshot: Snapshot) -> frozenset[str]:
    """The users that may call GET_LOCK in a program. Only for a procedure do the digests show who runs it."""
    locking = reaching(_programs(snapshot), lambda program: "get_lock" in program.code.lower())
    is_hidden = any(program.kind is not ProgramKind.PROCEDURE for program in locking)
    pattern, is_unseen = use_of(locking), why_unseen(snapshot)
    users = {
        seen.user
        for proxy in snapshot.answering
        for seen in proxy.seen_statements
        if is_hidden or (is_unseen and seen.is_call) or (pattern and _search(pattern, seen.text))
    }
    return frozenset(users.union(s.user for proxy in snapshot.answering for s in proxy.keepers if is_hidden))


def why_unseen(snapshot: Snapshot) -> str | None:
    """Why there may be more programs than those, if the nodes answer."""
    problems = (node.problem for node in (snapshot.programs or {}).values() if node.answered)
    return next(filter(None, problems), None) if snapshot.nodes else "There is no node login."


def use_of(programs: Collection[Program]) -> str:
    """A pattern for a statement that runs one of them. It suits a query rule too."""
    called = {each.name for each in programs if each.kind is ProgramKind.PROCEDURE}
    functions = {each.name for each in programs if each.kind is ProgramKind.FUNCTION}
    named = {each.name for each in programs if each.kind in (ProgramKind.VIEW, ProgramKind.PACKAGE)}
    tables = {each.table for each in programs if each.table}
    target = r"\b(?:INSERT|REPLACE|UPDATE|DELETE|LOAD)\b(?:(?!\b(?:SET|WHERE|SELECT|VALUES?)\b)[^;])*?"
    patterns = (
        (called, call_of(*sorted(called))),
        (functions, rf"{any_of(functions)}`?\s*\("),
        (named, any_of(named)),
        (tables, target + any_of(tables)),
    )
    return "|".join(pattern for names, pattern in patterns if names)


def _programs(snapshot: Snapshot) -> frozenset[Program]:
    return frozenset(program for node in (snapshot.programs or {}).values() for program in node.programs)


@lru_cache(maxsize=8)
def _leaving(programs: frozenset[Program], clients_variables: frozenset[str]) -> dict[Program, str]:
    # The strings of a program with dynamic SQL are code too.
    codes = {p: p.body if _search(r"\bEXECUTE\b", p.code) else p.code for p in sorted(programs, key=str)}
    assigns = {program: _assigned(code) for program, code in codes.items()}
    reads = {program: _variables([re.sub(f"(?i){_ASSIGNED}", " ", code)]) for program, code in codes.items()}
    inherited = {name for program in codes for name in reads[program] - assigns[program]}

    def own_state(program: Program) -> str | None:
        # A trigger's variables are mostly for another trigger of the same statement.
        wanted = clients_variables | (set() if program.table else inherited)
        unread = program.kind is ProgramKind.PROCEDURE and assigns[program] - reads[program]
        return _made_by(codes[program]) or ("a user variable" if unread or assigns[program] & wanted else None)

    def runs(program: Program, used: Program) -> object:
        is_writable_view = used.table and program.kind is ProgramKind.VIEW
        return is_writable_view or _search(use_of([used]), codes[program])

    own = {program: state for program in codes if (state := own_state(program))}
    causes = reaching(codes, own.get, codes.__getitem__, runs)
    return {program: own[causes[program]] for program in codes if program in causes}


def _made_by(code: str) -> str | None:
    setting = _search(SETS, re.sub(f"(?i){NO_SETTINGS}[^;]*", "", code))
    changed = setting and f"the setting {''.join(setting.groups('')).lower()}"
    return next((state for state, pattern in MAKES.items() if _search(pattern, code)), changed)


def _assigned(code: str) -> set[str]:
    assignments = re.findall(_ASSIGNED, code, re.IGNORECASE)
    return _variables(f"{first} {second} {into}" for first, second, to_null, into in assignments if not to_null)


def _search(pattern: str, text: str) -> re.Match[str] | None:
    return re.search(pattern, text, re.IGNORECASE | re.DOTALL)


def _variables(texts: Iterable[str]) -> set[str]:
    return {name for text in texts for name in re.findall(_VARIABLE, text.upper())}
