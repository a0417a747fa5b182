"""Which stored programs may leave something on their connection: a temporary table, a lock, a variable or a setting.

Cleaning up does not count. A statement before the clean-up can fail, and a killed program can end without its handler.
"""

import re
from collections.abc import Collection
from dataclasses import replace
from functools import lru_cache

from proxydeck.clients.session_state import (
    runs_unknown_sql,
    state_made_by,
    undeclared_setting,
)
from proxydeck.clients.user_variables import names_in, uses_in
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.stored_programs import Program, ProgramKind, any_of, reaching


def leaving_state(snapshot: Snapshot) -> dict[Program, str]:
    """The nodes' programs that may leave something on the connection, however indirectly, and what that is."""
    programs = _programs(snapshot)
    texts = (seen.text for proxy in snapshot.answering for seen in proxy.seen_statements if programs)
    # The variables in a program's definition are not those of the client that has sent it.
    own = (text for text in texts if not _search(r"\b(?:CREATE|ALTER|FOR EACH ROW)\b", text))
    return _leaving(programs, frozenset(name for text in own for name in names_in(text)))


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


def sees_all(snapshot: Snapshot) -> bool:
    """Whether a node has shown its programs, and none has hidden any."""
    return any(node.answered for node in (snapshot.programs or {}).values()) and not why_unseen(snapshot)


def use_of(programs: Collection[Program]) -> str:
    """A pattern for a statement that runs one of them. It suits a query rule too."""
    called = {each.name for each in programs if each.kind is ProgramKind.PROCEDURE}
    functions = {each.name for each in programs if each.kind is ProgramKind.FUNCTION}
    named = {each.name for each in programs if each.kind in (ProgramKind.VIEW, ProgramKind.PACKAGE) and not each.table}
    tables = {each.table for each in programs if each.table}
    target = r"\b(?:INSERT|REPLACE|UPDATE|DELETE|LOAD)\b(?:(?!\b(?:SET|WHERE|SELECT|VALUES?)\b)[^;])*?"
    patterns = (
        (called, rf"\bCALL\b[^(;]{{0,200}}?{any_of(called)}"),
        (functions, rf"{any_of(functions)}`?\s*\("),
        (named, any_of(named)),
        (tables, target + any_of(tables)),
    )
    return "|".join(pattern for names, pattern in patterns if names)


def _programs(snapshot: Snapshot) -> frozenset[Program]:
    return frozenset(program for node in (snapshot.programs or {}).values() for program in node.programs)


@lru_cache(maxsize=8)
def _leaving(programs: frozenset[Program], clients_variables: frozenset[str]) -> dict[Program, str]:
    codes = {program: _with_dynamic_sql(program) for program in sorted(programs, key=str)}
    # A variable that only serves a prepared statement counts too, once somebody reads what it has left.
    uses = {program: uses_in(code) for program, code in codes.items()}
    wanted = clients_variables.union(*(each.inherited for each in uses.values()))

    def own_state(program: Program) -> str | None:
        is_read = not wanted.isdisjoint(uses[program].assigned)
        return _state_in_text(program, codes[program]) or ("a user variable" if is_read else None)

    def runs(program: Program, used: Program) -> object:
        is_written_view = program.kind is ProgramKind.VIEW and program.table
        return used.table if is_written_view else _search(use_of([used]), codes[program])

    states = {program: state for program in codes if (state := own_state(program))}
    writes_count = any(program.table for program in states)
    unknown = (each for each in codes if runs_unknown_sql(each.body, each.parameters, writes_count=writes_count))
    states = dict.fromkeys(unknown, "anything, through dynamic SQL") | states
    # A write to a view runs the triggers of its tables, and a read does not. So each view counts once more, as a table.
    codes |= {replace(view, table=view.name): codes[view] for view in codes if view.kind is ProgramKind.VIEW}
    causes = reaching(codes, states.get, codes.__getitem__, runs)
    return {program: states[causes[program]] for program in codes if program in causes}


def _with_dynamic_sql(program: Program) -> str:
    """The program's code, with that of its strings if it may run them or hand them to another program."""
    is_dynamic = program.bare is None or _search(r"\b(?:EXECUTE|CALL)\b", program.code)
    return re.sub("['\"#]", " ", program.body) if is_dynamic else program.code


def _state_in_text(program: Program, code: str) -> str | None:
    """The body is searched as it is too, so that the doctor admits each program whose definition a rule fails."""
    is_routine = program.kind in (ProgramKind.PROCEDURE, ProgramKind.FUNCTION, ProgramKind.TRIGGER)
    setting = undeclared_setting(program.bare or "", program.parameters) if is_routine else None
    return setting or state_made_by(code, program.parameters) or state_made_by(program.body, program.parameters)


def _search(pattern: str, text: str) -> re.Match[str] | None:
    return re.search(pattern, text, re.IGNORECASE | re.DOTALL)
