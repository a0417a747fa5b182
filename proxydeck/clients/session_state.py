"""What SQL code does to the session that runs it, as far as its own text shows."""

import re
from collections.abc import Collection
from functools import cache
from typing import Any

from proxydeck.model.digests import split_at_commas

QUOTED = r"\x27(?:[^\x27\\]++|\\.)*+\x27|\x22(?:[^\x22\\]++|\\.)*+\x22"
_ON_BY_DEFAULT = "AUTOCOMMIT|FOREIGN_KEY_CHECKS|UNIQUE_CHECKS|CHECK_CONSTRAINT_CHECKS|SQL_LOG_BIN|WSREP_ON"
# A routine's sql_mode ends with it, and the other two only lift a limit.
_HARMLESS = (
    r"(?:SQL_MODE|MAX_SP_RECURSION_DEPTH)\b"
    r"|GROUP_CONCAT_MAX_LEN\s*:?=\s*(?:\d{7}|\d{4,} ?\* ?\d{4}|@@[\w.]*MAX_ALLOWED_PACKET)"
    rf"|\w+\s*:?=\s*(?:DEFAULT\b|@@GLOBAL\.)|(?:{_ON_BY_DEFAULT})\s*:?=\s*(?:1|ON|TRUE)\b"
)
# The names that a session can set on MariaDB 10.11 and 11.8, and on MySQL 8.4. Without SESSION or @@, a pattern takes
# only these for settings.
_SETTING_NAMES = (
    rf"{_ON_BY_DEFAULT}|TIME_ZONE|TIMESTAMP|INSERT_ID|(?:WSREP|INNODB|OPTIMIZER|BINLOG|CHARACTER_SET|COLLATION)_\w+"
    r"|SQL_(?:SELECT_LIMIT|SAFE_UPDATES|AUTO_IS_NULL|BIG_SELECTS|NOTES)|T(?:X|RANSACTION)_(?:ISOLATION|READ_ONLY)"
    r"|MAX_(?:STATEMENT_TIME|EXECUTION_TIME|RECURSIVE_ITERATIONS|JOIN_SIZE)|CTE_MAX_RECURSION_DEPTH|LC_TIME_NAMES"
    r"|DEFAULT_(?:WEEK_FORMAT|STORAGE_ENGINE)|DIV_PRECISION_INCREMENT|(?:LOCK_)?WAIT_TIMEOUT|AUTO_INCREMENT_\w+"
    r"|GROUP_CONCAT_MAX_LEN|(?:ARIA|MYISAM|MHNSW|GTID|HISTOGRAM|PSEUDO|COLUMN_COMPRESSION|CONNECTION_MEMORY)_\w+"
    r"|(?:LOG_SLOW|QUERY_CACHE|SESSION_TRACK|SYSTEM_VERSIONING|SELECT_INTO|DEADLOCK_(?:SEARCH|TIMEOUT)|SHOW_CREATE|MAX_TMP)_\w+"
    r"|\w+_(?:(?:BUFFER|BUFF|BLOCK|PREALLOC|TABLE|MEM|FILTER|HISTORY)_SIZE|STORAGE_ENGINE|REPLICATION)"
    r"|(?:NET_READ|NET_WRITE|INTERACTIVE|IDLE_\w+)_TIMEOUT|NET_RETRY_COUNT|EXPLAIN_FORMAT"
    r"|SQL_(?:BUFFER_RESULT|\w+_PRIMARY_KEY|IF_EXISTS|LOG_OFF|QUOTE_SHOW_CREATE|WARNINGS)|OLD_(?:ALTER_TABLE|MODE|PASSWORDS)"
    r"|MAX_(?:ERROR_COUNT|LENGTH_FOR_SORT_DATA|POINTS_IN_GEOMETRY|SEEKS_FOR_KEY|SESSION_MEM_USED|SORT_LENGTH)"
    r"|DEFAULT_(?:COLLATION_FOR_UTF8MB4|MASTER_CONNECTION|REGEX_FLAGS|TABLE_ENCRYPTION)|ALTER_ALGORITHM|BIG_TABLES"
    r"|BLOCK_ENCRYPTION_MODE|COMPLETION_TYPE|EXPLICIT_DEFAULTS_FOR_TIMESTAMP|GROUP_REPLICATION_CONSISTENCY|LC_MESSAGES"
    r"|INFORMATION_SCHEMA_STATS_EXPIRY|JOIN_CACHE_LEVEL|LONG_QUERY_TIME|LOW_PRIORITY_UPDATES|NOTE_VERBOSITY|PROFILING"
    r"|RAND_SEED\d|SLOW_QUERY_LOG|STANDARD_COMPLIANT_CTE|UPDATABLE_VIEWS_WITH_LIMIT|USE_(?:STAT_TABLES|SECONDARY_ENGINE)"
    r"|ANALYZE_\w+|(?:EQ_RANGE_INDEX_DIVE|EXPENSIVE_SUBQUERY|JOIN_BUFFER_SPACE|MIN_EXAMINED_ROW)_LIMIT"
    r"|IDENTITY|LAST_INSERT_ID|SERVER_ID|OLD|NEW_MODE|STORAGE_ENGINE|KEEP_FILES_ON_CREATE|TCP_NODELAY|REDIRECT_URL"
    r"|LOG_(?:DISABLED_STATEMENTS|QUERIES_NOT_USING_INDEXES|WARNINGS)|MAX_(?:(?:INSERT_)?DELAYED_THREADS|RELAY_LOG_SIZE)"
    r"|(?:IN_PREDICATE_CONVERSION|SECONDARY_ENGINE_COST)_THRESHOLD|PROGRESS_REPORT_TIME|SQL_SLAVE_SKIP_COUNTER"
    r"|(?:IMMEDIATE|ORIGINAL)_(?:SERVER_VERSION|COMMIT_TIMESTAMP)|THREAD_POOL_PRIORITY|END_MARKERS_IN_JSON|RBR_EXEC_MODE"
    r"|(?:EXPLAIN_JSON|GENERATED_RANDOM|GLOBAL_CONNECTION|PRINT_IDENTIFIED|RESTRICT_FK|SHOW_GIPK|WINDOWING|XA_DETACH)_\w+"
    r"|REQUIRE_ROW_FORMAT|RESULTSET_METADATA|TERMINOLOGY_USE_PREVIOUS|TRANSACTION_ALLOW_BATCHING"
)
BRACKETS = rf"(?P<brackets>\((?:{QUOTED}|[^()\x27\x22]++|(?&brackets))*+\))"
_COMMENT = r"/\*(?!M?!).*?\*/|(?:#|--(?=\s))[^\n]*"
GAP = rf"(?:\s++|{_COMMENT})*+"
PART_OF_SET = rf"(?:(?:{QUOTED}|{_COMMENT}|[^;(),\x27\x22/#-]++|[/-]|(?&brackets))*+,)"
_IN_SET = rf"\bSET\b{PART_OF_SET}*?{GAP}"
_SETTING = (
    # In MariaDB's Oracle mode, an assignment needs no SET.
    rf"(?:{_IN_SET}|(?<![@\w.:])(?=\w++\s*:=))(?:(?:SESSION|LOCAL)\s+|@@(?:SESSION\.|LOCAL\.)?"
    r"|(?=`?(?!(?:(?P=first)|(?P=second)|(?P=third))\b)(?&names)\b))"
    rf"`?(?!{_HARMLESS})(?P<name>\w+)`?\s*:?="
    r"|\bSET\s+(?:SESSION\s+|(?!.{0,200}?\bSTART\s+TRANSACTION))"
    r"(?P<words>TRANSACTION|NAMES|CHARACTER\s+SET|CHARSET|ROLE)\b(?!\s*:?=)"
)
VARIABLE = r"(?<![@\w`\x27\x22])@(?:[\w$.\x80-\xff]++|[`\x27\x22]\w+[`\x27\x22])"
AFTER_INTO = rf"\bINTO{GAP}(?:[@`\w]+\s*,{GAP})*"
# A variable gets a value by one of these, also as an OUT parameter.
_ASSIGNED = (
    rf"(?:(?:{AFTER_INTO}|{_IN_SET}(?=@[^\s=]+\s*:?=(?!\s*NULL\b))|(?=@[^\s=]+\s*:=(?!\s*NULL\b)))"
    rf"|\b(?:CALL|DIAGNOSTICS)\b(?:{QUOTED}|[^;@\x27\x22]++|@\w*+)*?)(?P<variable>{VARIABLE})"
)
# It does not count if it holds the text of a prepared statement.
_LEFT_VARIABLE = rf"{_ASSIGNED}(?!.*?\b(?:FROM|IMMEDIATE)\s+(?P=variable)(?![\w.$]))"
_LEFT_STATEMENT = r"\bPREPARE\s+(?P<prepared>[`\w]+)\s+FROM\b(?!.*?\bEXECUTE\s+(?P=prepared))"
_TEMPORARY_TABLE = rf"(?P<table>(?<!DROP )\bTEMPORARY\s{GAP}(?:TABLE\b|SEQUENCE\b|[\x27\x22]))"
_LOCK = r"(?P<lock>\bGET_LOCK\s*\()"
# In these statements, SET gives values to columns or holds for the one statement.
_NO_SETTINGS = r"\b(?:(?:(?<!FOR )UPDATE|INSERT|REPLACE)\b(?!\s*\()|SET\s+STATEMENT\b)"

