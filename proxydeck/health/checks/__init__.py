"""Every check, by topic. A check is a function under `@cluster_check` or `@proxy_check` in one of these modules."""

import sys
from typing import Any

from proxydeck.health.checks import (
    clients,
    coverage,
    layers,
    limits,
    members,
    monitor,
    nodes,
    proxies,
    routing,
    rows,
    sessions,
    writer,
)
from proxydeck.health.registry import DoctorCheck, cluster_check, proxy_check

_TOPICS = (writer, members, clients, limits, monitor, routing, sessions, rows, proxies, layers, nodes, coverage)
_ALL: list[DoctorCheck[Any]] = [*cluster_check, *proxy_check]
_ALL.sort(key=lambda check: _TOPICS.index(sys.modules[check.look.__module__]))
# By code. Findings of one severity are shown in this order.
CHECKS = {check.code: check for check in _ALL}
