"""The state on a connection that ProxySQL does not track: the programs that leave some, and the statements that ask.

They work in a session that is pinned, if only by accident. In any other they can get a wrong result with no error.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache

from proxydeck.model.digests import SeenStatement
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.stored_programs import Program, ProgramKind, reaching

_TEMPORARY_TABLE = re.compile(
    r"\bCREATE\s+(?:OR\s+REPLACE\s+)?TEMPORARY\s+(?:TABLE|SEQUENCE)\s*(?:IF\s+NOT\s+EXISTS)?\s*(?P<made>[^\s(;]*)"
    r"|\bDROP\s+(?:TEMPORARY\s+)?(?:TABLES?|SEQUENCE)\b(?P<dropped>[^;]*)"
)
_VARIABLE = r"(?<![@\w`])@\w+"
_ASSIGNED = re.compile(rf"(?:\bSET|,)\s*({_VARIABLE})\s*=|({_VARIABLE})\s*:=|\bINTO\s+((?:{_VARIABLE}\s*,?\s*)+)")
# The settings that change what a later statement stores or returns. A routine's sql_mode ends with the routine.
_SETTING = re.compile(
    r"(?:\bSET|,)\s*(?:(?:SESSION|LOCAL)\s+|@@(?:SESSION\.|LOCAL\.)?)?"
    r"(TIME_ZONE|FOREIGN_KEY_CHECKS|UNIQUE_CHECKS|CHECK_CONSTRAINT_CHECKS|SQL_LOG_BIN|WSREP_ON|SQL_SELECT_LIMIT"
    r"|SQL_SAFE_UPDATES|LC_TIME_NAMES)\s*:?="
)


def asking_the_connection(proxy: Proxy, users: Collection[str]) -> Iterator[str]:
    """A sentence for each statement of those users that asks about the statement before it."""
    statements = [seen for seen in proxy.seen_statements if seen.user in users]
    counting = set(counting_earlier_rows(statements))
    for seen in statements:
        if seen in counting or re.search(r"\bROW_COUNT\(", seen.text, re.IGNORECASE):
            yield f"{seen.user} runs {seen.short}, which asks about the connection's previous statement."


def counting_earlier_rows(statements: Collection[SeenStatement]) -> list[SeenStatement]:
    """The statements with FOUND_ROWS() of users that never send SQL_CALC_FOUND_ROWS, which would pin the session."""
    pinned = {seen.user for seen in statements if "SQL_CALC_FOUND_ROWS" in seen.text.upper()}
    asking = (seen for seen in statements if re.search(r"\bFOUND_ROWS\(", seen.text, re.IGNORECASE))
    return [seen for seen in asking if seen.user not in pinned]


def leaving_state(snapshot: Snapshot) -> dict[Program, str]:
    """The nodes' programs that leave something on the connection, however indirectly, and what that is."""
    programs = frozenset(program for node in (snapshot.programs or {}).values() for program in node.programs)
    texts = (seen.text for proxy in snapshot.answering for seen in proxy.seen_statements if programs)
    return _leaving(programs, frozenset(_variables(texts)))


def why_unseen(snapshot: Snapshot) -> str | None:
    """Why there may be more programs than those, if the nodes answer."""
    problems = (node.problem for node in (snapshot.programs or {}).values() if node.answered)
    return next(filter(None, problems), None) if snapshot.nodes else "There is no node login."


@lru_cache(maxsize=8)
def _leaving(programs: frozenset[Program], clients_variables: frozenset[str]) -> dict[Program, str]:
    code = {program: _all_code(program).upper() for program in programs}
    # A variable that a program reads is that program's own, unless a client names it too.
    own = _variables(_ASSIGNED.sub("", text) for text in code.values()) - clients_variables

    def left_by(program: Program) -> str | None:
        text = code[program]
        assigned = _variables(part for found in _ASSIGNED.findall(text) for part in found)
        if _leaves_table(text):
            return "a temporary table"
        if "GET_LOCK" in text and "RELEASE_" not in text:
            return "a lock"
        if assigned & clients_variables or (program.kind is ProgramKind.PROCEDURE and assigned - own):
            return "a user variable"
        settings = Counter(_SETTING.findall(re.sub(r"\b(?:UPDATE|INSERT|REPLACE|SELECT)\b[^;]*", "", text)))
        # A setting that is made twice is taken to be put back.
        return next((name.lower() for name, times in settings.items() if times == 1), None)

    left = {program: left_by(program) for program in programs}
    found = reaching(programs, left.get, _all_code)
    return {program: left[program] or left[found[program]] or "" for program in sorted(found, key=str)}


def _all_code(program: Program) -> str:
    """The strings of a program with dynamic SQL are code too."""
    return program.body if re.search(r"\bEXECUTE\b", program.code, re.IGNORECASE) else program.code


def _leaves_table(code: str) -> bool:
    tables: set[str] = set()
    for found in _TEMPORARY_TABLE.finditer(code.replace("`", "")):
        if found["dropped"] is None:
            tables.add(found["made"])
        else:
            tables -= set(re.split(r"[\s,]+", found["dropped"]))
    return bool(tables)


def _variables(texts: Iterable[str]) -> set[str]:
    return {name for text in texts for name in re.findall(_VARIABLE, text.upper())}
