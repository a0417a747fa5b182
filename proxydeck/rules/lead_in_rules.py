"""The query rules of a lead-in, which gets requests that use two connections ready for a pause.

A pause holds every statement that needs a connection. A request that keeps one connection while it waits for another
therefore never ends. ProxySQL does not know which sessions belong to one request. So a lead-in brings all requests of a
user to a point from which they need no further connection, and the pause begins there.
"""

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum
from typing import NamedTuple

from proxydeck.model.digests import TRANSACTION_CONTROL, SeenStatement
from proxydeck.model.edits import Edit
from proxydeck.model.frame import Record
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.columns import FAST_ROUTING, RULES
from proxydeck.model.text import number
from proxydeck.rules.first_rules import insert_first
from proxydeck.rules.temporary_settings import LEAD_IN_MARK, entry_flags

_COMMENTS = r"^\s*(?:/\*.*?\*/\s*)*"
# Each copy of a rule costs two statements.
_MOST_COPIES = 50
_MOST_WORDS = 20
# Each of these guesses can cost a pause.
_MOST_GUESSES = 4
# A delay cannot be ended early. It must outlast the lead-in by the time that it takes to start the pause.
_UNTIL_PAUSED = 0.15


class Way(Enum):
    """How a lead-in works. Each value says so in words."""

    KEEP = "its sessions keep their connections until they disconnect"
    LOCK = "each of its GET_LOCKs waits a moment"
    BEGIN = "each of its BEGINs waits a moment"
    # Without a BEGIN, the statement on which requests queue for a row lock is often the first of their transaction.
    QUEUED = "the statement on which its requests were queueing waits a moment"
    # If it is not, the first one is among those that run about as often.
    EARLIER = "a statement that may begin its transactions waits a moment"
    # This needs no BEGIN either, and suits a second connection that has a transaction of its own.
    COMMIT = "each of its COMMITs waits a moment"


# These match the text itself, because ProxySQL ignores match_digest while its digests are off.
_LOCKS = r"^[^\x27\x22]*\bGET_LOCK\s*\("
_BEGINS = rf"{_COMMENTS}(?:BEGIN|START\s+TRANSACTION)\b"
_ENDS = rf"{_COMMENTS}(?:COMMIT|ROLLBACK)(?:\s+WORK)?\s*(?:/\*|;|$)"
# How many seconds the requests are given to reach that point, on the first tries and on later ones.
_KEEP_SECONDS, _DELAY_SECONDS = (1.0, 1.5, 2.0), (0.3, 0.6, 1.0)
# The pause must outlast the delay of a COMMIT, so there is less time for that.
_LONGEST_FOR_COMMIT = 0.5


class Method(NamedTuple):
    way: Way
    seconds: float
    # The statements that it delays.
    pattern: str = ""


def methods(
    user: str,
    seen: Sequence[SeenStatement],
    running: Sequence[str],
    counts: Mapping[str, int],
    *,
    connects_per_request: bool,
) -> Iterator[Method]:
    """What to try for a user's requests, one method for each pause, without end.

    `running` are the user's statements that had been running for a while when a pause was given up, and `counts` says
    how often each of its digests has run.
    """
    texts = [statement.text.upper() for statement in seen if statement.user == user]
    # A session that stays connected after a GET_LOCK is pinned, and no lead-in frees it.
    locks = connects_per_request and (not texts or any("GET_LOCK(" in text for text in texts))
    begins = not texts or any(text.startswith(("BEGIN", "START")) for text in texts)
    queued = _like(running[0]) if running else ""
    guesses = _of_the_same_request(queued, counts) if queued else []
    patterns = {
        Way.LOCK: _LOCKS * locks,
        Way.BEGIN: _BEGINS * begins,
        Way.QUEUED: queued,
        # A delayed COMMIT would only make that queue longer.
        Way.COMMIT: "" if queued else _ENDS,
    }
    for keep_seconds, seconds in itertools.cycle(zip(_KEEP_SECONDS, _DELAY_SECONDS, strict=True)):
        for way in filter(patterns.get, patterns):
            # This delays nothing, so it is tried most often. It fails if a request has yet to use its second session.
            if connects_per_request:
                yield Method(Way.KEEP, keep_seconds)
            yield Method(way, min(seconds, _LONGEST_FOR_COMMIT) if way is Way.COMMIT else seconds, patterns[way])
        # The whole queue has to pass during this lead-in, so it is as long as it may be.
        yield from (Method(Way.EARLIER, _DELAY_SECONDS[-1], pattern) for pattern in guesses)


