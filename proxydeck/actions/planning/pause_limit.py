"""How long new transactions may be made to wait during a switch."""

import math

from proxydeck.actions.planning.plan import Options
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import number

# The claim is not renewed during a hold, so no hold is longer than this.
_LONGEST = 5.0


def pause_limit(snapshot: Snapshot, options: Options) -> float:
    """The longest that new transactions are made to wait: at most half of what ProxySQL lets them."""
    limits = (min(proxy.client_timeout / 2, _unsynced_for(proxy)) for proxy in snapshot.answering)
    return min(options.timeout, _LONGEST, *limits)


def _unsynced_for(proxy: Proxy) -> float:
    """Seconds for which a hold is safe from being pulled by a member of a ProxySQL Cluster.

    A member pulls at the poll at which it has seen the same strange checksum so many times.
    """
    polls = number(proxy.variables().get("admin-cluster_mysql_servers_diffs_before_sync"), 3)
    return max(0.25, 0.75 * (polls - 1) * sync_interval(proxy)) if proxy.members and polls else math.inf


def sync_interval(proxy: Proxy) -> float:
    return proxy.seconds("admin-cluster_check_interval_ms", 1000) if proxy.members else 0.0
