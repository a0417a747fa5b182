"""The rules for a SET that ProxySQL cannot track.

ProxySQL locks the session to its hostgroup after most of these. Some it passes on like a query, and other clients then
get the setting. So a rule makes it lock the session after those too.

Behind a split it would fail every read of a locked session. If that read was prepared earlier, it also frees a packet
twice, and crashes. No rule can mark a session in a statement that locks it, or tell later that it is locked. So a split
makes the SET look like any other statement, which a rule then pins and marks.
"""

from proxydeck.clients.session_state import BRACKETS, QUOTED
from proxydeck.clients.user_variables import names_in
from proxydeck.model import tracked_settings as tracked
from proxydeck.model.digests import SeenStatement
from proxydeck.model.frame import Record
from proxydeck.rules import patterns
from proxydeck.rules.split import EMPTY_COMMENT, OWN_SETTINGS

# ProxySQL overlooks a SET that follows another statement, or that is in a comment which it leaves out of the digest.
_HIDES_A_SET = rf"^ ?$|^(?!CREATE |ALTER |{patterns.RUNS_CODE})[^;]*+;(?:.*;)? ?SET "
HAS_A_SET = f"^SET |{_HIDES_A_SET}"

# ProxySQL removes the comments that have no line break.
_SPACE = r"(?:\s|/\*(?!M?!)[^\n]*?\*/)"
_SCOPE = r"(?:SESSION\s+|@@(?:SESSION\.|LOCAL\.)?)?"
_WORD = r"(?:\w+|\x27[^\x27@;]*\x27|\x22[^\x22@;]*\x22)"
_EXPRESSION = rf"(?:{QUOTED}|(?&brackets)|[^\s;,()\x27\x22]++| (?=[(\w]))++"
_VALUES = {
    # A value that has any other variable than @@sql_mode is not tracked.
    "sql_mode": rf"(?!DEFAULT\b|\d)(?P<mode>(?:{QUOTED}|@@sql_mode\b|\w++(?!\s*\())"
    r"|(?:CONCAT|REPLACE|IFNULL|(?=\(\s*SELECT\b))\s*\((?:\s*SELECT\b)?(?:(?&mode)|[\s,])*+\))",
    tracked.NUMBERS: r"[\x27\x22]?\d+[\x27\x22]?",
    "sql_select_limit|max_join_size": "DEFAULT",
    f"{tracked.SWITCHES}|query_cache_type": r"[\x27\x22]?(?:[01]|ON|OFF|TRUE|FALSE)[\x27\x22]?",
    # ProxySQL would keep only the last of several values for optimizer_switch, and would quote the word DEFAULT.
    f"(?!optimizer_switch)(?:{tracked.WORDS})": rf"(?!DEFAULT\b){_WORD}",
    tracked.IGNORED: _WORD,
    # A request for session tracking is for the rules for drivers. It is a session's first statement.
    r"session_track_\w+": _EXPRESSION,
}
_ASSIGNMENT = "|".join(rf"{_SCOPE}`?(?:{names})`?\s*:?=\s*{value}" for names, value in _VALUES.items())
_PART = rf"(?P<part>{_ASSIGNMENT}|NAMES\s+{_WORD}(?:\s+COLLATE\s+{_WORD})?)"
_CLAUSE = (
    r"(?:SESSION\s+)?TRANSACTION\s+(?:ISOLATION\s+LEVEL\s+(?:REPEATABLE\s+READ|READ\s+\w+|SERIALIZABLE)|READ\s+\w+)"
    rf"|(?:CHARACTER\s+SET|CHARSET)\s+{_WORD}"
)
# MariaDB skips a comment for a later version than 5.6, but ProxySQL would not.
_BEFORE_SET = rf"(?:/\*!(?:[1-4]\d\d|50[0-6])\d\d (?=[^\n]*\*/)|{_SPACE}*+)"
_TRACKED = (
    rf"{_BEFORE_SET}SET{_SPACE}++(?:{_CLAUSE}|{_PART}(?:{_SPACE}*+,{_SPACE}*+(?&part))*+)"
    rf"(?:{_SPACE}|\*/)*+;?{_SPACE}*+$(?(DEFINE){BRACKETS})"
)
_COMMENT_START = "/*!99999 "
_HAS_COMMENT = r"/\*!99999 "
# The start of a SET that ProxySQL would not track, and that no rule has changed yet.
_UNTRACKED = rf"(?s)^(?!{_HAS_COMMENT}|{_TRACKED})(?=(?:.*?;)??{patterns.GAP}*+SET\b)"
_LOCK = f"{_COMMENT_START}{tracked.LOCKING}*/ "

