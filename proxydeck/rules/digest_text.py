"""The digest text of a statement, worked out as ProxySQL does for ordinary SQL: no comments, and ? for each value."""

import re
from collections.abc import Mapping

from proxydeck.model.text import number

_STRING = r"""'(?:[^'\\]|\\.|'')*'?|"(?:[^"\\]|\\.|"")*"?"""
# ProxySQL does not know backticks, and takes anything for a word that begins with a digit.
_PIECE = re.compile(
    rf"(?P<string>{_STRING})|(?P<word>(?<![\w$])[0-9](?:[eE][-+]|[\w$.])*)"
    r"|/\*![0-9 ]*(?P<code>.*?)(?:\*/|\Z)|/\*(?P<comment>.*?)(?:\*/|\Z)|(?:#|(?<!-)--\s)[^\r\n]*[\r\n]?",
    re.DOTALL | re.ASCII,
)
_NUMBER = re.compile(r"0[xX][0-9A-Fa-f]*|(?:[eE][-+]?|[0-9.])+")
# A space goes from inside a bracket, from around a comma, and from between a value and an arithmetic operator.
_IDLE_SPACE = re.compile(r"(?<=[(,]) | (?=[),])|(?<=[-+*/%]) (?=\?)|(?<=\?) (?=[-+*/%])")
# A + or - counts as a sign, and goes, after a word and a space, and wherever else it does not follow an operand.
_SIGN = re.compile(r"(?<=[\w$] )[-+]|(?:(?<=[^?)] )|(?<=[^\w$?) ]))[-+](?=[? ])", re.ASCII)
_SHAPE_WORDS = 60
# With one of these on, ProxySQL's text differs in ways that are not imitated here.
NOT_IMITATED = ("mysql-query_digests_no_digits", "mysql-query_digests_keep_comment")


def digest_text(sql: str, variables: Mapping[str, str]) -> str:
    text = re.sub(r"[ \t\r\n]+", " ", _PIECE.sub(_bare, sql)).lstrip(" ")
    if variables.get("mysql-query_digests_replace_null") == "true":
        text = re.sub(r"(?i)\bNULL\b", "?", text)
    if variables.get("mysql-query_digests_lowercase") == "true":
        text = text.lower()
    text = _compact(text)
    if values := number(variables.get("mysql-query_digests_grouping_limit"), 3):
        # Within brackets, a long run of values is cut short.
        run = re.compile(rf"(?<![-+*/%])((?:\?,){{{values}}})(?:(?:\?,)+.(?=\))|\?,\?(?:,\?)*(?=,))")
        text = re.sub(r"\([^()]*\)?", lambda found: run.sub(r"\1...", found[0]), text)
        if groups := number(variables.get("mysql-query_digests_groups_grouping_limit"), 10):
            group = rf"\((?:\?,){{{values}}}\.\.\.\)"
            text = re.sub(rf"((?:{group},){{{groups}}})(?:{group},?)+", r"\1...", text)
    return text.rstrip("; ")


def shape(sql: str) -> str:
    """The first words of a statement, without comments or values. A statement and its digest text have the same."""
    words = re.findall(r"[^\W\d]\w*", _PIECE.sub(lambda piece: _bare(piece) or " ", sql).lower())
    return " ".join([word for word in words if word != "null"][:_SHAPE_WORDS])


def _bare(piece: re.Match[str]) -> str:
    if word := piece["word"]:
        # ProxySQL does not test the last character of a statement.
        tested = word[:-1] if piece.end() == len(piece.string) else word
        return "?" if _NUMBER.fullmatch(tested or word) else word
    # MySQL runs what is in a comment that begins with an exclamation mark. ProxySQL keeps that, values and all.
    if piece["code"]:
        return f"{piece['code']} "
    return "?" if piece["string"] else " " if piece[0].startswith("/") else ""


def _compact(text: str) -> str:
    """The text without the spaces and signs that ProxySQL drops."""
    kept: list[str] = []
    for place, char in enumerate(text):
        is_dropped = bool(_IDLE_SPACE.match(text, place) or _SIGN.match(text, place))
        if char in "+-" and place == len(kept) + 1 and kept[-1:] == [" "] == [text[place - 1]]:
            # ProxySQL edits the text in place. While it is one character short, it misses what came before the space.
            is_dropped = text[place + 1 : place + 2] in ("?", " ")
        if not is_dropped:
            kept.append(char)
    return "".join(kept)


def hostgroup_in_comment(sql: str) -> int | None:
    """The hostgroup that a statement's first comment asks for, as /* hostgroup=5 */ does."""
    comment = next((piece["comment"] for piece in _PIECE.finditer(sql) if piece["comment"] is not None), "")
    asked = re.findall(r"(?:^|;)\s*hostgroup\s*=\s*([0-9]{1,9})", comment, re.IGNORECASE)
    return int(asked[-1]) if asked else None
