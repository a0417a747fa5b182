"""Passwords are replaced as tables are read, so no snapshot, recording or journal entry can hold one.

Each becomes a token. Within one run, equal passwords give equal tokens, which is enough to compare layers.
"""

import hashlib
import os
import re
from collections.abc import Callable
from itertools import groupby

from proxydeck.model.frame import Cell, Record, Table
from proxydeck.model.tables import catalog, job_arguments
from proxydeck.model.text import backquoted

_KEY = os.urandom(16)
_PREFIX = "secret:"
# The token of `admin-admin_credentials` starts with this while they include the login that ProxySQL ships with.
STOCK_CREDENTIALS = _PREFIX + "stock-"
HIDDEN = "********"

# Newer versions have bearer tokens (mcp-*_endpoint_auth), API keys, and URLs that may hold either.
# A TLS key, such as mysql-ssl_p2s_key, is only the path of a file.
_SECRET_VARIABLE = re.compile(r"(password|passphrase|credentials|secret|apikey|[-_](token|key|auth|url|uri|dsn))$")
_KEY_FILE = re.compile(r"ssl_(p2s_)?key$")
_TOKEN = re.compile(_PREFIX + r"(stock-)?[0-9a-f]{10}")
_NATIVE_HASH = re.compile(r"\*[0-9A-Fa-f]{40}")
# A password in the JSON of a user's attributes, such as additional_password.
_IN_ATTRIBUTES = re.compile(r"""((?:pass|pwd|secret|token)\w*"\s*:\s*)("(?:[^"\\]|\\.)*"|[^\s,}]+)""", re.IGNORECASE)
_IN_SQL = re.compile(r"(identified|password|passwd|credentials|sst_auth)([^'\"]*)['\"].*", re.IGNORECASE | re.DOTALL)
# A mistyped statement may lack the keyword or quote that marks its password, so any statement that manages accounts is
# cut after its first words.
_ACCOUNT_STATEMENT = re.compile(
    r"\b((?:(?:create|alter)\s+(?:or\s+replace\s+)?user|set\s+password|change\s+(?:master|replication))\b"
    r"|grant(?=\s[^;]{1,500}?\sto\s)).*",
    re.IGNORECASE | re.DOTALL,
)
_IN_URL = re.compile(r"(://[^:/\s]*:)[^@\s]+(?=@)")
# This finds where an error quotes part of the statement or one of its values. ProxySQL may have cut off the end.
_QUOTED_IN_ERROR = re.compile(
    r"""(\b(?:near|entry|string|value(?: of|:)?) ['"])"""
    r"""(?:.*(?=['"] (?:at line \d|for key |for column |for function |is too long))|.*)""",
    re.IGNORECASE | re.DOTALL,
)
# A comment or a name in backticks, which may have a lone quote in it, or else a value. The end may be cut off.
_VALUE_IN_SQL = re.compile(
    r"(/\*(?!M?!).*?(?:\*/|\Z)|(?:#|--(?=\s))[^\n]*|`[^`]*`)"
    r"""|'(?:[^'\\]|\\.|'')*'?|"(?:[^"\\]|\\.|"")*"?|\b0x[0-9A-Fa-f]+""",
    re.DOTALL,
)


def is_secret_variable(name: str) -> bool:
    return _SECRET_VARIABLE.search(name) is not None and _KEY_FILE.search(name) is None


def token(secret: str) -> str:
    """The token for a secret.

    A token is returned unchanged, because a sandbox made from a recording has tokens in place of passwords.
    """
    if not secret or _TOKEN.fullmatch(secret):
        return secret
    raw = secret.encode(errors="surrogateescape")
    if not _NATIVE_HASH.fullmatch(secret):
        # Up to ProxySQL 2.5, runtime has this hash where memory has the password in clear. Both must give one token.
        raw = b"*" + hashlib.sha1(hashlib.sha1(raw).digest()).hexdigest().encode()
    return _PREFIX + hashlib.blake2s(raw.upper(), digest_size=5, key=_KEY).hexdigest()


def variable_token(name: str, value: str) -> str:
    """What a snapshot holds for a secret variable of that value."""
    if name == "admin-admin_credentials" and "admin:admin" in value.split(";"):
        return token(value).replace(_PREFIX, STOCK_CREDENTIALS)
    return token(value)


