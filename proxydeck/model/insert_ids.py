"""Whether applications would still get the right LAST_INSERT_ID() with ProxySQL's auto-increment delay off.

The delay keeps a session on the connection of its last INSERT. Without it the function runs on any connection of the
pool, and returns another session's id with no error.
"""

import re

from proxydeck.model import catalog
from proxydeck.model.digests import SeenStatement
from proxydeck.model.proxy import Proxy
from proxydeck.model.text import number

# MENTION and PLAIN are used in query rules, so they use only syntax that both PCRE and RE2 accept.
MENTION = r"LAST_INSERT_ID|@@(SESSION\.|LOCAL\.)?IDENTITY"
_COMMENTS = r"\s*(?:/\*[^!*][^*]*\*/\s*)*"
# A statement that asks for the id and nothing else. ProxySQL can answer that from its own memory.
PLAIN = rf"^{_COMMENTS}(SELECT)\s+(LAST_INSERT_ID\(\)|@@IDENTITY)(?:\s+FROM\s+DUAL|\s+LIMIT\s+[1?])?{_COMMENTS};?\s*$"
_LONGEST_DIGEST = "mysql-query_digests_max_digest_length"


def danger(proxy: Proxy) -> str | None:
    """A sentence that names a statement that needs the delay, or None if the digests show none."""
    for seen in _mentions(proxy):
        if not re.match(PLAIN, seen.text, re.IGNORECASE):
            return f"{seen.user} uses the last insert id inside another statement: {seen.short}."
        if seen.prepared:
            return f"{seen.user} runs {seen.short} as a prepared statement, which ProxySQL does not answer itself."
    return None


def doubt(proxy: Proxy) -> str | None:
    """A sentence that says why the digests cannot prove it safe to turn the delay off, or None if they can."""
    statements = proxy.seen_statements
    if proxy.variables().get("mysql-query_digests") == "false":
        return "mysql-query_digests is off, so nothing shows whether LAST_INSERT_ID() is used."
    if reason := proxy.why_not(catalog.SEEN_STATEMENTS):
        return f"Nothing shows whether LAST_INSERT_ID() is used: {reason}."
    if proxy.session_reasons.connected and not statements:
        return "The query digests have just been reset, so nothing shows whether LAST_INSERT_ID() is used."
    longest = number(proxy.variables().get(_LONGEST_DIGEST), 2048)
    transacting = {seen.user for seen in statements if seen.begins_or_ends_transaction}
    for seen in statements:
        if len(seen.text.encode(errors="surrogateescape")) >= longest - 1:
            return f"{_LONGEST_DIGEST} cuts {seen.short} short, and LAST_INSERT_ID() may be in the rest."
        if seen.text.upper().startswith("CALL"):
            return f"{seen.user} runs {seen.short}, and the procedure may read LAST_INSERT_ID() of its caller."
    for seen in _mentions(proxy):
        if seen.user in transacting:
            return (
                f"{seen.user} runs {seen.short} and uses transactions. The id is correct directly after the INSERT, "
                "but wrong in a transaction that began after it. The digests do not show which of the two happens."
            )
    return None


def objection(proxy: Proxy) -> str | None:
    return danger(proxy) or doubt(proxy)


def _mentions(proxy: Proxy) -> list[SeenStatement]:
    return [seen for seen in proxy.seen_statements if re.search(MENTION, seen.text, re.IGNORECASE)]
