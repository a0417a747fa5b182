"""Scheduler scripts that arrange Galera nodes in place of ProxySQL's own monitor."""

import re

from proxydeck.model.catalog import Layer
from proxydeck.model.config import Definition
from proxydeck.model.proxy import Proxy

_MANAGER = re.compile(r"galera|pxc|percona|proxysql_node_monitor|--write-hg|hgW:", re.IGNORECASE)
_HOSTGROUP = re.compile(r"(?:--(?:write|read)-hg=|hg[WR]:\s*)(\d+)")


def managers(proxy: Proxy, definition: Definition) -> list[str]:
    """The active scripts that may manage this cluster.

    A script counts if its arguments name the cluster's hostgroups, or name none, since they may be in its own file.
    """
    found = []
    for job in proxy.records("scheduler", Layer.RUNTIME):
        arguments = [job.get(f"arg{n}") or "" for n in range(1, 6)]
        text = " ".join([job.get("filename") or "", *arguments, job.get("comment") or ""])
        named = _HOSTGROUP.findall(text) or [arg for arg in arguments[:2] if arg.isascii() and arg.isdigit()]
        ours = not named or not set(map(int, named)).isdisjoint(definition.hostgroups)
        if job.get("active") != "0" and _MANAGER.search(text) and ours:
            found.append(job.get("filename") or "")
    return found