def hide(text: str) -> str:
    """`text` for display, with every token replaced by stars."""
    return _TOKEN.sub(HIDDEN, text)


def without_values(sql: str) -> str:
    """A statement that is to be stored or passed on. Any quoted value may be a password, whatever its column's name."""
    return _VALUE_IN_SQL.sub(lambda found: found[1] or "?", sql)


def has_token(cell: Cell) -> bool:
    return cell is not None and _TOKEN.search(cell) is not None


def is_hashed(password: str) -> bool:
    """Whether a password in mysql_users is a hash of mysql_native_password or of caching_sha2_password."""
    return re.fullmatch(r"\*[0-9A-Fa-f]{40}|\$A\$[0-9A-F]{3}\$.*", password, re.DOTALL) is not None


def _user(row: Record) -> Record:
    password, attributes = row.get("password"), row.get("attributes")
    return {
        "password": password and token(password),
        "attributes": attributes and _IN_ATTRIBUTES.sub(lambda found: found[1] + token(found[2]), attributes),
    }


def _variable(row: Record) -> Record:
    name, value = row.get("variable_name") or "", row.get("variable_value") or ""
    return {"variable_value": variable_token(name, value)} if is_secret_variable(name) else {}


def _job(row: Record) -> Record:
    harmless = job_arguments.harmless_columns(row)
    return {name: _argument(text) for name in job_arguments.COLUMNS if name not in harmless and (text := row.get(name))}


def _argument(text: str) -> str:
    """The argument with one token for each run of words that are not known to be harmless."""
    words = []
    for is_harmless, run in groupby(text.split(" "), job_arguments.is_harmless_word):
        part = " ".join(run)
        # runtime_scheduler leaves out a job that has a double quote, so comparing the layers needs to see one.
        is_kept = is_harmless or _TOKEN.fullmatch(part.removesuffix('"'))
        words.append(part if is_kept else token(part) + '"' * ('"' in part))
    return " ".join(words)


def _session(row: Record) -> Record:
    info = row.get("info")
    if not info:
        return {}
    info = _IN_SQL.sub(rf"\1\2{HIDDEN}", _ACCOUNT_STATEMENT.sub(rf"\1 {HIDDEN}", info))
    return {"info": _IN_URL.sub(rf"\1{HIDDEN}", info)}


def _digest(row: Record) -> Record:
    # A digest has no literals, but it keeps a password that was typed without quotes.
    text = row.get("digest_text")
    return {"digest_text": text and _ACCOUNT_STATEMENT.sub(rf"\1 {HIDDEN}", text)}


def _backend_error(row: Record) -> Record:
    # The quoted piece may start anywhere, even inside a password, so nothing in it shows whether it is secret.
    error = row.get("last_error")
    return {"last_error": error and _IN_SQL.sub(rf"\1\2{HIDDEN}", _QUOTED_IN_ERROR.sub(rf"\1{HIDDEN}", error))}


_MASKS: dict[str, Callable[[Record], Record]] = {
    "mysql_users": _user,
    "global_variables": _variable,
    "scheduler": _job,
    catalog.SESSIONS: _session,
    catalog.DIGESTS: _digest,
    catalog.SEEN_STATEMENTS: _digest,
    catalog.QUERY_COUNTS: _digest,
    catalog.ERRORS: _backend_error,
    catalog.ERROR_TOTALS: _backend_error,
    catalog.RECENT_ERRORS: _backend_error,
    catalog.NODE_SESSIONS: _session,
}


def mask(name: str, table: Table) -> Table:
    """The table called `name`, in any layer, without its secrets."""
    replace = _MASKS.get(catalog.in_memory(name))
    if replace is None:
        return table
    rows = zip(table.rows, map(replace, table.records()), strict=True)
    return Table(table.columns, tuple(tuple(map(new.get, table.columns, row)) if new else row for row, new in rows))


def masked(name: str, row: Record) -> Record:
    """Some cells of one row, as a snapshot would hold them."""
    return mask(name, Table(tuple(row), (tuple(row.values()),))).records()[0]


def quoted(statement: str, longest: int = 50) -> str:
    """The statement as part of a sentence that may go on to a log or a chat: short, and without its values."""
    return backquoted(" ".join(without_values(statement).split()), longest)
