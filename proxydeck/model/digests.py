"""The statements in ProxySQL's query digests that decide whether a session can be moved to another node."""

import re
from collections.abc import Iterator, Sequence
from enum import Enum
from typing import NamedTuple

from proxydeck.model import tracked_settings
from proxydeck.model.frame import Table
from proxydeck.model.text import backquoted, number


class Effect(Enum):
    """How a statement makes ProxySQL pin the session that runs it."""

    # It mentions a system variable, as drivers do when they connect. The session has no state.
    SYSTEM_VARIABLE = "system variable"
    USER_VARIABLE = "user variable"
    UNPARSED_SET = "unparsed SET"


_USER_VARIABLE = re.compile(r"(?<!@)@(?!@)")
_SET = re.compile(r"\s*SET\s+(.*)", re.IGNORECASE | re.DOTALL)
_ASSIGNMENT = re.compile(r"(?:(?:SESSION|LOCAL)\s+|@@(?:SESSION\.|LOCAL\.)?)?`?(\w+)`?\s*:?=(.*)", re.I | re.DOTALL)
_CLAUSE = re.compile(r"(SESSION\s+)?(NAMES|CHARACTER\s+SET|CHARSET|TRANSACTION|READ|ISOLATION)\b", re.IGNORECASE)
_SCOPE = re.compile(r"@@(session\.|local\.)?")
_INSERT = re.compile(r"\s*(INSERT|REPLACE|LOAD)\b", re.IGNORECASE)
_CHANGES_ROWS = re.compile(r"\s*(INSERT|REPLACE|LOAD|UPDATE|DELETE|CALL)\b", re.IGNORECASE)
TRANSACTION_CONTROL = re.compile(r"\s*(BEGIN|START\s+TRANSACTION|COMMIT|ROLLBACK|XA)\b", re.IGNORECASE)
_SHOWN = 70


class SeenStatement(NamedTuple):
    """One statement as one user has run it. `text` has ? in place of every value."""

    user: str
    digest: str
    text: str
    times: int
    # Whether its runs took any time. A SET that ProxySQL understands is answered at once, without a node.
    reached_node: bool
    # In seconds since the epoch, on the proxy's clock.
    first_seen: int
    # Whether it reads the last insert id, and its user has prepared such a statement through the binary protocol.
    prepared: bool
    last_seen: int = 0
    # Where it has been sent. Older recordings do not say.
    hostgroups: frozenset[int] = frozenset()
    # Whether it has ever returned or changed a row.
    found_rows: bool = False

    @property
    def short(self) -> str:
        """The statement in backquotes, cut to fit in a sentence."""
        return backquoted(self.text, _SHOWN)

    @property
    def is_set(self) -> bool:
        return _SET.match(self.text) is not None

    @property
    def is_insert(self) -> bool:
        return _INSERT.match(self.text) is not None

    @property
    def is_call(self) -> bool:
        return self.text.upper().startswith("CALL")

    @property
    def changes_rows(self) -> bool:
        return _CHANGES_ROWS.match(self.text) is not None

    def may_go_to(self, hostgroup: int) -> bool:
        return hostgroup in self.hostgroups or not self.hostgroups

    @property
    def begins_or_ends_transaction(self) -> bool:
        return TRANSACTION_CONTROL.match(self.text) is not None

    @property
    def assignments(self) -> list[str]:
        """The parts of a SET, as written. Any other statement has none."""
        found = _SET.match(self.text)
        return [part.strip() for part in split_at_commas(found[1])] if found else []

    @property
    def unparsed(self) -> dict[int, str]:
        """The variables in a SET that ProxySQL cannot parse, by their position in `assignments`."""
        found = ((place, _unknown_name(part)) for place, part in enumerate(self.assignments))
        return {place: name for place, name in found if name}

    def effect(self, harmless_variables: Sequence[str]) -> Effect | None:
        """How the statement pins its session, or None if it does not.

        `harmless_variables` are the names in mysql-keep_multiplexing_variables.
        """
        if _USER_VARIABLE.search(self.text):
            return Effect.USER_VARIABLE
        if self.is_set:
            return Effect.UNPARSED_SET if self.unparsed and self.reached_node else None
        if "@@" in self.text and not _selects_only(self.text, harmless_variables):
            return Effect.SYSTEM_VARIABLE
        return None


def read_seen_statements(table: Table) -> tuple[SeenStatement, ...]:
    """The statements in the table, the most frequent first."""
    found = (
        SeenStatement(
            row.get("username") or "",
            row.get("digest") or "",
            tracked_settings.as_sent(row.get("digest_text") or ""),
            number(row.get("count_star")),
            number(row.get("sum_time")) > 0,
            number(row.get("first_seen")),
            row.get("prepared") == "1",
            number(row.get("last_seen")),
            frozenset(number(each) for each in (row.get("hostgroups") or "").split(",") if each.isdecimal()),
            row.get("found_rows") == "1",
        )
        for row in table.records()
    )
    unique = {(seen.user, seen.digest, seen.text): seen for seen in sorted(found, key=lambda seen: seen.times)}
    return tuple(sorted(unique.values(), key=lambda seen: (-seen.times, seen.text)))


def digest_megabytes(size: Table) -> int:
    return max((number(row.get("total")) for row in size.records()), default=0)


def split_at_commas(text: str) -> Iterator[str]:
    """Split at the commas outside brackets. The text must have no string literals, as a digest has none."""
    depth = start = 0
    for place, char in enumerate(text):
        depth += (char == "(") - (char == ")")
        if char == "," and depth == 0:
            yield text[start:place]
            start = place + 1
    yield text[start:]


def _unknown_name(part: str) -> str | None:
    found = _ASSIGNMENT.match(part)
    if found is None:
        return None if _CLAUSE.match(part) else part
    name, value = found[1].lower(), found[2].lower()
    # The only expression that ProxySQL understands is one that sets sql_mode from @@sql_mode.
    computed = "@" in (value.replace("@@sql_mode", "") if name == "sql_mode" else value)
    return name if computed or not re.fullmatch(tracked_settings.NAMES, name) else None


def _selects_only(text: str, variables: Sequence[str]) -> bool:
    """Whether the statement selects only those variables. Like ProxySQL, it compares only the start of a name."""
    verb, _, items = _SCOPE.sub("", text.lower()).partition(" ")
    return verb == "select" and all(item.strip().startswith(tuple(variables)) for item in items.split(","))
