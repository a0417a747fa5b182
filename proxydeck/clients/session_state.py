"""What SQL code does to the session that runs it, as far as its own text shows."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from proxydeck.model.digests import split_at_commas

QUOTED = r"\x27(?:[^\x27\\]++|\\.)*+\x27|\x22(?:[^\x22\\]++|\\.)*+\x22"
_ON_BY_DEFAULT = "AUTOCOMMIT|FOREIGN_KEY_CHECKS|UNIQUE_CHECKS|CHECK_CONSTRAINT_CHECKS|SQL_LOG_BIN|WSREP_ON"
# A routine's sql_mode ends with it, and the other two only lift a limit.
_HARMLESS = (
    r"(?:SQL_MODE|MAX_SP_RECURSION_DEPTH)\b|GROUP_CONCAT_MAX_LEN\s*:?=\s*(?:\d{7}|@@[\w.]*MAX_ALLOWED_PACKET)"
    rf"|\w+\s*:?=\s*(?:DEFAULT\b|@@GLOBAL\.)|(?:{_ON_BY_DEFAULT})\s*:?=\s*(?:1|ON|TRUE)\b"
)
# A pattern cannot look back for a declaration. So without SESSION or @@, it takes only these names for settings.
_USUAL_SETTINGS = (
    rf"{_ON_BY_DEFAULT}|TIME_ZONE|TIMESTAMP|INSERT_ID|(?:WSREP|INNODB|OPTIMIZER|BINLOG|CHARACTER_SET|COLLATION)_\w+"
    r"|SQL_(?:SELECT_LIMIT|SAFE_UPDATES|AUTO_IS_NULL|BIG_SELECTS|NOTES)|T(?:X|RANSACTION)_(?:ISOLATION|READ_ONLY)"
    r"|MAX_(?:STATEMENT_TIME|EXECUTION_TIME|RECURSIVE_ITERATIONS|JOIN_SIZE)|CTE_MAX_RECURSION_DEPTH|LC_TIME_NAMES"
    r"|DEFAULT_(?:WEEK_FORMAT|STORAGE_ENGINE)|DIV_PRECISION_INCREMENT|(?:LOCK_)?WAIT_TIMEOUT|AUTO_INCREMENT_\w+"
    r"|GROUP_CONCAT_MAX_LEN"
)
_BRACKETS = rf"(?P<brackets>\((?:{QUOTED}|[^()\x27\x22]++|(?&brackets))*+\))"
_IN_SET = rf"\bSET\b(?:(?:{QUOTED}|[^;(),\x27\x22]++|(?&brackets))*+,)*?\s*"
_SETTING = (
    rf"{_IN_SET}(?:(?:SESSION|LOCAL)\s+|@@(?:SESSION\.|LOCAL\.)?"
    # A local variable of such a name is read later on.
    rf"|(?=`?(?P<bare>{_USUAL_SETTINGS})\b(?!.*?(?<![@.])(?<!SET )\b(?P=bare)\b(?!`?\s*:?=))))"
    rf"`?(?!{_HARMLESS})(?P<name>\w+)`?\s*:?="
    r"|\bSET\s+(?:SESSION\s+|(?!.{0,200}?\bSTART\s+TRANSACTION))"
    r"(?P<words>TRANSACTION|NAMES|CHARACTER\s+SET|CHARSET|ROLE)\b(?!\s*:?=)"
)
# A trigger's variable is mostly for another trigger of the same statement.
_UNREAD_VARIABLE = (
    rf"(?:\bINTO\s+(?:@\w+\s*,\s*)*|{_IN_SET}(?=@`?\w+`?\s*:?=(?!\s*NULL\b)))"
    r"(?P<variable>@`?\w++)(?!.*?(?:(?<!SET )(?P=variable)\b|\b(?:NEW|OLD)\.))"
)
_TEMPORARY_TABLE = r"(?P<table>(?<!DROP )\bTEMPORARY\s+(?:TABLE\b|SEQUENCE\b|[\x27\x22]))"
_LOCK = r"(?P<lock>\bGET_LOCK\s*\()"
# In these statements, SET gives values to columns or holds for the one statement.
_NO_SETTINGS = r"\b(?:(?:UPDATE|INSERT|REPLACE)\b(?!\s*\()|SET\s+STATEMENT\b)"

_VARIABLE = r"(?<![@\w`])@\w+"
_STATEMENT_START = r"(?:^|;|\b(?:BEGIN|THEN|ELSE|DO|LOOP|REPEAT)\b)\s*"
# The first words of a statement that begin or end a block or a branch.
_STRUCTURE = re.compile(
    r"(?s)\s*(?:\w+\s*:(?!=)\s*)?(?:(?P<ends>(?:UNTIL\b.*?\b)?END\b.*)"
    r"|(?P<branch>ELSE\b|(?:ELSEIF|WHEN)\b.*?\bTHEN\b)|(?P<block>BEGIN\b)"
    r"|(?P<choice>(?:IF|CASE)\b.*?\bTHEN\b|(?:WHILE|FOR)\b.*?\bDO\b|LOOP\b|REPEAT\b)"
    r"|(?P<handler>DECLARE\s+\w+\s+HANDLER\b.*?(?=\b(?:BEGIN|SET|SELECT|INSERT|CALL|GET)\b)))"
)
# The first word of a string that is, or begins, the value of a variable or the text of a statement.
_STARTS_SQL = (
    r"(?i)(?:=|\b(?:IMMEDIATE|FROM|SELECT|DEFAULT))\s*(?:CONCAT\w*\s*\(\s*(?:'\W*',\s*)?)?"
    r"[\x27\x22][\s(]*(\w+)"
)
_WRITES = {"INSERT", "REPLACE", "UPDATE", "DELETE"}
_PLAIN_VERBS = {
    *_WRITES,
    "SELECT",
    "WITH",
    "SHOW",
    "CREATE",
    "ALTER",
    "DROP",
    "TRUNCATE",
    "RENAME",
    "ANALYZE",
    "OPTIMIZE",
}
_ALWAYS_A_ROW = r"\b(?:COUNT|SUM|MIN|MAX|AVG|GROUP_CONCAT|EXISTS)\s*\("


def state_pattern(more: str = "") -> str:
    """A pattern for code that makes state, or that matches `more`. A query rule can have it too, after (?s)."""
    anywhere = "|".join(filter(None, (_TEMPORARY_TABLE, _LOCK, more)))
    passed_over = (
        rf"{QUOTED}|`[^`]*`|/\*(?!M?!).*?\*/|(?:#|--(?=\s))[^\n]*"
        rf"|{_NO_SETTINGS}(?![^;]*?(?&anywhere))(?:{QUOTED}|[^;\x27\x22]++)*+"
    )
    ways = (
        rf"(?P<state>(?P<anywhere>{anywhere})|(?!{_NO_SETTINGS})(?:{_SETTING})|{_UNREAD_VARIABLE})",
        # A string may be run as dynamic SQL.
        r"\b(?:IMMEDIATE|CALL)\b[^;\x27\x22]*+[\x27\x22][^;]*?(?&state)",
        r"[\x27\x22][^\x27\x22]*?(?&state).*?\bEXECUTE\b",
        rf"(?:{passed_over})(*SKIP)(*FAIL)(?(DEFINE){_BRACKETS})",
    )
    return "|".join(ways)


@cache
def _compiled() -> Any:
    import pcre2

    return pcre2.compile(f"(?si){state_pattern()}".encode())


def state_made_by(code: str) -> str | None:
    """Words for the first thing that `state_pattern` finds."""
    if not (found := _compiled().search(code.encode(errors="replace"))):
        return None
    if setting := found["name"] or found["words"]:
        return f"the setting {setting.decode().lower()}"
    kinds = {"table": "a temporary table", "lock": "a lock", "variable": "a user variable"}
    return next((kind for group, kind in kinds.items() if found[group]), "state, through dynamic SQL")


def undeclared_setting(code: str, parameters: Collection[str]) -> str | None:
    """Words for a name that is assigned to and never declared, which can only be a setting."""
    lists = re.findall(r"(?i)\bDECLARE\s+((?:\S+?\s*,\s*)*[^\s,]+)", code)
    declared = {name.lower() for name in (*parameters, *re.findall(r"[\w$]+", " ".join(lists)))}
    for assignments in re.findall(rf"(?i){_STATEMENT_START}SET\s+(?!STATEMENT\b|GLOBAL\b)([^;]*)", code):
        for part in split_at_commas(assignments):
            found = re.match(rf"(?i)\s*`?(?!{_HARMLESS})(\w+)`?\s*:?=", part)
            if found and found[1].lower() not in declared:
                return f"the setting {found[1].lower()}"
    return None


def unknown_dynamic_sql(body: str, *, writes_count: bool) -> str | None:
    """Words for a body that runs dynamic SQL, unless its strings show that to be a query, a write or a definition."""
    verbs = {verb.upper() for verb in re.findall(_STARTS_SQL, body)}
    risky = {"SET", "CALL", "DO", "LOCK", "BEGIN", *(_WRITES if writes_count else ())}
    return "anything, through dynamic SQL" if verbs & risky or not verbs & _PLAIN_VERBS else None


class Variables(NamedTuple):
    """The user variables of some code."""

    assigned: set[str]
    read: set[str]
    # Those that it may read while they still have their value from before it began.
    inherited: set[str]


@dataclass
class _Block:
    """The variables that are surely set at the start of a block, and at the end of each of its branches so far."""

    start: frozenset[str]
    always_runs: bool
    is_handler: bool = False
    ends: list[frozenset[str]] = field(default_factory=list)


def variables_of(code: str) -> Variables:
    found, known, blocks = Variables(set(), set(), set()), frozenset[str](), list[_Block]()
    for statement in re.sub(r"@`(\w+)`", r"@\1", code).upper().split(";"):
        is_handler = False
        while words := _STRUCTURE.match(statement):
            found.read.update(names_in(words[0]))
            found.inherited.update(set(names_in(words[0])) - known)
            known = _after_words(words, known, blocks, is_handler=is_handler)
            statement, is_handler = statement[words.end() :], bool(words["handler"])
        assignments = list(_assignments(statement))
        read = set(Counter(names_in(statement)) - Counter(name for name, _ in assignments))
        found.assigned.update(name for name, value in assignments if (value or "").strip() != "NULL")
        found.read.update(read)
        # A handler runs only after a later statement, if at all.
        if not is_handler:
            known |= {name for name, value in assignments if value is not None and name not in names_in(value)}
            found.inherited.update(() if any(block.is_handler for block in blocks) else read - known)
    return found


def _after_words(
    words: re.Match[str], known: frozenset[str], blocks: list[_Block], *, is_handler: bool
) -> frozenset[str]:
    """The variables that are surely set after those words have begun, changed or ended a block."""
    if words["block"] or words["choice"]:
        always_runs = bool(words["block"] or words["choice"] == "REPEAT") and not is_handler
        blocks.append(_Block(known, always_runs, is_handler))
    elif words["branch"] and blocks:
        blocks[-1].ends.append(known)
        blocks[-1].always_runs = words["branch"] == "ELSE"
        return blocks[-1].start
    elif words["ends"] and blocks:
        block = blocks.pop()
        return known.intersection(*block.ends) if block.always_runs else block.start
    return known


def _assignments(statement: str) -> Iterator[tuple[str, str | None]]:
    """Each variable that the statement assigns to, with its value. That is None if the statement may leave it alone."""
    for part in split_at_commas(re.sub(r"(?s)^.*?(?:\bSET\b|$)", "", statement, count=1)):
        yield from re.findall(rf"(?s)^\s*({_VARIABLE})\s*=(.*)", part)
    # A SELECT assigns nothing if it finds no row. One without FROM, as in (SELECT @rank := 0), always finds one.
    is_sure = not re.search(r"\bFROM\b", statement) or re.search(rf"{_ALWAYS_A_ROW}|^\s*SET\s*@\w+\s*:=", statement)
    for found in re.finditer(rf"({_VARIABLE})\s*:=(?=([^()]*\))?)", statement):
        has_a_row = is_sure or (found[2] and not re.search(r"\bFROM\b", found[2]))
        yield found[1], next(split_at_commas(statement[found.end() :])) if has_a_row else None
    for names in re.findall(rf"\bINTO\s+((?:{_VARIABLE}\s*,?\s*)+)", statement):
        yield from ((name, "" if is_sure else None) for name in names_in(names))


def names_in(text: str) -> list[str]:
    """The user variables that the text names."""
    return re.findall(_VARIABLE, text.upper())