_STATEMENT_START = r"(?:^|;|\b(?:BEGIN|THEN|ELSE|DO|LOOP|REPEAT)\b)\s*"
# A server lists a line break in a string as an escape.
_STRING_START = r"[\x27\x22](?:[\s(]|\\[nrt])*"
# What stands before the first word of a string that is, or begins, the value of a variable or the text of a statement.
_STARTS_SQL = r"(?:=|\b(?:IMMEDIATE|FROM|SELECT|DEFAULT))\s*(?:CONCAT\w*\s*\(\s*(?:\x27\W*\x27,\s*)?)?" + _STRING_START
_WRITES = "INSERT|REPLACE|UPDATE|DELETE"
_PLAIN_VERBS = f"{_WRITES}|SELECT|WITH|SHOW|CREATE|ALTER|DROP|TRUNCATE|RENAME|ANALYZE|OPTIMIZE|CHECK|REPAIR"
# The rest of one parameter or declared variable, and what stands before the name of the next.
_NEXT = rf"(?:{_COMMENT}|[^(),;]|\((?:{QUOTED}|[^()])*+\))*+,"
_BEFORE_NAME = rf"{GAP}(?:(?:IN|OUT|INOUT)\s+)?`?"
_IN_PARAMETERS = rf"\b(?:PROCEDURE|FUNCTION)\b[^(;]{{0,200}}+\((?:{_NEXT})*?"
_IN_DECLARE = r"\bDECLARE\b(?:\s*[`\w]++\s*,)*?"


