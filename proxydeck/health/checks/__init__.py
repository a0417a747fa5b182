"""Every check, by topic. A check is a function under `@cluster_check` or `@proxy_check` in one of these modules."""

from typing import Any

from proxydeck.health.checks import (
    clients,
    coverage,
    galera,
    layers,
    limits,
    monitor,
    nodes,
    proxies,
    routing,
    rows,
    rules,
    servers,
    sessions,
    writer,
)
from proxydeck.health.registry import DoctorCheck, cluster_check, proxy_check

_TOPICS = [
    module.__name__
    for module in (
        writer,
        galera,
        servers,
        clients,
        limits,
        monitor,
        routing,
        rules,
        sessions,
        rows,
        proxies,
        layers,
        nodes,
        coverage,
    )
]
_ALL: list[DoctorCheck[Any]] = [*cluster_check, *proxy_check]
# By code. Findings of one severity are shown in this order.
CHECKS = {check.code: check for check in sorted(_ALL, key=lambda check: _TOPICS.index(check.look.__module__))}
