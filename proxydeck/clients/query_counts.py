"""What ProxySQL has counted for each query digest. It counts a statement when that ends."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from proxydeck.errors import InputError
from proxydeck.model.frame import Table
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables import catalog
from proxydeck.model.text import number

# ProxySQL counts the answers from its query cache under this hostgroup.
CACHE_HOSTGROUP = -1
# A reading has this many digests at most, unless it asks for another number.
QUERY_LIMIT = 500


class QueryKey(NamedTuple):
    digest: str
    hostgroup: int
    user: str
    schema: str


class QueryTotal(NamedTuple):
    # The statement with ? in place of every value.
    text: str
    times: int
    microseconds: int
    rows: int
    # In whole seconds, on the proxy's clock.
    first_seen: int
    last_seen: int
    # The microseconds of its slowest run.
    longest: int

    @property
    def mean_seconds(self) -> float:
        return self.microseconds / max(1, self.times) / 1e6


class QueryCounts(NamedTuple):
    """One reading of a proxy's digests."""

    # On the proxy's clock.
    at: float
    totals: Mapping[QueryKey, QueryTotal]
    # How many digests have run lately but were over the reading's limit.
    left_out: int

    @classmethod
    def of(cls, proxy: Proxy) -> "QueryCounts | None":
        read = next(iter(proxy.records(catalog.QUERY_COUNTS_READ)), None)
        if read is None or proxy.why_not(catalog.QUERY_COUNTS):
            return None
        totals = proxy.table(catalog.QUERY_COUNTS).parse(_read_totals)
        return cls(number(read.get("read_at")) / 1000, totals, max(0, number(read.get("total")) - len(totals)))

    @classmethod
    def complete(cls, proxy: Proxy) -> "QueryCounts | None":
        """The same, but only if it shows every statement that clients have run, and there were some."""
        counts, is_off = cls.of(proxy), proxy.variables().get("mysql-query_digests") == "false"
        return counts if counts and not (is_off or counts.left_out) and 0 < len(counts.totals) < QUERY_LIMIT else None


def parse_digest(text: str) -> str:
    """The digest as ProxySQL writes it."""
    if found := re.fullmatch(r"(?:0x)?([0-9a-f]{1,16})", text.strip(), re.IGNORECASE):
        return f"0x{int(found[1], 16):016X}"
    raise InputError(f"{text!r} is not a digest. Take one from `proxydeck queries`, such as 0x3F1A5C0D9E2B7784.")


def _read_totals(table: Table) -> Mapping[QueryKey, QueryTotal]:
    return {
        QueryKey(
            row.get("digest") or "",
            number(row.get("hostgroup")),
            row.get("username") or "",
            row.get("schemaname") or "",
        ): QueryTotal(
            row.get("digest_text") or "",
            number(row.get("count_star")),
            number(row.get("sum_time")),
            number(row.get("sum_rows_sent")) + number(row.get("sum_rows_affected")),
            number(row.get("first_seen")),
            number(row.get("last_seen")),
            number(row.get("max_time")),
        )
        for row in table.records()
    }