@cache
def state_pattern(more: str = "") -> str:
    """A pattern for code that makes state, or that matches `more`. A query rule can have it too, after (?s)."""
    anywhere = "|".join(filter(None, (_TEMPORARY_TABLE, _LOCK, _LEFT_VARIABLE, _LEFT_STATEMENT, more)))
    passed_over = (
        rf"{QUOTED}|`[^`]*`|{_COMMENT}"
        rf"|{_NO_SETTINGS}(?![^;]*?(?&anywhere))(?:{QUOTED}|{_COMMENT}|[^;\x27\x22/#-]++|[/-])*+"
    )
    ways = (
        rf"(?P<state>(?P<anywhere>{anywhere})|(?!{_NO_SETTINGS})(?:{_SETTING}))",
        # A string may be run as dynamic SQL.
        r"\b(?:IMMEDIATE|CALL)\b[^;\x27\x22]*+[\x27\x22][^;]*?(?&state)",
        r"[\x27\x22][^\x27\x22]*?(?&state).*?\bEXECUTE\b",
    )
    # A pattern cannot look back for a declaration. So at a local variable that has a setting's name, it notes up to
    # three such names, and then passes over all that makes no state.
    first, second, third = (rf"{_BEFORE_NAME}(?=(?&names)\b)(?P<{each}>\w++)" for each in ("first", "second", "third"))
    later = rf"(?:(?:{_NEXT})+?|.*?{_IN_DECLARE})"
    declared = rf"(?=(?:{_IN_PARAMETERS}|{_IN_DECLARE}){first}(?:{later}{second}(?:{later}{third})?)?)"
    with_locals = rf"{declared}(?:(?!(?&way))(?:(?&passed)|\w++|.))++"
    parts = rf"(?(DEFINE){BRACKETS}(?P<names>{_SETTING_NAMES}))"
    return rf"(?P<way>{'|'.join(ways)})|(?:(?P<passed>{passed_over})|{with_locals})(*SKIP)(*FAIL){parts}"


