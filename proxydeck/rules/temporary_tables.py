"""Keeps a temporary table with the session that made it.

ProxySQL knows only the spelling CREATE TEMPORARY TABLE. After any other it would pass the connection on to the next
client, whose writes to a real table of that name would then go to the temporary one.
"""

import re

from proxydeck.model.frame import Record

_GAP = r"(?:\s|/\*M?!\d*|\*/|/\*.*?\*/|(?:#|--\s)[^\n]*)"
ANY_SPELLING = rf"(?s)(?:^|;){_GAP}*+CREATE{_GAP}++(?:OR{_GAP}++REPLACE{_GAP}++)?TEMPORARY\b"
_NOT_KNOWN = "^(?!CREATE TEMPORARY TABLE )"
# The short digest is tested first, which spares other statements the search of their whole text. A digest lacks the
# words that are inside one of MariaDB's own comments.
KEEPING_RULE: Record = {
    "match_digest": rf"{_NOT_KNOWN}(?:.*\b(?:CREATE|TEMPORARY)\b| ?(?:TABLE |$))",
    "match_pattern": ANY_SPELLING,
    "multiplex": "0",
    "apply": "0",
    "comment": "proxydeck: a temporary table stays with its session, however it is spelled",
}
WHY = "keeps a temporary table with its session. ProxySQL itself does so only for the spelling CREATE TEMPORARY TABLE."


def is_overlooked(digest_text: str) -> bool:
    """Whether the statement makes a temporary table in a way that ProxySQL does not notice."""
    making = rf"{_NOT_KNOWN}(?:.*;)? ?(?:CREATE (?:OR REPLACE )?)?TEMPORARY "
    return re.match(making, digest_text, re.IGNORECASE) is not None
