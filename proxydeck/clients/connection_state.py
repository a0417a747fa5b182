"""The statements that depend on the one before them on their connection, which ProxySQL does not track.

They work in a session that is pinned, if only by accident. In any other they can get a wrong result with no error.
"""

import re
from collections.abc import Collection, Iterator

from proxydeck.model.digests import SeenStatement
from proxydeck.model.proxy import Proxy


def asking_the_connection(proxy: Proxy, users: Collection[str]) -> Iterator[str]:
    """A sentence for each statement of those users that asks about the statement before it."""
    statements = [seen for seen in proxy.seen_statements if seen.user in users]
    counting = set(counting_earlier_rows(statements))
    for seen in statements:
        if seen in counting or re.search(r"\bROW_COUNT\(", seen.text, re.IGNORECASE):
            yield f"{seen.user} runs {seen.short}, which asks about the connection's previous statement."


def counting_earlier_rows(statements: Collection[SeenStatement]) -> list[SeenStatement]:
    """The statements with FOUND_ROWS() of users that never send SQL_CALC_FOUND_ROWS, which would pin the session."""
    pinned = {seen.user for seen in statements if "SQL_CALC_FOUND_ROWS" in seen.text.upper()}
    asking = (seen for seen in statements if re.search(r"\bFOUND_ROWS\(", seen.text, re.IGNORECASE))
    return [seen for seen in asking if seen.user not in pinned]


def inheriting_sql_mode(proxy: Proxy) -> Iterator[str]:
    """A sentence for each user whose clients compute their sql_mode, and can begin with that of another client.

    ProxySQL works the expression out on whichever connection of that user it takes next.
    """
    modes: dict[str, dict[str, SeenStatement]] = {}
    for seen in (seen for seen in proxy.seen_statements if not seen.reached_node):
        for part in (part.lower() for part in seen.assignments if re.match(r"(?i)[^=]*\bsql_mode\b", part)):
            modes.setdefault(seen.user, {})[part.partition("=")[2].strip()] = seen
    for user, own in modes.items():
        if len(own) > 1 and (computed := next((value for value in own if "@@sql_mode" in value), None)):
            other = next(seen for value, seen in own.items() if value != computed)
            yield f"{user} runs {own[computed].short}, which can begin from the mode that {other.short} has left."
