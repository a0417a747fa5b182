"""What makes a read/write split of a Galera cluster correct: which statements a reader may answer, and how it waits.

A statement goes to the readers only if a pattern matches it. So whatever is not known to be harmless stays on the
writer, and so does everything if ProxySQL cannot compile or finish the pattern.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache

from proxydeck.clients import null_ids
from proxydeck.model.config import Definition
from proxydeck.model.frame import Record
from proxydeck.model.proxy import Proxy
from proxydeck.model.stored_programs import NodePrograms, Program, ProgramKind, any_of, reaching
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.columns import RULES
from proxydeck.model.text import listing, number
from proxydeck.rules import recycling
from proxydeck.rules.chain import Chain, ClientQuery
from proxydeck.rules.patterns import RUNS_CODE

_QUOTED_NAME = re.compile("`[^`]*`")
WRITES = r"\b(?:(?:INSERT|REPLACE)\b(?!\s*\()|(?:UPDATE|DELETE)\b)"
# What uses a lock, or sets or reads something that only the session's own connection knows.
ASKS_THE_SESSION = (
    r"\b(?:(?:GET|RELEASE|RELEASE_ALL|IS_FREE|IS_USED)_LOCKS?|ROW_COUNT|FOUND_ROWS|LAST_INSERT_ID|CONNECTION_ID|LASTVAL)"
    r"\s*\(|\bPREVIOUS\s+VALUE\b|(?<!@)@(?!@)"
)
# These schemas differ from node to node.
NODES_OWN = "information_schema|performance_schema|mysql|sys"
READS_NODES_OWN = rf"(?<![\w$])(?:{NODES_OWN})`? ?\."
# Code that writes, locks or depends on the session.
_HAS_EFFECTS = rf"{WRITES}|{ASKS_THE_SESSION}|\b(?:TEMPORARY|FOR\s+SHARE|LOCK\s+IN|VALUE\s+FOR|NEXTVAL|SETVAL)\b"

ATTRIBUTES = "mysql_hostgroup_attributes"
# This makes a SELECT wait until its node has applied all that was committed before it began.
WAIT = "SESSION wsrep_sync_wait = @@GLOBAL.wsrep_sync_wait | 1"
# After this statement, ProxySQL sends a COM_CHANGE_USER even on a new connection, which leaves that connection as
# SET NAMES would. So a rule turns the one statement into the other.
SETS_CHARACTER_SET = r"^SET (?:CHARACTER SET|CHARSET) "

# The words that may stand before a bracket: keywords, types, and functions that only compute from their arguments.
_HARMLESS = """
    SELECT DISTINCT ALL ANY FROM JOIN STRAIGHT_JOIN ON USING INDEX KEY PARTITION WHERE BY HAVING UNION EXCEPT INTERSECT
    AND OR XOR NOT IN EXISTS BETWEEN LIKE REGEXP CASE WHEN THEN ELSE AS OVER ROW INTERVAL DIV MOD BINARY CHAR DECIMAL
    COUNT SUM MIN MAX AVG GROUP_CONCAT BIT_AND BIT_OR STDDEV VARIANCE ROW_NUMBER RANK DENSE_RANK LAG LEAD
    IF IFNULL NULLIF ISNULL COALESCE GREATEST LEAST CAST CONVERT ABS CEIL CEILING FLOOR ROUND TRUNCATE POW POWER SQRT
    LOG RAND CONCAT CONCAT_WS LOWER UPPER LENGTH CHAR_LENGTH LEFT RIGHT SUBSTR SUBSTRING SUBSTRING_INDEX TRIM LTRIM
    RTRIM LPAD RPAD REPLACE REVERSE LOCATE INSTR FIELD FIND_IN_SET FORMAT HEX UNHEX MD5 SHA1 SHA2 CRC32 INET_ATON
    INET_NTOA NOW CURDATE CURRENT_TIMESTAMP UTC_TIMESTAMP UNIX_TIMESTAMP FROM_UNIXTIME DATE DATETIME TIME TIMESTAMP
    YEAR MONTH WEEK DAY DAYOFMONTH DAYOFWEEK HOUR MINUTE SECOND EXTRACT DATE_ADD DATE_SUB DATE_FORMAT DATEDIFF
    TIMESTAMPDIFF JSON_EXTRACT JSON_UNQUOTE JSON_CONTAINS JSON_LENGTH JSON_OBJECT JSON_ARRAY
