"""Whether applications would still get the right LAST_INSERT_ID() with ProxySQL's auto-increment delay off.

The delay keeps a session on the connection of its last INSERT. Without it the function runs on any connection of the
pool, and returns another session's id with no error.

Two things keep that from happening. The delay stays on if the digests or the nodes' programs show such a use, or if
they cannot be read. And while it is off, query rules fail each statement that could be a first such use.
"""

import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from proxydeck.clients import null_ids
from proxydeck.frozen import frozen
from proxydeck.model.digests import SeenStatement
from proxydeck.model.frame import Record
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.stored_programs import AutoColumn, NodePrograms, Program, ProgramKind, reaching
from proxydeck.model.tables import catalog
from proxydeck.model.text import number

DIGESTS_ON = "mysql-query_digests"
LONGEST_DIGEST = "mysql-query_digests_max_digest_length"
# This is enough for the statements that object-relational mappers write. The second is ProxySQL's limit.
LONG_ENOUGH, _LONGEST_POSSIBLE = 16_384, 1_048_576
# A hostgroup with no server. A statement that is really sent there fails.
NOWHERE = 999_999_999

# These patterns are used in query rules, so they use only syntax that both PCRE and RE2 accept.
_COMMENTS = r"\s*(?:/\*[^!*][^*]*\*/\s*)*"
# Such a statement reads no id itself. What it defines is judged on the nodes, if it got there.
_DEFINES_PROGRAM = r"(?:CREATE|ALTER)(?: (?!TABLE\b)[^ ]+){0,9}? (?:VIEW|FUNCTION|PROCEDURE|TRIGGER)\b"
# A statement that asks for the id and nothing else. ProxySQL answers it from its own memory, but only if the session
# has no connection.
_PLAIN = rf"^{_COMMENTS}(SELECT)\s+(LAST_INSERT_ID\(\)|@@IDENTITY)(?:\s+FROM\s+DUAL|\s+LIMIT\s+[1?])?{_COMMENTS};?\s*$"
# The digest of a statement after which the session keeps whichever connection it got, or which shows that it has.
_TAKES_CONNECTION = (
    rf"^{_COMMENTS}(BEGIN|START\s+TRANSACTION|COMMIT|XA\s|LOCK\s+TABLE|PREPARE\s|CREATE\s+TEMPORARY)"
    r"|GET_LOCK\(|SQL_CALC_FOUND_ROWS|[^@]@[^@]"
)
# An INSERT of many rows. They are written alike, so the first one shows what the others are.
_MANY_ROWS = re.compile(r"\bVALUES?\s*\(.*?\)\s*,\s*\(", re.IGNORECASE)
_REFUSAL = "{} is refused for a few seconds, while proxydeck moves the writer. Repeat the transaction."

_FROM_DRIVER = "Have the application take the id from its driver, which reads it from the answer to the INSERT."
_RESET = "If that statement is no longer in use, reset the query digests, let traffic fill them again, and repeat."
_AS_ARGUMENT = "Change the program so that it is given the id, or check that it needs no earlier statement's id."
_MEND = "`proxydeck doctor --fix last-insert-id` sets that variable. Let traffic fill the digests, and repeat."

# What may stand between the parts of a system variable's name: spaces, the dot, quotes and comments.
_GAP = r"(?:[\s.`\x22\x27]|/\*[^*]*\*/|(?:#|--)[^\n]*\n)*"
# This is used in query rules too, so it has only syntax that both PCRE and RE2 accept. With an argument, as in
# LAST_INSERT_ID(id + 1), the function sets the id and does not read it.
READS_ID = rf"LAST_INSERT_ID([^(]|$|\([^\w`])|@@{_GAP}((SESSION|LOCAL){_GAP})?IDENTITY"
_READS_ID = re.compile(READS_ID, re.IGNORECASE)
_DYNAMIC_SQL = re.compile(r"\bEXECUTE\s+(IMMEDIATE\b|\S+?\s*(;|$|USING\b|/\*|--|#))", re.IGNORECASE)
# With these, a program can go on after a statement that has failed or was skipped.
_JUMPS = re.compile(r"\b(CONTINUE\s+HANDLER|GOTO|EXCEPTION)\b", re.IGNORECASE)
_OPENS = re.compile(r"\s*(\w+\s*:\s*)?(BEGIN|IF|CASE|WHILE|LOOP|REPEAT|FOR)\b", re.IGNORECASE)
_BRANCHES = re.compile(r"\s*(ELSE|ELSEIF|ELSIF|WHEN)\b", re.IGNORECASE)
_CLOSES = re.compile(r"\s*(END|UNTIL)\b", re.IGNORECASE)
_START = r"(?:^|\b(?:BEGIN|THEN|ELSE|DO|LOOP|REPEAT)\s)\s*"
_INSERT = re.compile(
    rf"{_START}INSERT\s+(?:INTO\s+)?(?:`?(?P<schema>\w+)`?\.)?`?(?P<table>\w+)`?\s*"
    r"(?:SET\b(?P<assigned>.*)|(?:\((?P<columns>[^()]*)\)\s*)?VALUES?\s*\("
    r"(?:(?P<none>\s*\))|(?P<generated>\s*(?:NULL|DEFAULT)\s*[,)]))?)",
    re.IGNORECASE | re.DOTALL,
)
_SEQUENCE = re.compile(rf"{_START}UPDATE\b.*\bLAST_INSERT_ID\([\w`]", re.IGNORECASE | re.DOTALL)


