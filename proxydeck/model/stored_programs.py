"""The triggers, routines and views on a node: code that runs for a statement without being part of its text.

A body can hold a secret. So these are never part of a frame, which may be recorded, and no message quotes a body.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import field
from enum import Enum
from functools import cached_property
from typing import NamedTuple

from proxydeck.frozen import frozen

_STRING = r"""'[^']*'(?!\w)|"[^"]*"(?!\w)"""
_NOT_CODE = re.compile(rf"(`[^`]*`)|{_STRING}|/\*(?!M?!).*?\*/|(?:#|--(?=\s))[^\n]*", re.DOTALL)


class ProgramKind(str, Enum):
    TRIGGER = "trigger"
    FUNCTION = "function"
    PROCEDURE = "procedure"
    PACKAGE = "package"
    VIEW = "view"
    # MariaDB lets a column's DEFAULT read a system variable.
    DEFAULT = "default of the column"


@frozen
class Program:
    kind: ProgramKind
    schema: str
    name: str
    body: str = field(repr=False)
    # The table whose changes run a trigger or a default.
    table: str = ""
    parameters: tuple[str, ...] = ()

    def __str__(self) -> str:
        table = f" on {self.table}" if self.table and self.kind is not ProgramKind.VIEW else ""
        return f"{self.kind.value} {self.schema}.{self.name}{table}"

    @cached_property
    def bare(self) -> str | None:
        """The body with spaces in place of its strings and comments, or None if it is unclear where those end.

        The servers drop the escapes of a string when they list a body, so that 'it''s' arrives as 'it's'.
        """
        bare = _NOT_CODE.sub(lambda found: found[1] or " " * len(found[0]), self.body)
        return None if re.search("['\"]", bare) else bare

    @property
    def code(self) -> str:
        """The text to search for keywords: the body without its strings and comments, if they can be told apart."""
        return self.body if self.bare is None else self.bare


class AutoColumn(NamedTuple):
    """A table's AUTO_INCREMENT column."""

    name: str
    is_first: bool


@frozen
class NodePrograms:
    """What one node has shown. An empty `programs` means that there are none only if there is no `problem`."""

    programs: tuple[Program, ...] = ()
    # Why there may be more than these, in a sentence that names the missing grant if that is the cause.
    problem: str | None = None
    # False if the node is down, refuses the login, or refuses all queries.
    answered: bool = True
    # By schema and table.
    auto_columns: Mapping[tuple[str, str], AutoColumn] = field(default_factory=dict)
    # The names of the tables that are not InnoDB. Galera does not copy their rows.
    unreplicated: frozenset[str] = frozenset()
    default_engine: str = "InnoDB"
    # Whether sql_auto_is_null is on for a session that does not set it.
    auto_is_null: bool = False


def reaching(
    programs: Iterable[Program],
    test: Callable[[Program], object],
    text: Callable[[Program], str] = lambda program: program.body,
    runs: Callable[[Program, Program], object] = lambda program, named: True,
) -> dict[Program, Program]:
    """The programs that pass `test`, and those that use one of them, however indirectly.

    Each is mapped to the program that passed. A program counts as using whatever its `text` names, in any schema,
    unless `runs` denies it.
    """
    texts = {program: text(program).lower() for program in programs}
    found = {program: program for program in texts if test(program)}
    waiting = list(found)
    while waiting:
        used = waiting.pop()
        name = (used.table or used.name).lower()
        for program, words in texts.items():
            is_named = name in words and re.search(rf"(?<!\w){re.escape(name)}(?!\w)", words)
            if is_named and program not in found and runs(program, used):
                found[program] = found[used]
                waiting.append(program)
    return found


def any_of(names: Collection[str]) -> str:
    """A pattern that finds each of the names, in whichever character set a client sends it."""
    patterns = sorted({re.sub(r"[^\x00-\x7f]+|\W", _unusual, name, flags=re.ASCII) for name in names})
    return rf"(?<!\w)(?:{'|'.join(patterns)})(?!\w)"


def _unusual(found: re.Match[str]) -> str:
    """A character that is not ASCII takes up to four bytes, of which only the first is sure to be outside ASCII."""
    return r"\W+" if found[0].isascii() else rf"[^\x01-\x7f]\S{{0,{4 * len(found[0]) - 1}}}"