"""
# Any character of a name, which may be quoted, qualified or not in ASCII.
_NAME = r"[^ (),=<>+*/%!&|^~-]"
_UNKNOWN_CALL = rf"(?<!{_NAME})(?={_NAME}+ ?\()(?!(?:{'|'.join(_HARMLESS.split())}) ?\()|\. |\*/ ?\("
# FOR is in every locking clause but one, and in NEXT VALUE FOR.
_WORDS = f"FOR|LOCK|INTO|PROCEDURE|SQL_CALC_FOUND_ROWS|NEXTVAL|CURRVAL|{NODES_OWN}"
_NEEDS_WRITER = rf"@|; ?\S|\b(?:{_WORDS})\b|{_UNKNOWN_CALL}|{null_ids.WHOLE_CONDITION}"
# A longer statement stays on the writer, since ProxySQL makes the digest from the start of a statement only.
_LONGEST = 16000
HARMLESS_DIGEST = rf"(?s)^SELECT (?!.{{{_LONGEST}}})(?!.*?(?:{_NEEDS_WRITER}))"
# ProxySQL leaves the line after one of these out of the digest.
EMPTY_COMMENT = r"--[\r\n]"
# The text itself is tested for what a digest can hide: comments that the server runs, and all that follows a quote
# whose meaning depends on sql_mode. ProxySQL takes a prepared statement for a read only if it begins exactly like this.
# It would run any other with the client's autocommit=0, and so begin the client's transaction on a reader.
_HIDDEN = rf"{EMPTY_COMMENT}|/\*M?!|\\[\x22\x27]|\b(?:FOR\s+(?:UPDATE|SHARE)|LOCK\s+IN|NOWAIT|SKIP\s+LOCKED)\b"
_HARMLESS_TEXT = rf"(?s)^SELECT (?!.{{{_LONGEST}}})(?!.*?(?:{_HIDDEN}))"
# After one of these, a session may have tables, locks, variables or a count that only its connection knows.
LEAVES_STATE = (
    rf"\b(?:TEMPORARY TABLE|LOCK TABLE|GET_LOCK|SQL_CALC_FOUND_ROWS|(?:CALL|PREPARE|EXECUTE) )|(?<!@)@(?!@)|{RUNS_CODE}"
)
# The flagIN at which such a session's later statements begin. It takes them past the rules for the readers.
WRITER_ONLY = 999_999
# The same, for a session that may also have settings which ProxySQL does not know of.
OWN_SETTINGS = 999_998

_READ_OF_ANY_KIND = "SELECT some_function(a) FROM t WHERE b = ?"
_WRITE = "UPDATE t SET a = ?"
_PATTERN_COLUMNS = ("match_digest", "match_pattern", "negate_match_pattern", "re_modifiers")


def writer_only_names(nodes: Iterable[NodePrograms]) -> list[str]:
    """The tables whose rows Galera does not copy, and the views that read one or that need the writer.

    The functions that a reader would answer wrongly and without an error are listed too, since a new view may use one.
    """
    nodes = list(nodes)
    called = frozenset(each for node in nodes for each in node.programs if each.kind is not ProgramKind.TRIGGER)
    return list(_names(frozenset(name for node in nodes for name in node.unreplicated), called))


@lru_cache(maxsize=32)
def _names(tables: frozenset[str], called: frozenset[Program]) -> list[str]:
    """This is asked at every refresh, and the nodes are read far less often."""
    mention = any_of(tables) if tables else ""

    def with_code(pattern: str, kind: ProgramKind, reading: str = "") -> set[str]:
        def test(program: Program) -> object:
            code = _QUOTED_NAME.sub("x", program.code)
            reads = reading and re.search(reading, program.body, re.IGNORECASE | re.ASCII)
            return reads or re.search(pattern, code, re.IGNORECASE)

        return {program.name for program in reaching(called, test) if program.kind is kind}

    views = with_code(_HAS_EFFECTS, ProgramKind.VIEW, f"{READS_NODES_OWN}|{mention}" if tables else READS_NODES_OWN)
    functions = with_code(ASKS_THE_SESSION, ProgramKind.FUNCTION, mention)
    return sorted({*tables, *views, *(functions - with_code(WRITES, ProgramKind.FUNCTION))})


def functions_with_effects(nodes: Iterable[NodePrograms]) -> set[str]:
    """The stored functions that write, lock or depend on the session, however indirectly."""
    programs = {program for node in nodes for program in node.programs if program.kind is not ProgramKind.TRIGGER}
    found = reaching(programs, lambda each: re.search(_HAS_EFFECTS, _QUOTED_NAME.sub("x", each.code), re.IGNORECASE))
    return {program.name for program in found if program.kind is ProgramKind.FUNCTION}


def harmless_text(writer_only: Collection[str]) -> str:
    """The match_pattern of a rule for the readers. It also keeps on the writer whatever has one of these names."""
    return _HARMLESS_TEXT + (f"(?!.*?{any_of(writer_only)})" if writer_only else "")


def reader_cells(writer_only: Sequence[str]) -> Record:
    """The cells of a rule for the readers that depend on those names."""
    but = f", but not those of {listing(writer_only)}" if writer_only else ""
    return {"match_pattern": harmless_text(writer_only), "comment": f"proxydeck: harmless reads go to the readers{but}"}


def is_outdated(rule: Record, nodes: Sequence[NodePrograms]) -> bool:
    """Whether a rule for the readers lacks a name, or has one that is known not to need the writer any more."""
    names = writer_only_names(nodes)
    if nodes and not any(node.problem for node in nodes):
        return rule.get("match_pattern") != harmless_text(names)
    return bool(let_through(rule, names))


def let_through(rule: Record, writer_only: Collection[str]) -> list[str]:
    """The tables and views, of those that only the writer answers rightly, that the rule sends to the readers."""
    if rule.get("match_pattern") == harmless_text(writer_only):
        return []
    return [name for name in writer_only if _matches(rule, f"SELECT a FROM `{name}`")]


def is_reader_rule(rule: Record) -> bool:
    return rule.get("match_digest") == HARMLESS_DIGEST


def ends_split(rule: Record) -> bool:
    """Whether this is one of the split's last rules. Every session meets the rules that come after those."""
    return rejoins(rule) or _rewrites(rule)


