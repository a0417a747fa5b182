"""Adding query rules ahead of the DBA's own, none of which is renumbered."""

from collections.abc import Iterable, Sequence

from proxydeck.actions.planning.edits import Edit
from proxydeck.model.catalog import Layer
from proxydeck.model.frame import Record
from proxydeck.model.proxy import Proxy
from proxydeck.model.text import number

RULES = "mysql_query_rules"
# On a proxy with no rules this leaves room in front, and `setup --split` begins at 10.
_FIRST_FREE = 6


def insert_first(proxies: Iterable[Proxy], rules: Sequence[Record]) -> list[Edit]:
    """The edits that insert the rules before all others.

    The ids are the same on every proxy, so that a ProxySQL Cluster has nothing to sync. An id may be 0 or negative.
    """
    proxies = list(proxies)
    taken = (row for proxy in proxies for layer in (Layer.MEMORY, Layer.RUNTIME) for row in proxy.records(RULES, layer))
    lowest = min((number(row.get("rule_id")) for row in taken), default=_FIRST_FREE)
    rows = [{"rule_id": str(id_), "active": "1", **rule} for id_, rule in enumerate(rules, start=lowest - len(rules))]
    return [Edit.of(proxy.address, RULES, None, row) for proxy in proxies for row in rows]
