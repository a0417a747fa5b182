"""The regular expressions of query rules. ProxySQL runs them with PCRE or RE2, and here Python's engine stands in."""

import re
import warnings
from functools import lru_cache

# A group that repeats or branches, and is itself repeated, can take exponential time. Python's matcher has no limit.
_RUNAWAY = re.compile(r"\([^()]*[*+}|?][^()]*\)+[*+{]")
# This group is safe, because each repetition must begin with a character that the rest of it cannot match.
_SAFE_GROUP = "(@@[^@]+)+"
# Python accepts these, with another meaning than PCRE gives them.
_READ_DIFFERENTLY = re.compile(r"\\[ZvuUN]|\{,")
_NOT_IN_RE2 = re.compile(r"\(\?(?:[=!>]|<[=!])|\\[1-9]|[*+]\+")
_ESCAPED_OR_LISTED = re.compile(r"\\[^1-9]|\[\^?\]?(?:\\.|[^\]\\])*\]", re.DOTALL)
_CLASSES = {
    "alpha": "A-Za-z", "digit": "0-9", "alnum": "A-Za-z0-9", "upper": "A-Z", "lower": "a-z", "xdigit": "0-9A-Fa-f",
    "space": r"\s", "blank": r" \t", "word": r"\w",
}  # fmt: skip
_TO_TRANSLATE = re.compile(rf"\\Q(.*?)(?:\\E|\Z)|(?<=.)\[:({'|'.join(_CLASSES)}):\]|\\.", re.DOTALL)
# Python and PCRE agree that these are mistakes. On others they differ.
_MISTAKES = (
    "missing ), unterminated subpattern",
    "unbalanced parenthesis",
    "unterminated character set",
    "bad escape (end of pattern)",
    "min repeat greater than max repeat",
    "nothing to repeat at position 0",
)


def _for_python(pattern: str) -> str:
    """The pattern without PCRE's quoting and named classes, which Python lacks."""

    def translated(found: re.Match[str]) -> str:
        return re.escape(found[1]) if found[1] is not None else _CLASSES.get(found[2], found[0])

    return _TO_TRANSLATE.sub(translated, pattern)


@lru_cache(maxsize=4096)
def why_broken(pattern: str, *, re2: bool = False) -> str | None:
    """Why ProxySQL cannot compile the pattern, if that is certain. It loads such a rule all the same."""
    pattern = _for_python(pattern)
    if re2 and (found := _NOT_IN_RE2.search(_ESCAPED_OR_LISTED.sub("x", pattern))):
        return f"RE2, which mysql-query_processor_regex selects, has no {found[0]}"
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        return str(error).partition(" at position")[0] if str(error).startswith(_MISTAKES) else None
    return None


@lru_cache(maxsize=4096)
def compiled(pattern: str, caseless: bool) -> re.Pattern[str] | None:
    """The pattern for Python, or None if Python might answer otherwise than ProxySQL, or take too long."""
    pattern = _for_python(pattern)
    if _RUNAWAY.search(pattern.replace(_SAFE_GROUP, "")) or _READ_DIFFERENTLY.search(pattern):
        return None
    try:
        # Python only warns of some syntax that it reads differently from PCRE, such as [[:punct:]].
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            return re.compile(pattern, re.ASCII | (re.IGNORECASE if caseless else 0))
    except (re.error, Warning, ValueError, OverflowError, RecursionError):
        return None


def finds(pattern: str, text: str, *, caseless: bool, re2: bool = False) -> bool | None:
    """Whether ProxySQL finds the pattern in the text. None if that cannot be told here."""
    if why_broken(pattern, re2=re2):
        return False
    expression = compiled(pattern, caseless)
    return None if expression is None else expression.search(text) is not None


def rewritten(pattern: str, replacement: str, text: str, *, caseless: bool, everywhere: bool) -> str | None:
    """The text after a rule's replace_pattern, or None if that cannot be told here."""
    expression = compiled(pattern, caseless)
    if expression is None or re.search(r"\\(?![0-9])", replacement.replace("\\\\", "")):
        return None
    # Only one digit names a group, and \0 is the whole match.
    template = re.sub(r"\\([0-9\\])", lambda found: found[0] if found[1] == "\\" else rf"\g<{found[1]}>", replacement)
    try:
        return expression.sub(template, text, count=0 if everywhere else 1)
    except (re.error, IndexError):
        return None