DROPS_COMMENTS: Record = {
    "match_digest": HAS_A_SET,
    "match_pattern": rf"(?s)^{_SPACE}*+(?:(?:/\*(?!M?!).*?\*/|(?:#|--(?=\s))[^\n]*+)\s*+)++(SET\s)",
    "replace_pattern": r"\1",
    "comment": "proxydeck: ProxySQL would not track a SET after a comment that has a line break",
}
LOCKS: Record = {
    # ProxySQL locks the session by itself after any other SET that it cannot track.
    "match_digest": rf"^SET (?:.*autocommit|{_SCOPE}`?(?:NAMES|TRANSACTION|{tracked.NAMES})\b)|{_HIDES_A_SET}",
    "match_pattern": _UNTRACKED,
    "replace_pattern": _LOCK,
    "comment": "proxydeck: a setting that ProxySQL cannot read stays with its session",
}
# ProxySQL handles SET NAMES and SET autocommit before any rule, and skips them if it sees no change in them.
FAILS: Record = {
    "match_digest": (
        rf"^(?={HAS_A_SET})(?:SET |.*; ?SET |SET .*, ?)(?:NAMES |CHARSET |CHARACTER SET "
        rf"|{_SCOPE}`?(?:autocommit|{tracked.CHARACTER_SETS})`? ?:?=)"
    ),
    "match_pattern": _UNTRACKED,
    "error_msg": "ProxySQL cannot track this SET. Set autocommit and the character set alone, with no comment.",
    "comment": "proxydeck: ProxySQL must know a session's autocommit and character set",
}
DISGUISES: Record = {
    "match_digest": HAS_A_SET,
    "match_pattern": _UNTRACKED,
    "replace_pattern": f"{_COMMENT_START}{tracked.PINNED}*/ ",
    "comment": "proxydeck: a SET that ProxySQL cannot track does not lock the session",
}
PINS: Record = {
    "match_pattern": f"^{_HAS_COMMENT}{tracked.PINNED}",
    "multiplex": "0",
    "next_query_flagIN": str(OWN_SETTINGS),
    "comment": "proxydeck: a session with its own variables or settings stays on its connection to the writer",
}
KINDS = {
    DROPS_COMMENTS["comment"]: "a SET after a comment",
    LOCKS["comment"]: "a SET that ProxySQL would overlook",
    FAILS["comment"]: "an untracked SET with autocommit or a character set",
    DISGUISES["comment"]: "a SET that ProxySQL cannot track",
    PINS["comment"]: "a session's first untracked SET",
}


def would_fail(seen: SeenStatement) -> bool:
    """Whether the rules fail a SET that is known not to be tracked."""
    is_for_drivers = all(name.startswith("session_track_") for name in seen.unparsed.values())
    # A session that reads a variable has set it before, and so stays on the writer already.
    is_exempt = is_for_drivers or any(names_in(part.partition("=")[2]) for part in seen.assignments)
    return bool(patterns.finds(FAILS["match_digest"] or "", seen.text, caseless=True)) and not is_exempt


def locking(digests: str) -> list[Record]:
    """The cells of the rules that lock a pinned session when it sends a statement with such a digest.

    ProxySQL does not know that session's settings, and could skip a later SET as no change. It skips none once the
    session is locked, and the lock does no harm to a session whose reads stay on the writer.
    """
    start = f"(?s)^(?!{_HAS_COMMENT})"
    return [
        {"match_digest": digests, "match_pattern": start, "replace_pattern": _LOCK},
        {"match_digest": None, "match_pattern": f"{start}(?=.*?{EMPTY_COMMENT})", "replace_pattern": _LOCK},
    ]