class Objection(NamedTuple):
    """A reason why the delay must stay on."""

    text: str
    remedy: str
    # Whether a use of the id has been seen. If not, the evidence is only incomplete.
    is_use: bool = False
    # The variable that stands in the way, and the value that mends it.
    setting: tuple[str, str] | None = None


class IdReader(NamedTuple):
    """A program that may read an earlier statement's id."""

    program: Program
    # What it does, in words that follow its name.
    how: str


@frozen(eq=False)
class IdEvidence:
    """What a snapshot shows. The delay is turned off on all proxies or on none, so all of them count.

    If the snapshot lacks the stored programs, they raise no objection. An action reads them before it acts.
    """

    snapshot: Snapshot

    @cached_property
    def objection(self) -> Objection | None:
        """The weightiest objection on any proxy."""
        found = (each for proxy in self.snapshot.answering for each in self.objections_on(proxy))
        return max(found, key=lambda each: each.is_use, default=None)

    def objections_on(self, proxy: Proxy) -> list[Objection]:
        return [*self.uses(proxy), *self._unseen_programs(proxy), *_gaps_in_digests(proxy), *self._doubts(proxy)]

    def uses(self, proxy: Proxy) -> Iterator[Objection]:
        """The statements and programs that need the connection of an earlier INSERT."""
        remedy = f"{_FROM_DRIVER} {_RESET}"
        for seen in (seen for seen in _matching(proxy, READS_ID) if not re.match(_DEFINES_PROGRAM, seen.text, re.I)):
            if not re.match(_PLAIN, seen.text, re.IGNORECASE):
                text = f"{seen.user} uses the last insert id inside another statement: {seen.short}."
                yield Objection(text, remedy, is_use=True)
            elif seen.prepared:
                text = f"{seen.user} runs {seen.short} as a prepared statement, which ProxySQL does not answer itself."
                yield Objection(text, remedy, is_use=True)
        for seen in null_ids.finding_last_row(proxy.seen_statements, self._nodes):
            text = f"{seen.user} finds the row of its last INSERT with sql_auto_is_null: {seen.short}."
            yield Objection(text, remedy, is_use=True)
        for program, how in self._readers:
            if program.kind is not ProgramKind.PROCEDURE:
                yield Objection(f"The {program} {how}.", _AS_ARGUMENT, is_use=True)
            elif calls := _matching(proxy, call_of(program.name)):
                text = f"{calls[0].user} runs {calls[0].short}, and the {program} {how}."
                yield Objection(text, f"{_AS_ARGUMENT} {_RESET}", is_use=True)

    @cached_property
    def rules(self) -> list[Record]:
        """The query rules under which a statement gets the right id or fails, while the delay is off.

        Only the first kind can meet a statement that the digests show, and only if the objection was overridden.
        The last can too, because they do not show the value in a SET.
        """
        rules: list[Record] = []
        # ProxySQL answers the plain form only if the text matches exactly. As a prepared statement it would run on any
        # connection.
        answer = {"replace_pattern": r"\1 \2", "destination_hostgroup": str(NOWHERE), "apply": "1"}
        users = sorted(self._users_of(_PLAIN))
        for user in [None] if any(map(_why_no_digests, self.snapshot.answering)) else users:
            rules.append({"username": user, "match_pattern": _PLAIN, **answer})
        # ProxySQL skips fast routing when the last of all rules has apply=1, so the rest have apply=0.
        rules.append({"match_pattern": READS_ID, **_failing("LAST_INSERT_ID()")})
        for user in sorted(set(users) - self._users_of(_TAKES_CONNECTION)):
            rules.append({"username": user, "match_digest": _TAKES_CONNECTION, **_failing("This statement")})
        procedures = {program.name for program, _ in self._readers if program.kind is ProgramKind.PROCEDURE}
        if uncalled := sorted(name for name in procedures if not self._users_of(call_of(name))):
            rules.append({"match_pattern": call_of(*uncalled), **_failing("This procedure")})
        rules.append({**null_ids.TURNS_ON, **_failing(null_ids.VARIABLE)})
        return rules

    @property
    def _nodes(self) -> list[NodePrograms]:
        return list((self.snapshot.programs or {}).values())

    @cached_property
    def _readers(self) -> list[IdReader]:
        # The nodes of a cluster have the same programs, so each set is examined once.
        nodes = {frozenset(node.programs): node for node in self._nodes}
        found = {reader for node in nodes.values() for reader in id_readers(node)}
        return sorted(found, key=lambda reader: (reader.program.kind is not ProgramKind.TRIGGER, str(reader.program)))

    def _users_of(self, pattern: str) -> set[str]:
        return {seen.user for proxy in self.snapshot.answering for seen in _matching(proxy, pattern)}

    def _unseen_programs(self, proxy: Proxy) -> Iterator[Objection]:
        """Why the programs are not known, for each cluster that takes inserts. The delay is one setting for all."""
        question = "A trigger, routine or view may read the last insert id."
        if not self.snapshot.nodes:
            text = f"{question} Without a node login they cannot be seen."
            remedy = (
                "Give --node-user an account with TRIGGER, SHOW VIEW and REFERENCES ON *.*, SELECT on each view, and "
                "SELECT ON mysql.proc (on MySQL 8: SHOW_ROUTINE ON *.*)."
            )
            yield Objection(text, remedy)
        if not (programs := self.snapshot.programs):
            return
        for cluster in self.snapshot.clusters_of(proxy):
            inserts = (seen for seen in proxy.seen_statements if seen.is_insert)
            if proxy.seen_statements and not any(seen.may_go_to(cluster.definition.writer) for seen in inserts):
                continue
            nodes = [programs[address] for address in cluster.by_address if address in programs]
            for node in [node for node in nodes if node.answered] or nodes:
                if node.problem:
                    remedy = "Grant that to the node login, and repeat." if node.answered else "Repeat when it answers."
                    yield Objection(f"{question} {node.problem}", remedy)
                    break

    def _doubts(self, proxy: Proxy) -> Iterator[Objection]:
        if any(node.auto_is_null for node in self._nodes):
            yield auto_is_null("A node")
        keeping = self._users_of(_TAKES_CONNECTION)
        for seen in _matching(proxy, _PLAIN):
            if seen.user in keeping:
                yield Objection(
                    f"{seen.user} runs {seen.short} and uses transactions, locks or other state of a connection. The "
                    "id is correct directly after the INSERT, but wrong if one of those began after it. The digests do "
                    "not show which of the two happens.",
                    _FROM_DRIVER,
                )


