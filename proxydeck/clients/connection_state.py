"""The statements that rely on what an earlier one left on its connection, where ProxySQL does not track that.

They work in a session that is pinned, if only by accident. In any other they can get a wrong result with no error.
"""

import re
from collections.abc import Collection, Iterator

from proxydeck.clients.insert_ids import call_of
from proxydeck.model.digests import Effect, SeenStatement
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.stored_programs import Program, ProgramKind, reaching

_SETS_VARIABLE = re.compile(r"\b(SET|INTO)\s+@\w|(?<!@)@\w+\s*:=", re.IGNORECASE)
_TEMPORARY_TABLE = re.compile(r"\b(CREATE|DROP)\s+(?:OR\s+REPLACE\s+)?TEMPORARY\b", re.IGNORECASE)


def relying_on_connection(snapshot: Snapshot, proxy: Proxy, users: Collection[str]) -> Iterator[str]:
    """A sentence for each such statement of those users."""
    statements = [seen for seen in proxy.seen_statements if seen.user in users]
    counting = set(counting_earlier_rows(statements))
    # Any user variable pins its session.
    effects = proxy.session_reasons.effects
    with_variables = {seen.user for seen in statements if effects.get(seen) is Effect.USER_VARIABLE}
    programs = {program for node in (snapshot.programs or {}).values() for program in node.programs}
    leaving = reaching(programs, _leaves_table_or_lock)
    setting = reaching(programs, lambda program: _SETS_VARIABLE.search(program.code))
    for seen in statements:
        if seen in counting or re.search(r"\bROW_COUNT\(", seen.text, re.IGNORECASE):
            yield f"{seen.user} runs {seen.short}, which asks about the connection's previous statement."
        # A CALL that has a user variable in its own text is pinned in time.
        risky = [*leaving, *(setting if seen.user in with_variables else ())] if "@" not in seen.text else []
        procedures = (program for program in risky if program.kind is ProgramKind.PROCEDURE)
        if program := next((p for p in procedures if re.search(call_of(p.name), seen.text, re.IGNORECASE)), None):
            left = "a temporary table or a lock" if program in leaving else "a user variable"
            yield f"{seen.user} runs {seen.short}, and the {program} leaves {left} on the connection."


def counting_earlier_rows(statements: Collection[SeenStatement]) -> list[SeenStatement]:
    """The statements with FOUND_ROWS() of users that never send SQL_CALC_FOUND_ROWS, which would pin the session."""
    pinned = {seen.user for seen in statements if "SQL_CALC_FOUND_ROWS" in seen.text.upper()}
    asking = (seen for seen in statements if re.search(r"\bFOUND_ROWS\(", seen.text, re.IGNORECASE))
    return [seen for seen in asking if seen.user not in pinned]


def _leaves_table_or_lock(program: Program) -> bool:
    code = program.code.upper()
    keeps_lock = "GET_LOCK" in code and "RELEASE_" not in code
    return keeps_lock or _TEMPORARY_TABLE.findall(code)[-1:] == ["CREATE"]
