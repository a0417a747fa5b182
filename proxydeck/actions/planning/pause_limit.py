"""How long new transactions may be made to wait during a switch."""

import math

from proxydeck.actions.planning.plan import Options
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import number

# The claim is not renewed during a pause, so no pause may be longer than this many seconds.
_LONGEST = 5.0
# No client is held for longer than this many seconds, unless shorter pauses have shown that it cannot be helped.
LONGEST_HOLD = 1.5


def pause_limit(snapshot: Snapshot, options: Options) -> float:
    """The longest pause allowed, in seconds. It is at most half of the time that ProxySQL lets a client wait."""
    limits = (min(proxy.client_timeout / 2, _unsynced_for(proxy)) for proxy in snapshot.answering)
    return min(options.timeout, _LONGEST, *limits)


def _unsynced_for(proxy: Proxy) -> float:
    """How many seconds a pause can last before a member of a ProxySQL Cluster would copy it.

    A member pulls the servers once it has seen the same unknown checksum in a configured number of polls.
    """
    polls = number(proxy.variables().get("admin-cluster_mysql_servers_diffs_before_sync"), 3)
    return max(0.25, 0.75 * (polls - 1) * sync_interval(proxy)) if proxy.members and polls else math.inf


def sync_interval(proxy: Proxy) -> float:
    return proxy.seconds("admin-cluster_check_interval_ms", 1000) if proxy.members else 0.0