def auto_is_null(who: str) -> Objection:
    return Objection(
        f"{who} has {null_ids.VARIABLE} on, with which any test for NULL may look for the last insert id.",
        f"Turn {null_ids.VARIABLE} off, or check that no statement finds its last row in that way.",
    )


def _gaps_in_digests(proxy: Proxy) -> Iterator[Objection]:
    """Why the digests may hide a statement that the protecting rules would then make fail."""
    if unread := _why_no_digests(proxy):
        yield unread
    longest = number(proxy.variables().get(LONGEST_DIGEST), 2048)
    inserting = {seen.user for seen in proxy.seen_statements if seen.is_insert}
    for seen in proxy.seen_statements if longest < _LONGEST_POSSIBLE else ():
        is_cut = len(seen.text.encode(errors="surrogateescape")) >= longest - 1
        if is_cut and seen.changes_rows and seen.user in inserting and not _MANY_ROWS.search(seen.text):
            text = f"{LONGEST_DIGEST} cuts {seen.short} of {seen.user} short, and LAST_INSERT_ID() may be in the rest."
            enough = min(max(LONG_ENOUGH, 4 * longest), _LONGEST_POSSIBLE)
            yield Objection(text, _MEND, setting=(LONGEST_DIGEST, str(enough)))
            return


