"""Every check, by topic. A check is a function under `@cluster_check` or `@proxy_check` in one of these modules."""

from collections.abc import Iterable, Mapping
from functools import cache
from importlib import import_module
from typing import Any

from proxydeck.health.registry import DoctorCheck, cluster_check, proxy_check

# Each topic, and whether it has a vital check. The others are imported only for a report, which keeps the start quick.
_TOPICS = {
    "writer": True,
    "members": True,
    "clients": True,
    "limits": True,
    "monitor": False,
    "routing": True,
    "rules": False,
    "sessions": False,
    "rows": True,
    "proxies": True,
    "layers": False,
    "nodes": False,
    "coverage": True,
}


@cache
def all_checks() -> Mapping[str, DoctorCheck[Any]]:
    """By code. Findings of one severity are shown in this order."""
    return {check.code: check for check in _of_topics(_TOPICS)}


@cache
def vital_checks() -> Mapping[str, DoctorCheck[Any]]:
    return {check.code: check for check in _of_topics(filter(_TOPICS.get, _TOPICS)) if check.vital}


def _of_topics(topics: Iterable[str]) -> list[DoctorCheck[Any]]:
    modules = [import_module(f"{__name__}.{topic}").__name__ for topic in topics]
    declared: list[DoctorCheck[Any]] = [*cluster_check, *proxy_check]
    return [check for module in modules for check in declared if check.look.__module__ == module]