def _of_the_same_request(queued: str, counts: Mapping[str, int]) -> list[str]:
    """Patterns for the statements that run about as often as those which match `queued`, the likeliest first."""
    own = {text for text in counts if re.match(queued, text, re.IGNORECASE)}
    times = max(sum(counts[text] for text in own), 1)
    others = [text for text in counts if text not in own and counts[text] and not TRANSACTION_CONTROL.match(text)]
    others.sort(key=lambda text: abs(math.log(counts[text] / times)))
    return list(dict.fromkeys(filter(None, map(_like, others))))[:_MOST_GUESSES]


def _like(statement: str) -> str:
    """A pattern for the statements that begin with the same words. It stops before the first value."""
    start = re.split(r"['\"?]|\b\d", statement, maxsplit=1)[0]
    words = re.findall(r"\w+", start, re.ASCII)[:_MOST_WORDS]
    return r"^\W*" + r"\W+".join(words) if len(words) > 1 else ""


def delay_of(seconds: float) -> float:
    """For how many seconds a lead-in of that length delays a statement."""
    return seconds + _UNTIL_PAUSED


def delaying(proxy: Proxy, chosen: Mapping[str, Method], seconds: float) -> list[Edit]:
    """The edits that delay one kind of statement for each user."""
    delay = str(round(delay_of(seconds) * 1000))
    rules = [{"username": user, "match_pattern": method.pattern, "delay": delay} for user, method in chosen.items()]
    return _first(proxy, [each for rule in rules for each in _at_every_entry(proxy, rule)])


def keeping(proxy: Proxy, users: Sequence[str], writers: Mapping[int, int]) -> list[Edit]:
    """The edits that let the users' sessions keep their connections. `writers` maps reader to writer hostgroups."""
    rules = [each for user in users for each in _at_every_entry(proxy, {"username": user, "multiplex": "0"})]
    return _first(proxy, [*rules, *(copy for user in users for copy in _reading_on_writer(proxy, user, writers))])


def _reading_on_writer(proxy: Proxy, user: str, writers: Mapping[int, int]) -> list[Record]:
    """A copy of all rules for one user, which does what they do, but sends the reads to the writer.

    Behind a split, a session that has only read would have no connection to the writer to keep.
    """
    own = [rule for rule in proxy.records(RULES, Layer.RUNTIME) if rule.get("username") in (None, "", user)]
    own.sort(key=lambda rule: number(rule["rule_id"]))
    moved = {str(reader): str(writer) for reader, writer in writers.items()}
    # The rules that end the copy would skip fast routing.
    routed = any(row.get("username") == user for row in proxy.records(FAST_ROUTING, Layer.RUNTIME))
    if routed or len(own) > _MOST_COPIES or not any(rule.get("destination_hostgroup") in moved for rule in own):
        return []

    def copy(rule: Record) -> Record:
        cells = {column: cell for column, cell in rule.items() if column != "rule_id"}
        destination = rule.get("destination_hostgroup")
        return {**cells, "username": user, "destination_hostgroup": moved.get(destination or "", destination)}

    flags = sorted({number(rule.get("flagIN")) for rule in own})
    return [*map(copy, own), *({"flagIN": str(flag), "username": user, "apply": "1"} for flag in flags)]


def _at_every_entry(proxy: Proxy, rule: Record) -> list[Record]:
    return [{"flagIN": str(flag), **rule, "apply": "0"} for flag in entry_flags([proxy])]


def _first(proxy: Proxy, rules: Sequence[Record]) -> list[Edit]:
    return insert_first([proxy], [{**rule, "comment": LEAD_IN_MARK} for rule in rules])
