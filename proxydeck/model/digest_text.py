"""The digest text of a statement, worked out as ProxySQL does for ordinary SQL: no comments, and ? for each value."""

import re
from collections.abc import Mapping

from proxydeck.model.text import number

_STRING = r"""'(?:[^'\\]|\\.|'')*'|"(?:[^"\\]|\\.|"")*\""""
_NUMBER = r"(?<![\w$@`])(?:0[xX][0-9A-Fa-f]+|[0-9]+(?:\.[0-9]*)?(?:[eE][-+]?[0-9]+)?)(?![\w$])"
_PIECE = re.compile(
    rf"(?P<value>{_STRING}|{_NUMBER})|/\*![0-9 ]*(?P<code>.*?)\*/|/\*(?P<comment>.*?)\*/|(?P<line>(?:#|--\s)[^\n]*)",
    re.DOTALL,
)
# With one of these on, ProxySQL's text differs in ways that are not imitated here.
NOT_IMITATED = ("mysql-query_digests_no_digits", "mysql-query_digests_keep_comment")


def digest_text(sql: str, variables: Mapping[str, str]) -> str:
    text = re.sub(r"\s+", " ", _PIECE.sub(_bare, sql)).lstrip().rstrip("; ")
    if variables.get("mysql-query_digests_replace_null") == "true":
        text = re.sub(r"(?i)\bNULL\b", "?", text)
    if variables.get("mysql-query_digests_lowercase") == "true":
        text = text.lower()
    # A value loses its sign, which is any + or - after a space. It also loses the spaces between it and a comma, a
    # bracket or an arithmetic operator.
    text = re.sub(r"\? (?=[-+*/%,)])", "?", text)
    text = re.sub(r"(?<=[-+*/%,(=<> ])[-+] ?\?", "?", text)
    text = re.sub(r"(?<=[-+*/%,(]) \?", "?", text)
    text = re.sub(r" ?, ?", ",", text)
    if values := number(variables.get("mysql-query_digests_grouping_limit"), 3):
        text = re.sub(rf"\(((?:\?,){{{values}}})\?(?:,\?)+\)", r"(\1...)", text)
        if groups := number(variables.get("mysql-query_digests_groups_grouping_limit"), 10):
            group = rf"\((?:\?,){{{values}}}\.\.\.\)"
            text = re.sub(rf"((?:{group},){{{groups}}}){group}(?:,{group})*", r"\1...", text)
    return text


def _bare(piece: re.Match[str]) -> str:
    if piece["value"] is not None:
        return "?"
    # MySQL runs what is in a comment that begins with an exclamation mark.
    return " " if piece["code"] is None else f" {_PIECE.sub(_bare, piece['code'])} "


def hostgroup_in_comment(sql: str) -> int | None:
    """The hostgroup that a statement's first comment asks for, as /* hostgroup=5 */ does."""
    comment = next((piece["comment"] for piece in _PIECE.finditer(sql) if piece["comment"] is not None), "")
    asked = re.findall(r"(?:^|;)\s*hostgroup\s*=\s*([0-9]{1,9})", comment, re.IGNORECASE)
    return int(asked[-1]) if asked else None