def rejoins(rule: Record) -> bool:
    """Whether this is a rule that takes a session which stays on the writer back to all other rules."""
    return rule.get("flagIN") in (str(WRITER_ONLY), str(OWN_SETTINGS)) and rule.get("flagOUT") == "0"


def lost_way_back(proxy: Proxy, wanted: Proxy) -> Record | None:
    """A rule that `rejoins`, if the memory of `wanted` lacks it although a connected session may still need it."""
    staying = [rule for rule in wanted.records(RULES) if rule.get("active") == "1"]
    kept = {rule["flagIN"] for rule in staying if rejoins(rule)}
    lost = (rule for rule in proxy.records(RULES, Layer.RUNTIME) if rejoins(rule) and rule["flagIN"] not in kept)
    return next(lost, None) if staying and proxy.session_reasons.connected else None


def _rewrites(rule: Record) -> bool:
    return rule.get("match_digest") == SETS_CHARACTER_SET


def loose_rules(proxy: Proxy, definition: Definition, layer: Layer = Layer.RUNTIME) -> list[Record]:
    """The rules that send a SELECT to the readers whatever it does.

    A rule for certain statements, or for all statements of a client, is taken to be meant as it is.
    """
    rules = (r for r in proxy.records(RULES, layer) if r.get("active") != "0" and not r.get("digest"))
    reading = (rule for rule in rules if rule.get("destination_hostgroup") == str(definition.reader))
    return [rule for rule in reading if _matches(rule, _READ_OF_ANY_KIND) and not _matches(rule, _WRITE)]


