"""The rules that keep a connection for a session whose state ProxySQL does not notice.

ProxySQL knows only the spelling CREATE TEMPORARY TABLE, and sees nothing of what a stored program does. It would pass
such a connection on to the next client, whose writes to a real table could then go to a temporary one of that name.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from proxydeck.clients.program_state import use_of
from proxydeck.clients.session_state import state_made_by, state_pattern
from proxydeck.frozen import frozen
from proxydeck.model.edits import Edit
from proxydeck.model.frame import Record
from proxydeck.model.proxy import Proxy
from proxydeck.model.stored_programs import Program, ProgramKind
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.columns import RULES
from proxydeck.model.text import listing, some
from proxydeck.rules import new_programs, set_rules
from proxydeck.rules.chain import CLIENT_COLUMNS, Chain, ClientQuery, clients_of
from proxydeck.rules.driver_rules import is_driver_rule
from proxydeck.rules.first_rules import insert_first
from proxydeck.rules.patterns import GAP, RUNS_CODE, WITH_DATA

# The words count anywhere, as in a compound statement or in dynamic SQL, except in a statement whose values are data.
_MAY_CREATE = "CREATE|BEGIN|IF|CASE|FOR|WHILE|LOOP|REPEAT|EXECUTE|SET"
# Without (*COMMIT), a long definition would be searched again from each of its statements.
_BEFORE = rf"(?:^(?!{GAP}*+(?:{WITH_DATA})\b)|;(?={GAP}*+(?:{{}})\b))(*COMMIT).*?"
_CREATES = rf"CREATE{GAP}++(?:OR{GAP}++REPLACE{GAP}++)?TEMPORARY\b(?!\s+TABLES\b)"
ANY_SPELLING = f"(?s){_BEFORE.format(_MAY_CREATE)}{_CREATES}"
_NOT_KNOWN = "^(?!CREATE TEMPORARY TABLE )"
OVERLOOKED = "CREATE OR REPLACE TEMPORARY TABLE t (a INT)"
# No other digest rules a temporary table out. It lacks what is in a string, in one of MariaDB's own comments, or on the
# line after an empty comment.
SPELLING_RULE: Record = {
    "match_digest": _NOT_KNOWN,
    "match_pattern": ANY_SPELLING,
    "multiplex": "0",
    "apply": "0",
    "comment": "proxydeck: a temporary table stays with its session, however it is spelled",
}
_CODE_RULE: Record = {
    # A procedure may run a text that it is given.
    "match_digest": f"{RUNS_CODE}|^CALL ",
    "match_pattern": f"(?s){state_pattern()}",
    "multiplex": "0",
    "apply": "0",
    "comment": "proxydeck: what a compound statement or dynamic SQL sets stays with its session",
}
# Each general rule, with a statement that it is for.
_GENERAL = ((SPELLING_RULE, OVERLOOKED), (_CODE_RULE, "BEGIN NOT ATOMIC SET autocommit = 0; END"))
# What a plan says about each rule, by its comment.
_EFFECTS = {
    set_rules.DROPS_COMMENTS["comment"]: "removes a comment before a SET, where ProxySQL would overlook that SET.",
    set_rules.LOCKS["comment"]: "locks a session after any other SET that ProxySQL would pass on to other clients.",
    SPELLING_RULE["comment"]: (
        "pins a session that makes a temporary table. ProxySQL itself does so only for the spelling CREATE TEMPORARY "
        "TABLE."
    ),
    _CODE_RULE["comment"]: "pins a session that sets something in a compound statement or in dynamic SQL.",
    new_programs.COMMENT: (
        "FAILS the definition of a new stored program that may leave a temporary table, a lock, a variable or a "
        "setting to other clients. Its error says how to admit one."
    ),
}
ALREADY_SHARED = (
    "What is on a shared connection ALREADY stays there until ProxySQL closes that connection. To have it close them "
    "all, run `proxydeck set mysql-connection_max_age_ms 1000`, and set it back a minute later."
)
_FOR_PROGRAMS = "proxydeck: a session keeps its connection after the "
# More names than this could make a pattern too large for ProxySQL to compile.
_MOST_NAMES = 100


@frozen
class KeepingRules:
    """What one layer of a proxy's rules keeps for some clients."""

    proxy: Proxy
    layer: Layer
    # As the cells of a rule for them. There are none for everybody.
    clients: Record

    def keeps(self, statement: str, digest: str | None = None) -> bool:
        """Whether a rule is sure to keep the connection after this statement."""
        walk = next(self._chain.walks(ClientQuery(statement, statement, digest)))
        return (walk.last_to_set("multiplex") or {}).get("multiplex") == "0"

    def unkept(self, programs: Iterable[Program]) -> list[Program]:
        return [program for program in programs if not self.keeps(_sample_use(program))]

    def missing(self, programs: Collection[Program]) -> list[Record]:
        """The rules to add for those programs and for temporary tables. One that another overrules is not repeated."""
        general = (rule for rule, sample in _GENERAL if not self.keeps(sample))
        sets = ({**rule, "flagIN": "0", "apply": "0"} for rule in (set_rules.DROPS_COMMENTS, set_rules.LOCKS))
        wanted = [*sets, *general, *_program_rules(self.unkept(programs))]
        new = (rule for rule in wanted if not any(rule.items() <= other.items() for other in self._chain.rules))
        # One that has been disabled stays so.
        is_guarded = any(map(new_programs.is_rule, self._rules))
        guard = [] if is_guarded else [new_programs.rule(programs)]
        return [{**rule, **self.clients} for rule in (*new, *guard)]

    @cached_property
    def _rules(self) -> list[Record]:
        rules = self.proxy.records(RULES, self.layer)
        return [rule for rule in rules if clients_of(rule).items() <= self.clients.items()]

    @cached_property
    def _chain(self) -> Chain:
        return Chain.of({**rule, **dict.fromkeys(CLIENT_COLUMNS)} for rule in self._rules)


