"""Rules that would fail or answer a statement which clients have prepared already. That crashes ProxySQL.

It frees the packet of the execution twice, and dies of that a little later. A statement that is prepared after the rule
only gets the error, but a client that prepares for each request is in between at times, and so counts as well.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from proxydeck.actions.review.statements import is_in_use
from proxydeck.actions.review.transition import Remarks, Transition
from proxydeck.clients.query_counts import QueryCounts, QueryTotal
from proxydeck.connect.link import Link
from proxydeck.errors import StatementError
from proxydeck.model.edits import Guard
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.columns import RULES
from proxydeck.model.text import number
from proxydeck.rules.chain import ClientQuery
from proxydeck.rules.digest_text import digest_text, shape

_MOST = 20_000
_STATEMENTS = (
    f"SELECT query, username, schemaname, ref_count_client FROM {catalog.PREPARED} "
    f"ORDER BY ref_count_client + 0 DESC LIMIT {_MOST}"
)

HOLD_IT_BACK = "Hold it back with `proxydeck rule delay` or `rule limit`, or stop those clients first."
DURING_A_SWITCH = "The rules that protect insert ids during this switch would fail it. Stop those clients first."


class Prepared(NamedTuple):
    # The client's own text, which may hold secrets and must not be shown.
    sql: str
    user: str | None
    schema: str | None
    # Whether a client has it prepared at this moment. ProxySQL lists it long after the last one has closed it.
    is_held: bool


def may_be_hit(transition: Transition) -> bool:
    rules = transition.after.records(RULES, Layer.RUNTIME) if transition.changes_rules else ()
    return any(rule.get(column) is not None for rule in rules for column in ("error_msg", "OK_msg"))


async def read(link: Link) -> list[Prepared] | None:
    """None if the proxy does not say."""
    try:
        rows = (await link.query(_STATEMENTS)).rows
    except StatementError:
        return None
    return [Prepared(sql or "", user, schema, number(clients) > 0) for sql, user, schema, clients in rows]


def remarks(transition: Transition, counted: Proxy, prepared: Sequence[Prepared] | None, advice: str) -> Remarks:
    """`counted` is the proxy with its digests."""
    if prepared is None:
        yield f"WARNING: {counted.address} does not list its prepared statements. Failing one can CRASH ProxySQL."
        return
    if len(prepared) == _MOST:
        yield f"WARNING: Only {_MOST} prepared statements of {counted.address} were tried. Failing one can CRASH it."
    for detour in (transition.routers.detour(query) for query in _in_use(counted, prepared)):
        if any(fate.error is not None or fate.answer is not None for fate in detour.new_fates):
            yield Guard(
                "proxy-crash",
                f"{detour.query.user} runs `{detour.text}` as a prepared statement. ProxySQL CRASHES if a rule fails "
                f"or answers a statement that was prepared before the rule. {advice}",
            )
            return


def _in_use(proxy: Proxy, prepared: Sequence[Prepared]) -> Iterator[ClientQuery]:
    """The statements that are held or have run lately, with their digests where those are known.

    ProxySQL lists them under a hash that is not their digest, so they are found by their text. If that is not found as
    it was worked out here, each digest with the same words may be theirs.
    """
    counts, variables = QueryCounts.of(proxy), proxy.variables()
    alike: dict[str, list[tuple[str, QueryTotal]]] = {}
    for key, total in counts.totals.items() if counts and prepared else ():
        alike.setdefault(shape(total.text), []).append((key.digest, total))
    digests = frozenset(digest for own in alike.values() for digest, _ in own)
    for each in prepared:
        similar = alike.get(shape(each.sql), ())
        if not (similar or each.is_held):
            continue
        query = ClientQuery(each.sql, digest_text(each.sql, variables), None, each.user, each.schema)
        same = [(digest, total) for digest, total in similar if total.text == query.digest_text]
        for digest, total in same or similar:
            if each.is_held or is_in_use(total, proxy):
                yield query._replace(digest_text=total.text, digest=digest)
        if not similar:
            yield query._replace(other_digests=digests)
