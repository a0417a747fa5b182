"""Which stored programs leave something on their connection: a temporary table, a lock, a variable or a setting.

Each body is followed through its branches and early exits. A statement that fails is not taken for an exit, since the
program then leaves the same to the next user of a connection in any pool.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from proxydeck.clients.insert_ids import call_of
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.stored_programs import Program, ProgramKind, any_of, reaching

_TABLE, _LOCK, _VARIABLE, _SETTING = "a temporary table", "a lock", "a user variable", "the setting"
_NAME = r"(?<![@\w`])@\w+"
_ASSIGNED = rf"(?:(?:\bSET|,)\s*({_NAME})\s*=|({_NAME})\s*:=)\s*(\w*)|\bINTO\s+((?:{_NAME}\s*,?\s*)+)"
_MAKES = r"\bCREATE\s+(?:OR\s+REPLACE\s+)?TEMPORARY\s+(?:TABLE|SEQUENCE)\s*(?:IF\s+NOT\s+EXISTS)?\s*([^\s(]*)"
_DROPS = r"\bDROP\s+(?:TEMPORARY\s+)?(?:TABLES?|SEQUENCE)\b(.*)"
_LOCKS = r"(\bDO\s+)?\b(GET|RELEASE)_LOCK\s*\(((?:[^(),]|\((?:[^()]|\([^()]*\))*\))*)"
_RELEASES_ALL = r"\bRELEASE_ALL_LOCKS\b"
# Without SESSION or @@, only a known name tells a setting from a local variable.
_SETS = (
    r"(?:\bSET|,)\s*(?:(?:(?:SESSION|LOCAL)\s+|@@(?:SESSION\.|LOCAL\.)?)(\w+)|(AUTOCOMMIT|TIME_ZONE|\w+_CHECKS"
    r"|SQL_(?:LOG_BIN|SELECT_LIMIT|SAFE_UPDATES|AUTO_IS_NULL)|WSREP_\w+|LC_TIME_NAMES|T(?:X|RANSACTION)_ISOLATION))"
    r"\s*:?=\s*([\w@.]*)|\bSET\s+(?:SESSION\s+(TRANSACTION)|(NAMES))\b"
)
# A routine's sql_mode ends with it, and the other two only lift a limit.
_HARMLESS_SETTINGS = ("SQL_MODE", "GROUP_CONCAT_MAX_LEN", "MAX_SP_RECURSION_DEPTH")
_ON_BY_DEFAULT = r"AUTOCOMMIT|\w+_CHECKS|SQL_LOG_BIN|WSREP_ON"
_LOOP = "WHILE|LOOP|REPEAT|FOR"
_OPENS = rf"(?:^|:|\b(?:BEGIN|THEN|ELSE|DO|LOOP|REPEAT)\b)\s*(?=(?:IF\b.*\bTHEN|CASE|{_LOOP})\b)"


class _State(NamedTuple):
    kind: str
    name: str

    def __str__(self) -> str:
        return f"{_SETTING} {self.name.lower()}" if self.kind == _SETTING else self.kind


def leaving_state(snapshot: Snapshot) -> dict[Program, str]:
    """The nodes' programs that leave something on the connection, however indirectly, and what that is."""
    programs = frozenset(program for node in (snapshot.programs or {}).values() for program in node.programs)
    texts = (seen.text for proxy in snapshot.answering for seen in proxy.seen_statements if programs)
    return _leaving(programs, frozenset(_variables(texts)))


def locking_through_programs(snapshot: Snapshot) -> frozenset[str]:
    """The users that may call GET_LOCK in a program. Only for a procedure do the digests show who runs it."""
    programs = {program for node in (snapshot.programs or {}).values() for program in node.programs}
    locking = reaching(programs, lambda program: "get_lock" in program.code.lower())
    is_hidden = any(program.kind is not ProgramKind.PROCEDURE for program in locking)
    statements = (seen for proxy in snapshot.answering for seen in proxy.seen_statements if locking)
    pattern = use_of(locking)
    users = {seen.user for seen in statements if is_hidden or _find(pattern, seen.text)}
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
    target = r"\b(?:INSERT|REPLACE|UPDATE|DELETE|LOAD)\b(?:(?!\b(?:SET|WHERE|SELECT|VALUES?)\b)[\s\S])*?"
    patterns = (
        (called, call_of(*sorted(called))),
        (functions, rf"{any_of(functions)}`?\s*\("),
        (named, any_of(named)),
        (tables, target + any_of(tables)),
    )
    return "|".join(pattern for names, pattern in patterns if names)


