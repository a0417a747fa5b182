"""The guard `split-unsafe`: signs that an application does something that no split can make right."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence

from proxydeck.clients.connection_state import counting_earlier_rows
from proxydeck.model.change import Guard
from proxydeck.model.normalise import stored_digest
from proxydeck.model.proxy import Proxy
from proxydeck.model.stored_programs import NodePrograms, ProgramKind, reaching
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.names import RULES
from proxydeck.model.text import some
from proxydeck.rules import split, split_refusals
from proxydeck.rules.split_entries import SplitEntries

_NAME = "split-unsafe"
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


def counted_rows(proxy: Proxy, users: Collection[str | None]) -> Iterator[Guard]:
    """Object if one of the users asks how many rows its last SELECT found, since a reader would have run that."""
    own = [seen for seen in proxy.seen_statements if None in users or seen.user in users]
    for seen in counting_earlier_rows(own)[:1]:
        yield Guard(
            _NAME,
            f"{seen.user} runs {seen.short} on {proxy.address}. With a split it fails with error 1148, since the "
            "SELECT before it runs on another node. Put SQL_CALC_FOUND_ROWS in that SELECT, and then override this.",
        )


def asking_the_reader(proxy: Proxy, users: Collection[str | None], nodes: Sequence[NodePrograms]) -> Iterator[Guard]:
    """Object to whatever else needs a SELECT to run on the connection of another statement."""
    own = [seen for seen in proxy.seen_statements if None in users or seen.user in users]
    counting = (seen for seen in own if re.search(split_refusals.COUNTS_WARNINGS, seen.text, re.IGNORECASE))
    views = (each for node in nodes for each in node.programs if each.kind is ProgramKind.VIEW and users)
    uses = [
        *(f"{seen.user} runs {seen.short}" for seen in counting),
        *(f"The {view} has FOUND_ROWS()" for view in views if "found_rows(" in view.code.lower()),
    ]
    for use in uses[:1]:
        yield Guard(
            _NAME,
            f"{use}. That relies on the connection of the statement before it, and with a split a SELECT runs on "
            "another node. Change that, and then override this.",
        )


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


def hidden_temporary_tables(nodes: Iterable[NodePrograms]) -> Iterator[Guard]:
    """Object if a statement can make a temporary table without a CALL, since no rule can tell that it has."""
    programs = dict.fromkeys(program for node in nodes for program in node.programs)
    making = reaching(programs, lambda program: _MAKES_TEMPORARY_TABLE.search(program.code))
    if hidden := [program for program in making if program.kind in (ProgramKind.FUNCTION, ProgramKind.TRIGGER)]:
        yield Guard(
            _NAME,
            f"ProxySQL cannot see that {some(hidden)} makes a temporary table, so a SELECT from that table would go to "
            "a reader and fail. Make it in a procedure instead. Override this if no client reads the table.",
        )


def new_engines(
    proxy: Proxy, users: Collection[str | None], nodes: Sequence[NodePrograms], writer_only: Collection[str]
) -> Iterator[Guard]:
    """Object if the application makes tables that are not InnoDB, in a way that the rules fail or cannot see."""
    lost = "The readers would not get the rows of such a table. Use InnoDB, and then override this."
    for seen in proxy.seen_statements:
        if (None in users or seen.user in users) and split_refusals.would_fail(seen.text, writer_only):
            yield Guard(_NAME, f"{seen.user} has run {seen.short}, which would fail with error 1148. {lost}")
            break
    routines = (each for node in nodes for each in node.programs if each.kind is ProgramKind.PROCEDURE)
    if making := [each for each in dict.fromkeys(routines) if split_refusals.makes_table(each.body, writer_only)]:
        yield Guard(_NAME, f"No rule can see that {some(making)} gives a table another engine than InnoDB. {lost}")
    if engines := sorted({node.default_engine for node in nodes} - {"InnoDB"}):
        yield Guard(_NAME, f"A node's default_storage_engine is {some(engines)}. {lost}")


def stranded_sessions(proxy: Proxy, wanted: Proxy) -> Iterator[Guard]:
    """Object if connected sessions would skip all query rules, once the memory of `wanted` is loaded."""
    if rule := split.lost_way_back(proxy, wanted):
        yield Guard(
            _NAME,
            f"Without rule {rule['rule_id']}, a session that the split keeps on the writer would skip ALL query rules "
            f"of {proxy.address} until it disconnects. Keep that rule, or override this once clients have reconnected.",
        )


def unchecked_users(proxy: Proxy, wanted: Proxy) -> Iterator[Guard]:
    """Object if the users in the memory of `wanted` do not fit the checks of a split as well as the present ones."""
    for definition in wanted.definitions(Layer.MEMORY) if split_refusals.has_checks(wanted, Layer.MEMORY) else ():
        problem = SplitEntries(wanted, definition).problem
        if problem and not SplitEntries(proxy, definition, Layer.RUNTIME).problem:
            advice = f"Override this, and then run `proxydeck doctor --fix stale-reads --cluster {definition.writer}`."
            yield Guard(_NAME, f"{problem} {advice}")
