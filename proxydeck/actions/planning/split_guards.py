"""The guard `split-unsafe`: signs that an application does something that no split can make right."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace

from proxydeck.actions.planning.first_rules import RULES
from proxydeck.actions.planning.plan import Guard, Plan
from proxydeck.model import split
from proxydeck.model.catalog import Layer
from proxydeck.model.normalise import stored_digest
from proxydeck.model.proxy import Proxy
from proxydeck.model.stored_programs import ProgramKind, reaching
from proxydeck.model.text import some

_NAME = "split-unsafe"
_QUOTED_NAME = re.compile("`[^`]*`")
_NEEDS_WRITER = re.compile(
    r"(?<!@)@(?!@)|\b(?:(?:INSERT|REPLACE)\b(?!\s*\()|(?:UPDATE|DELETE|FOR\s+SHARE|LOCK\s+IN|VALUE\s+FOR)\b"
    r"|(?:\w+_LOCKS?|ROW_COUNT|FOUND_ROWS|LAST_INSERT_ID|CONNECTION_ID|NEXTVAL|LASTVAL|SETVAL)\s*\()",
    re.IGNORECASE,
)
_MAKES_TEMPORARY_TABLE = re.compile(r"\bTEMPORARY\s+TABLE\b", re.IGNORECASE)


def locking_sets(proxy: Proxy, users: Collection[str | None]) -> Iterator[Guard]:
    """Object if one of the users has sent a SET that locks its session to the writer. None stands for every user."""
    mended = {stored_digest(rule.get("digest") or "") for rule in proxy.records(RULES, Layer.RUNTIME)}
    for seen in proxy.session_reasons.effects:
        if seen.is_set and (None in users or seen.user in users) and stored_digest(seen.digest) not in mended:
            yield Guard(
                _NAME,
                f"{seen.user} runs {seen.short} on {proxy.address}. ProxySQL then locks the session to the writer, "
                "so with a split its reads fail with error 9006. If a driver sends it, `proxydeck doctor --fix "
                "driver-pins` may help. Override this if the statement is no longer sent.",
            )
            return


def recycling_sessions(proxy: Proxy) -> Iterator[Guard]:
    """Object if a session may have sent SET CHARACTER SET already. The split's rule comes too late for it."""
    if not split.rewrites_character_set(proxy):
        for seen in proxy.seen_statements:
            if re.match(split.SETS_CHARACTER_SET, seen.text, re.IGNORECASE):
                yield Guard(
                    _NAME,
                    f"{seen.user} runs {seen.short} on {proxy.address}. A session that sends it before this action "
                    "has ended stops the readers' connections from waiting for commits. Stop those clients, override "
                    "this, and then start them again.",
                )
                return


def with_hazards(plan: Plan, hazards: split.Hazards) -> Plan:
    """The plan of a split, with what the nodes' tables and programs have to say against it."""
    if not plan.steps:
        return plan
    unseen = [f"NOT CHECKED for tables and views that a reader would answer wrongly. {hazards.problem}"]
    guards = (
        Guard(_NAME, f"{each} Override this if the split's users never read it.") for each in _objections(hazards)
    )
    return replace(plan, guards=(*plan.guards, *guards), notes=(*plan.notes, *(unseen if hazards.problem else ())))


def _objections(hazards: split.Hazards) -> Iterator[str]:
    if hazards.unreplicated:
        yield (
            f"Galera copies only InnoDB's rows, so a reader lacks those of {some(hazards.unreplicated)}. "
            "Convert each with ALTER TABLE ... ENGINE=InnoDB."
        )
    callable_ = [program for program in hazards.programs if program.kind is not ProgramKind.TRIGGER]
    bound = reaching(callable_, lambda program: _NEEDS_WRITER.search(_QUOTED_NAME.sub("x", program.code)))
    if views := [program for program in bound if program.kind is ProgramKind.VIEW]:
        yield (
            f"A SELECT from {some(views)} would go to a reader, but it writes, takes a lock or depends on the session."
        )
    making = reaching(hazards.programs, lambda program: _MAKES_TEMPORARY_TABLE.search(program.code))
    if hidden := [program for program in making if program.kind in (ProgramKind.FUNCTION, ProgramKind.TRIGGER)]:
        yield (
            f"ProxySQL cannot see that {some(hidden)} makes a temporary table, so a SELECT from it would go to a "
            "reader. Make it in a procedure instead."
        )