def _why_no_digests(proxy: Proxy) -> Objection | None:
    nothing = "nothing shows whether LAST_INSERT_ID() is used"
    if proxy.variables().get(DIGESTS_ON) == "false":
        return Objection(f"{DIGESTS_ON} is off, so {nothing}.", _MEND, setting=(DIGESTS_ON, "true"))
    if reason := proxy.why_not(catalog.SEEN_STATEMENTS):
        remedy = "If the digests are too large, reset them, let traffic fill them again, and repeat."
        return Objection(f"{nothing[0].upper()}{nothing[1:]}: {reason}.", remedy)
    if proxy.session_reasons.connected and not proxy.seen_statements:
        text = f"The query digests have just been reset, so {nothing}."
        return Objection(text, "Let traffic fill the digests, and repeat.")
    return None


def _matching(proxy: Proxy, pattern: str) -> list[SeenStatement]:
    return [seen for seen in proxy.seen_statements if re.search(pattern, seen.text, re.IGNORECASE)]


def call_of(*procedures: str) -> str:
    """A pattern for a CALL of any of them, in any schema. A name's unusual characters match whatever is there."""
    names = "|".join(re.sub(r"[^A-Za-z0-9_]+", ".+", name) for name in procedures)
    return rf"\bCALL\b(?:[^(]{{0,200}}[^(\w])?(?:{names})(?:\W|$)"


def _failing(what: str) -> Record:
    return {"error_msg": _REFUSAL.format(what), "apply": "0"}


def id_readers(node: NodePrograms) -> list[IdReader]:
    """The programs that need an earlier statement's connection. One that reads the id of its own INSERT does not."""
    if not any(_may_read(program.body) for program in node.programs):
        return []
    exposed = {program: _before_own_id(program, node.auto_columns) for program in node.programs}
    found = reaching(exposed, lambda program: _may_read(exposed[program]), exposed.__getitem__)

    def how(program: Program, cause: Program) -> str:
        reads = _READS_ID.search(exposed[cause])
        does = (
            "reads the last insert id of an earlier statement" if reads else "runs dynamic SQL, which may read any id"
        )
        return does if cause == program else f"uses {cause}, which {does}"

    return [IdReader(program, how(program, cause)) for program, cause in found.items()]


def _may_read(text: str) -> bool:
    return bool(_READS_ID.search(text) or _DYNAMIC_SQL.search(text))


def _before_own_id(program: Program, auto_columns: Mapping[tuple[str, str], AutoColumn]) -> str:
    """The statements of a body that can run before the program has generated an id itself.

    An id counts until the end of the branch or block that generated it. A block whose start is not recognised only
    makes it count for less.
    """
    bare = program.bare
    if bare is None or program.kind is ProgramKind.PACKAGE or _JUMPS.search(bare):
        return program.body
    exposed: list[str] = []
    depth, own_at = 0, None
    for found in re.finditer(r"[^;]+", bare):
        statement = found[0]
        if own_at is not None and own_at >= depth and (_BRANCHES.match(statement) or _CLOSES.match(statement)):
            own_at = None
        depth += bool(_OPENS.match(statement)) - bool(_CLOSES.match(statement))
        if own_at is None:
            exposed.append(program.body[found.start() : found.end()])
            own_at = depth if _generates_id(statement, program.schema, auto_columns) else None
    return ";".join(exposed)


def _generates_id(statement: str, schema: str, auto_columns: Mapping[tuple[str, str], AutoColumn]) -> bool:
    """Whether the statement sets the last insert id whenever it succeeds."""
    insert = _INSERT.search(statement)
    if insert is None or re.search(r"\bON\s+DUPLICATE\b", statement, re.IGNORECASE):
        return _SEQUENCE.search(statement) is not None
    column = auto_columns.get((insert["schema"] or schema, insert["table"]))
    if column is None:
        return False
    named = insert["assigned"] or insert["columns"]
    if not named:
        return bool(insert["none"] or (column.is_first and insert["generated"]))
    names = re.findall(r"`([^`]*)`|([\w$]+)", named.lower())
    places = [place for place, name in enumerate(names) if column.name.lower() in name]
    return not places or (places == [0] and bool(insert["generated"]))