def of_users(proxy: Proxy, layer: Layer, users: Iterable[str | None]) -> list[KeepingRules]:
    """None stands for every user."""
    return [KeepingRules(proxy, layer, clients_of({"username": user})) for user in users]


def covered_users(proxy: Proxy, more: Iterable[str] = ()) -> list[str | None]:
    """Whose statements the rules are for. If they name users, as on a proxy with other databases, `more` are added."""
    own = (rule for rule in proxy.records(RULES) if rule.get("match_digest") == _NOT_KNOWN)
    users = [rule.get("username") or None for rule in own]
    return list(dict.fromkeys([*users, *sorted(more)])) if users and all(users) else [None]


def unkept_programs(proxy: Proxy, programs: Collection[Program]) -> list[Program]:
    """Those of the programs after which no running rule keeps the connection."""
    parts = of_users(proxy, Layer.RUNTIME, covered_users(proxy)) if programs else ()
    return sorted({program for part in parts for program in part.unkept(programs)}, key=str)


def missing_anywhere(proxies: Iterable[Proxy], programs: Collection[Program], users: Collection[str]) -> list[Record]:
    """The rules that any of the proxies lacks, also for those users."""
    parts = (part for proxy in proxies for part in of_users(proxy, Layer.MEMORY, covered_users(proxy, users)))
    return list({tuple(rule.items()): rule for part in parts for rule in part.missing(programs)}.values())


def placed(proxies: Sequence[Proxy], rules: Sequence[Record]) -> list[Edit]:
    """The edits that add those rules. The drivers' rules move ahead of them: the last to set multiplex decides."""

    def cells(row: Record) -> tuple[tuple[str, str], ...]:
        return tuple(sorted((name, cell) for name, cell in row.items() if cell is not None and name != "rule_id"))

    pinning = proxies if any(rule.get("multiplex") == "0" for rule in rules) else ()
    rows = ((proxy.address, row) for proxy in pinning for row in proxy.records(RULES))
    moving = [(address, row) for address, row in rows if is_driver_rule(row) and row["multiplex"] == "2"]
    copies, owned = dict.fromkeys(cells(row) for _, row in moving), {(address, cells(row)) for address, row in moving}
    added = ((edit, cells(edit.after or {})) for edit in insert_first(proxies, [*map(dict, copies), *rules]))
    return [
        *(Edit.of(address, RULES, row, None) for address, row in moving),
        *(edit for edit, new in added if new not in copies or (edit.proxy, new) in owned),
    ]


