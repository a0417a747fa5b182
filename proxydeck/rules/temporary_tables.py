"""Keeps a temporary table with the session that made it.

ProxySQL knows only the spelling CREATE TEMPORARY TABLE. After any other it would pass the connection on to the next
client, whose writes to a real table of that name would then go to the temporary one.
"""

import re

from proxydeck.model.frame import Record

_GAP = r"(?:\s|/\*M?!\d*|\*/|/\*.*?\*/|(?:#|--(?=\s))[^\n]*)"
# The words count anywhere, as in a compound statement or in dynamic SQL, except in a statement whose values are data.
_WITH_DATA, _MAY_CREATE = "SELECT|INSERT|REPLACE|UPDATE|DELETE", "CREATE|BEGIN|IF|EXECUTE|SET"
_BEFORE = rf"(?:^(?!{_GAP}*+(?:{_WITH_DATA})\b)|;(?={_GAP}*+(?:{_MAY_CREATE})\b)).*?"
ANY_SPELLING = rf"(?s){_BEFORE}CREATE{_GAP}++(?:OR{_GAP}++REPLACE{_GAP}++)?TEMPORARY\b(?!\s+TABLES\b)"
_NOT_KNOWN = "^(?!CREATE TEMPORARY TABLE )"
# No other digest rules a temporary table out. It lacks what is in a string, in one of MariaDB's own comments, or on the
# line after an empty comment.
KEEPING_RULE: Record = {
    "match_digest": _NOT_KNOWN,
    "match_pattern": ANY_SPELLING,
    "multiplex": "0",
    "apply": "0",
    "comment": "proxydeck: a temporary table stays with its session, however it is spelled",
}
WHY = "keeps a temporary table with its session. ProxySQL itself does so only for the spelling CREATE TEMPORARY TABLE."


def is_overlooked(digest_text: str) -> bool:
    """Whether the statement makes a temporary table in a way that ProxySQL does not notice."""
    defines_program = r"(?:CREATE|ALTER) [^(;]*\b(?:PROCEDURE|FUNCTION|TRIGGER|EVENT|PACKAGE) "
    making = rf"{_NOT_KNOWN}(?!{defines_program}|GRANT |REVOKE )(?:.*\bCREATE (?:OR REPLACE )?)?TEMPORARY "
    return re.match(making, digest_text, re.IGNORECASE) is not None