@lru_cache(maxsize=8)
def _leaving(programs: frozenset[Program], clients_variables: frozenset[str]) -> dict[Program, str]:
    bodies = [_Body(program) for program in sorted(programs, key=str)]
    inherited = {name for body in bodies for name in body.reads - body.assigns}
    left: dict[Program, set[_State]] = {}
    waiting = list(bodies)
    while waiting:
        body = waiting.pop()
        program = body.program
        # A trigger's variables are mostly for another trigger of the same statement.
        wanted = clients_variables | (set() if program.table else inherited)
        unread = body.assigns - body.reads if program.kind is ProgramKind.PROCEDURE else set()
        own = body.leaves(wanted | unread, {used: states for used, states in left.items() if body.names(used)})
        if not own <= left.get(program, set()):
            left[program] = own | left.get(program, set())
            waiting += (other for other in bodies if other.names(program))
    return {body.program: str(min(left[body.program])) for body in bodies if body.program in left}


@dataclass
class _Branching:
    """What a connection may have at the start of an IF, a CASE or a loop, and at the ends of its branches so far."""

    start: set[_State]
    ends: set[_State] = field(default_factory=set)
    has_else: bool = False


class _Body:
    def __init__(self, program: Program) -> None:
        self.program = program
        # The strings of a program with dynamic SQL are code too.
        self._code = program.body if _find(r"\bEXECUTE\b", program.code) else program.code
        self._lower = self._code.lower()
        self.assigns = _variables(f"{a} {b} {into}" for a, b, _, into in _find(_ASSIGNED, self._code))
        self.reads = _variables([re.sub(_ASSIGNED, " ", self._code, flags=re.IGNORECASE)])

    @cached_property
    def _has_other_state(self) -> bool:
        return "temporary" in self._lower or "get_lock" in self._lower or bool(_find(_SETS, self._code))

    def names(self, other: Program) -> bool:
        return (other.table or other.name).lower() in self._lower

    def leaves(self, variables: Collection[str], used: Mapping[Program, set[_State]]) -> set[_State]:
        """What it may leave, of those variables and of all else. `used` has what other programs leave to it."""
        if not (used or self.assigns.intersection(variables) or self._has_other_state):
            return set()
        held, at_exits, handled = set[_State](), set[_State](), set[_State]()
        branchings: list[_Branching] = []
        for found in re.finditer(r"[^;]+", self._code):
            statement = found[0]
            held = _after_keywords(statement, held, branchings)
            held |= {state for other, states in used.items() if self._uses(statement, other) for state in states}
            for state, is_made in (*self._lock_changes(found, held), *self._changes(statement, held, variables)):
                (held.add if is_made else held.discard)(state)
                handled |= {state} if not is_made and self._is_handler(found.start()) else set()
            if (signals := _find(r"\bSIGNAL\b", statement)) or self._returns(statement):
                at_exits |= held - handled if signals else held
                held = set()
        unreleased = (lock for lock, is_kept in self._tested_locks.items() if is_kept)
        return held.union(at_exits, unreleased, *(each.start | each.ends for each in branchings))

    @cached_property
    def _tested_locks(self) -> dict[_State, bool]:
        """The locks whose result is used, and whether the last call keeps each. Its branches may not have got it."""
        tested: dict[_State, bool] = {}
        for found in re.finditer(r"[^;]+", self._code):
            for is_bare, verb, lock in _locks(found, self.program.body):
                if lock in tested or (verb == "GET" and not is_bare):
                    tested[lock] = verb == "GET"
            if _find(_RELEASES_ALL, found[0]):
                tested = dict.fromkeys(tested, False)
        return tested

    def _lock_changes(self, statement: re.Match[str], held: set[_State]) -> Iterator[tuple[_State, bool]]:
        """Each other lock that the statement names, and whether it is got or released."""
        calls = _locks(statement, self.program.body)
        yield from ((lock, verb == "GET") for _, verb, lock in calls if lock not in self._tested_locks)
        if _find(_RELEASES_ALL, statement[0]):
            yield from ((state, False) for state in held if state.kind == _LOCK)

    def _uses(self, statement: str, other: Program) -> bool:
        if (other.table or other.name).lower() not in statement.lower():
            return False
        is_writable_view = other.table and self.program.kind is ProgramKind.VIEW
        return bool(_find(any_of([other.table]) if is_writable_view else use_of([other]), statement))

    def _is_handler(self, place: int) -> bool:
        """Whether the statement that begins there is a handler, or is in the block of one."""
        upto = self._code[:place] + self._code[place:].partition(";")[0]
        return bool(_find(r"\bHANDLER\s+FOR\b(?:[^;]*|[^;]*\bBEGIN\b(?:(?!\bEND\s*;).)*)$", upto))

    def _returns(self, statement: str) -> bool:
        labels = _find(r"\bLEAVE\s+`?(\w+)", statement)
        ends_loop = labels and _find(rf"\b{labels[0]}`?\s*:\s*(?:{_LOOP})\b", self._code)
        return bool(_find(r"\bRETURN\b", statement) or (labels and not ends_loop))

    def _changes(self, statement: str, held: set[_State], variables: Collection[str]) -> Iterator[tuple[_State, bool]]:
        """Each table, variable and setting that the statement changes, and whether that makes or ends the state."""
        words = statement.upper().replace("`", "")
        yield from ((_State(_TABLE, name), True) for name in _find(_MAKES, words))
        for names in _find(_DROPS, words):
            yield from ((_State(_TABLE, name), False) for name in re.split(r"[\s,']+", names))
        for first, second, value, into in _find(_ASSIGNED, words):
            for name in _variables([first, second, into]).intersection(variables):
                state = _State(_VARIABLE, name)
                yield state, not (value == "NULL" or (value in ("0", "FALSE") and state in held))
        assignments = re.sub(r"(?s)\b(?:UPDATE|INSERT|REPLACE|SET\s+STATEMENT)\b.*", "", words)
        for *names, value, transaction, character_set in _find(_SETS, assignments):
            name = "".join((*names, transaction, character_set))
            is_saved = _State(_SETTING, name) in held and _find(rf"@@(?:\w+\.)?{name}\b(?!\s*:?=)", self._code)
            is_on = value in ("1", "ON", "TRUE") and re.fullmatch(_ON_BY_DEFAULT, name)
            if name not in _HARMLESS_SETTINGS:
                yield _State(_SETTING, name), not (is_saved or is_on or value in ("DEFAULT", f"@@GLOBAL.{name}"))


