"""Finds the statement behind an error. ProxySQL counts errors and digests apart, but with the same times."""

from proxydeck.clients.query_counts import QueryCounts, QueryTotal
from proxydeck.model.client_counts import RecentError
from proxydeck.model.frame import Row

FAILING_COLUMNS = ("username", "errno", "hostgroup", "digest", "digest_text")
# The two are not read at the same moment, so their counts may be this share apart, and their times this many seconds.
_SHARE_APART, _SECONDS_APART = 0.3, 2


def failing_statement(error: RecentError, digests: QueryCounts) -> Row | None:
    """The row for an error that exactly one digest fits."""
    fitting = {
        key.digest: total.text
        for key, total in digests.totals.items()
        if (key.user, key.hostgroup) == (error.user, error.hostgroup) and _fits(total, error)
    }
    return (error.user, str(error.errno), str(error.hostgroup), *fitting.popitem()) if len(fitting) == 1 else None


def _fits(total: QueryTotal, error: RecentError) -> bool:
    """It has never had a row, and it began when the error did and has run about as often."""
    pace = error.times / max(1, error.last_seen - error.first_seen)
    due = error.times + pace * (total.last_seen - error.last_seen)
    began_with_it = abs(total.first_seen - error.first_seen) <= _SECONDS_APART
    return not total.rows and began_with_it and abs(total.times - due) <= max(pace, _SHARE_APART * due)
