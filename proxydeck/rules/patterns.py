"""The regular expressions of query rules. ProxySQL runs them on bytes, with PCRE or RE2. Here PCRE2 runs them."""

import re
from functools import lru_cache
from typing import Any

# Parts of proxydeck's own rules: what may stand between two words, and the statements whose values are data.
GAP = r"(?:\s|/\*M?!\d*|\*/|/\*.*?\*/|(?:#|--(?=\s))[^\n]*)"
WITH_DATA = "SELECT|INSERT|REPLACE|UPDATE|DELETE"
# The digest of a compound statement or of dynamic SQL, which ProxySQL does not look into.
RUNS_CODE = r"\b(?:BEGIN NOT ATOMIC|EXECUTE IMMEDIATE)\b|^ ?(?:IF|CASE|FOR|WHILE|LOOP|REPEAT)\b"

# A search is given up after this many steps, which take a few milliseconds. ProxySQL allows itself fifty times as many.
_MATCH_LIMIT = b"(*LIMIT_MATCH=200000)"
# ProxySQL has PCRE 8 without Unicode up to 3.0.3, and PCRE2 later. They disagree on these: some escapes, a count
# with a space or no minimum, and a look-behind whose length varies.
_DEPENDS_ON_VERSION = re.compile(
    r"\\(?:[pPXuU]|x\{|x(?![0-9A-Fa-f]{2}))|\{,[0-9]|\{[0-9,]* [0-9, ]*\}|\(\?<[=!][^)]*[?{]"
)
_NOT_IN_RE2 = re.compile(r"\(\?(?:[=!>]|<[=!])|\\[1-9]|[*+]\+")
_ESCAPED_OR_LISTED = re.compile(r"\\[^1-9]|\[\^?\]?(?:\\.|[^\]\\])*\]?", re.DOTALL)
# PCRE2's codes of the mistakes that PCRE 8 and RE2 refuse too: a \ at the end, a count or a range in the wrong order,
# nothing to repeat, and a bracket without its partner.
_MISTAKES = (101, 104, 106, 108, 109, 114, 122)


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


@lru_cache(maxsize=4096)
def why_broken(pattern: str, *, re2: bool = False) -> str | None:
    """Why ProxySQL cannot compile the pattern, if that is certain. It loads such a rule all the same."""
    import pcre2

    if re2 and (found := _NOT_IN_RE2.search(_ESCAPED_OR_LISTED.sub("x", pattern))):
        return f"RE2, which mysql-query_processor_regex selects, has no {found[0]}"
    try:
        pcre2.compile(_bytes(pattern), jit=False)
    except pcre2.PatternError as error:
        return error.msg if error.code in _MISTAKES and not _DEPENDS_ON_VERSION.search(pattern) else None
    return None


@lru_cache(maxsize=4096)
def compiled(pattern: str, caseless: bool) -> Any:
    """The compiled pattern, or None if ProxySQL might read it in another way."""
    import pcre2

    if _DEPENDS_ON_VERSION.search(pattern.replace("\\\\", "x")):
        return None
    try:
        return pcre2.compile(_MATCH_LIMIT + _bytes(pattern), pcre2.IGNORECASE if caseless else 0, jit=False)
    except pcre2.PatternError:
        return None


# A plan asks the same of each proxy, before the edit and after it.
@lru_cache(maxsize=4096)
def finds(pattern: str, text: str, *, caseless: bool, re2: bool = False) -> bool | None:
    """Whether ProxySQL finds the pattern in the text. None if that cannot be told here, or not within the limit."""
    import pcre2

    if why_broken(pattern, re2=re2):
        return False
    expression = compiled(pattern, caseless)
    try:
        return None if expression is None else expression.search(_bytes(text)) is not None
    except pcre2.LibraryError:
        return None


def rewritten(pattern: str, replacement: str, text: str, *, caseless: bool, everywhere: bool) -> str | None:
    """The text after a rule's replace_pattern, or None if that cannot be told here."""
    import pcre2

    def expanded(match: Any) -> bytes:
        # Only one digit names a group, and \0 is the whole match.
        return re.sub(rb"\\([0-9])|\\(\\)", lambda found: found[2] or match[int(found[1])] or b"", _bytes(replacement))

    expression = compiled(pattern, caseless)
    if expression is None or re.search(r"\\(?![0-9])", replacement.replace("\\\\", "")):
        return None
    try:
        result: bytes = expression.sub(expanded, _bytes(text), count=0 if everywhere else 1)
    except (pcre2.LibraryError, IndexError):
        return None
    return result.decode(errors="surrogateescape")