def _after_keywords(statement: str, held: set[_State], branchings: list[_Branching]) -> set[_State]:
    """What the connection may have once the statement's first words have ended, changed or begun a branch."""
    if branchings and _find(rf"^\s*(?:UNTIL\b.*)?\bEND\s+(?:IF|CASE|{_LOOP})\b", statement):
        ended = branchings.pop()
        return held | ended.ends | (set() if ended.has_else else ended.start)
    if branchings and (words := _find(r"^\s*(ELSE|ELSEIF|WHEN)\b", statement)):
        branchings[-1].ends |= held
        branchings[-1].has_else, held = words[0].upper() == "ELSE", set(branchings[-1].start)
    branchings += (_Branching(set(held)) for _ in _find(_OPENS, statement))
    return held


def _locks(statement: re.Match[str], body: str) -> Iterator[tuple[bool, str, _State]]:
    """For each call: whether its result is thrown away, GET or RELEASE, and the lock, whose name is in the body."""
    with_strings = body[statement.start() : statement.end()]
    for call in re.finditer(_LOCKS, statement[0], re.IGNORECASE):
        name = "".join(with_strings[call.start(3) : call.end(3)].lower().split())
        yield bool(call[1]), call[2].upper(), _State(_LOCK, name)


def _find(pattern: str, text: str) -> list[Any]:
    return re.findall(pattern, text, re.IGNORECASE | re.DOTALL)


def _variables(texts: Iterable[str]) -> set[str]:
    return {name for text in texts for name in re.findall(_NAME, text.upper())}