def is_overlooked(digest_text: str) -> bool:
    """Whether the statement makes a temporary table or runs code that sets something, and ProxySQL does not notice."""
    defines_program = r"(?:CREATE|ALTER) [^(;]*\b(?:PROCEDURE|FUNCTION|TRIGGER|EVENT|PACKAGE) "
    if re.match(f"(?i){defines_program}|GRANT |REVOKE ", digest_text):
        return False
    making = re.match(rf"(?i){_NOT_KNOWN}(?:.*\bCREATE (?:OR REPLACE )?)?TEMPORARY ", digest_text)
    return bool(making or (re.search(RUNS_CODE, digest_text, re.IGNORECASE) and state_made_by(digest_text)))


def kind_of(rule: Record) -> str | None:
    """Short words for what the rule matches, if it is one of these."""
    comment = rule.get("comment") or ""
    if comment.startswith(_FOR_PROGRAMS):
        return f"a use of the {some(comment.removeprefix(_FOR_PROGRAMS).split(', '), 2)}"
    if new_programs.is_rule(rule):
        return "a new program that leaves state"
    return {SPELLING_RULE["comment"]: "a temporary table", _CODE_RULE["comment"]: "code that leaves state"}.get(comment)


def lost_programs(before: Proxy, after: Proxy) -> list[str]:
    """The programs whose rules run on the first, and not on the second."""

    def named(proxy: Proxy) -> set[str]:
        rules = (rule for rule in proxy.records(RULES, Layer.RUNTIME) if rule.get("multiplex") == "0")
        comments = (rule.get("comment") or "" for rule in rules if rule.get("active") != "0")
        lists = (text.removeprefix(_FOR_PROGRAMS) for text in comments if text.startswith(_FOR_PROGRAMS))
        return {name for text in lists for name in text.split(", ")}

    return sorted(named(before) - named(after))


def what_is_left(programs: Iterable[Program], leaving: Mapping[Program, str]) -> str:
    return some((f"the {program} may leave {leaving[program]}" for program in programs), 8)


def about_unkept(programs: Iterable[Program], leaving: Mapping[Program, str]) -> str:
    return f"No rule keeps the connection although {what_is_left(programs, leaving)}."


def notes(edits: Sequence[Edit], leaving: Mapping[Program, str]) -> Iterator[str]:
    """What a plan says about those of its edits that add such a rule."""
    added = {edit.key["rule_id"]: (edit.after or {}).get("comment") or "" for edit in edits if not edit.before}
    for comment, effect in _EFFECTS.items():
        if ids := [rule_id for rule_id in added if added[rule_id] == comment]:
            yield f"Rule {listing(ids)} {effect}"
    if ids := list(dict.fromkeys(edit.key["rule_id"] for edit in edits if not edit.after)):
        yield f"Rule {listing(ids)}, which frees drivers' sessions, gets a lower id. It would overrule the new rules."
    if own := {rule_id: comment for rule_id, comment in added.items() if comment.startswith(_FOR_PROGRAMS)}:
        named = [program for program in leaving if any(f"{program}," in f"{text}," for text in own.values())]
        yield (
            f"Rule {listing(own)} PINS a session that uses a program which leaves state on the connection: "
            f"{what_is_left(named, leaving)}. Other clients would get that otherwise. A pinned session blocks a switch."
        )


def _program_rules(programs: Sequence[Program]) -> Iterator[Record]:
    procedures = [program for program in programs if program.kind is ProgramKind.PROCEDURE]
    others = [program for program in programs if program.kind is not ProgramKind.PROCEDURE]
    for group, cells in ((procedures, _calling), (others, _using)):
        for start in range(0, len(group), _MOST_NAMES):
            part = group[start : start + _MOST_NAMES]
            yield {**cells(part), "multiplex": "0", "apply": "0", "comment": _FOR_PROGRAMS + ", ".join(map(str, part))}


def _calling(procedures: Sequence[Program]) -> Record:
    """The text is tested, because a digest can hide a CALL as it can a temporary table."""
    return {"match_pattern": f"(?s){_BEFORE.format(f'CALL|{_MAY_CREATE}')}{use_of(procedures)}"}


def _using(programs: Sequence[Program]) -> Record:
    """The digest is tested, because a name in a statement's values means nothing."""
    return {"match_digest": use_of(programs)}


def _sample_use(program: Program) -> str:
    if program.table:
        return f"INSERT INTO `{program.table}` VALUES ()"
    if program.kind is ProgramKind.VIEW:
        return f"SELECT a FROM `{program.name}`"
    return f"{'SELECT' if program.kind is ProgramKind.FUNCTION else 'CALL'} `{program.name}`()"
