"""Adding query rules ahead of the DBA's own, none of which is renumbered."""

import math
from collections.abc import Iterable, Sequence

from proxydeck.model.edits import Edit
from proxydeck.model.frame import Record
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.columns import RULES
from proxydeck.model.text import number
from proxydeck.rules import split

# On a proxy with no rules this leaves room in front, and `rule add` begins at 10.
_FIRST_FREE = 6


def insert_first(proxies: Iterable[Proxy], rules: Sequence[Record]) -> list[Edit]:
    """The edits that insert the rules before all others but those of a split, which some sessions skip.

    The ids are the same on every proxy, so that a ProxySQL Cluster has nothing to sync. An id may be 0 or negative.
    """
    proxies = list(proxies)
    taken = [row for proxy in proxies for layer in (Layer.MEMORY, Layer.RUNTIME) for row in proxy.records(RULES, layer)]
    ids = [number(row.get("rule_id")) for row in taken]
    split_end = max((number(row.get("rule_id")) for row in taken if split.ends_split(row)), default=-math.inf)
    lowest = min((id_ for id_ in ids if id_ > split_end), default=_FIRST_FREE)
    if lowest - len(rules) <= split_end:
        lowest = min(ids)
    rows = [{"rule_id": str(id_), "active": "1", **rule} for id_, rule in enumerate(rules, start=lowest - len(rules))]
    return [Edit.of(proxy.address, RULES, None, row) for proxy in proxies for row in rows]