def takes_plain_reads(rule: Record) -> bool:
    return not rule.get("digest") and _matches(rule, "SELECT a FROM t")


def _matches(rule: Record, text: str) -> bool:
    chain = Chain.of([{column: rule.get(column) for column in _PATTERN_COLUMNS}])
    return bool(next(chain.walks(ClientQuery(text, text))).matched)


def waiting_hostgroups(definition: Definition) -> list[int]:
    """The hostgroups in which a read may run on another node than the write before it."""
    readers = [] if definition.reader is None else [definition.reader]
    return [*readers, *([definition.writer] if definition.max_writers > 1 else [])]


def attributes(proxy: Proxy, hostgroup: int, layer: Layer) -> Record | None:
    return next((row for row in proxy.records(ATTRIBUTES, layer) if row.get("hostgroup_id") == str(hostgroup)), None)


def init_connect(proxy: Proxy, hostgroup: int, layer: Layer = Layer.RUNTIME) -> str:
    """The statement that ProxySQL sends on each new connection of the hostgroup."""
    own = (attributes(proxy, hostgroup, layer) or {}).get("init_connect")
    return own or proxy.variables(layer).get("mysql-init_connect") or ""


def rewrites_character_set(proxy: Proxy) -> bool:
    return any(map(_rewrites, proxy.records(RULES, Layer.RUNTIME)))


def waits(proxy: Proxy, hostgroup: int, layer: Layer = Layer.RUNTIME) -> bool:
    """Whether every connection that the hostgroup opens from now on waits for earlier commits, and goes on doing so."""
    return WAIT in init_connect(proxy, hostgroup, layer) and not recycling.allowing(proxy, layer)


def begin_to_wait(proxy: Proxy, wanted: Proxy, definition: Definition) -> list[int]:
    """The hostgroups that wait once the memory of `wanted` is loaded. The connections that they have now never will."""
    return [each for each in waiting_hostgroups(definition) if waits(wanted, each, Layer.MEMORY) > waits(proxy, each)]


def obstacles(proxy: Proxy) -> Iterator[str]:
    """A sentence for each variable under which the rules of a split would not work as they are meant to."""
    value = proxy.variables().get

    def advice(name: str, wanted: str, effect: str) -> str:
        return f"{name} is {value(name)}, and a split {effect}. First run `proxydeck set {name} {wanted}`."

    if value("mysql-query_digests") == "false":
        yield advice("mysql-query_digests", "on", "needs query digests")
    if value("mysql-query_processor_regex") == "2":
        yield advice("mysql-query_processor_regex", "1", "needs PCRE's patterns")
    if number(value("mysql-query_digests_max_query_length"), _LONGEST) < _LONGEST:
        yield advice("mysql-query_digests_max_query_length", "65000", "would not see the end of a long statement")
    if number(value("mysql-query_processor_iterations")) > 0:
        effect = "could not keep a session with a temporary table on the writer"
        yield advice("mysql-query_processor_iterations", "0", effect)
    if value("mysql-enforce_autocommit_on_reads") == "true":
        yield advice("mysql-enforce_autocommit_on_reads", "off", "would begin transactions on the readers")
    if value("mysql-set_query_lock_on_hostgroup") == "0":
        effect = "would run a session's reads without the settings that ProxySQL does not track"
        yield advice("mysql-set_query_lock_on_hostgroup", "1", effect)
