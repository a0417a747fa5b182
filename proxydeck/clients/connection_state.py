"""The statements that ask about the one before them on their connection, which ProxySQL does not track.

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