def _with_header(body: str, parameters: Collection[str]) -> str:
    """A server lists a body without its parameters, which a rule sees in the definition."""
    return f"PROCEDURE p({', '.join(f'`{name}` INT' for name in parameters)}) {body}" if parameters else body


@cache
def _compiled(pattern: str) -> Any:
    import pcre2

    return pcre2.compile(f"(?si){pattern}".encode())


def search(pattern: str, code: str) -> Any:
    return _compiled(pattern).search(code.encode(errors="replace"))


def state_made_by(code: str, parameters: Collection[str] = ()) -> str | None:
    """Words for the first thing that `state_pattern` finds."""
    import pcre2

    try:
        found = search(state_pattern(), _with_header(code, parameters))
    except pcre2.LibraryError:
        return "anything, since it is too intricate to examine"
    if not found:
        return None
    if setting := found["name"] or found["words"]:
        return f"the setting {setting.decode().lower()}"
    kinds = {
        "table": "a temporary table",
        "lock": "a lock",
        "prepared": "a prepared statement",
        "variable": "a user variable",
    }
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


@cache
def unknown_sql_pattern(*, writes_count: bool) -> str:
    """A pattern for the start of a body with dynamic SQL, unless its strings show a query, a write or a definition.

    Each dynamic statement needs such a string of its own. None helps if a text can also come from a caller or a table.
    """
    risky = "SET|CALL|DO|LOCK|BEGIN" + f"|{_WRITES}" * writes_count
    runs, plain = r"\b(?:PREPARE\s+\S+\s+FROM|EXECUTE\s+IMMEDIATE)\b", rf"{_STRING_START}(?:{_PLAIN_VERBS})[\s\\]"
    unexplained = rf"(?:.*?{runs}[^;]*+;)??(?:(?!{plain}|{runs})(?:\w++|.))*+{runs}(?![^;]*?{plain})"
    # The variables of the first and the last dynamic statement. To follow every one would take quadratic time.
    noted = rf"(?=.*?{runs}\s*(?P<early>@?\w++)?)(?=.*{runs}\s*(?P<late>@?\w++)?)"
    text = r"(?<![@\w])(?:(?P=early)|(?P=late))\b"
    from_caller = (
        rf"{_IN_PARAMETERS}{_BEFORE_NAME}(?P<given>\w++).*?(?:{runs}|{text}\s*:?=)"
        r"\s*(?:(?:CONCAT|IFNULL|COALESCE|TRIM|REPLACE)\s*\(\s*)*`?(?P=given)\b"
    )
    from_table = rf"(?!.*?{plain}[^;]*?{text})(?:.*?;)??(?![^;]*?{plain})(?>[^;]*?\bSELECT\b)[^;]*?\bINTO\s+{text}"
    return rf"{noted}(?=.*?{_STARTS_SQL}(?:{risky})\b|{unexplained}|{from_caller}|{from_table})"


def runs_unknown_sql(body: str, parameters: Collection[str], *, writes_count: bool) -> bool:
    import pcre2

    try:
        return bool(search("^" + unknown_sql_pattern(writes_count=writes_count), _with_header(body, parameters)))
    except pcre2.LibraryError:
        return True
