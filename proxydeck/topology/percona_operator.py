"""Recognising Percona's Kubernetes operator, which rewrites the servers from outside the proxy. No table names it."""

import re

from proxydeck.model.config import Definition
from proxydeck.model.proxy import Proxy

# The operator's pods are named as in cluster1-pxc-0.cluster1-pxc.default.svc.cluster.local.
_POD = re.compile(r"([^.]+-pxc)-[0-9]+\.\1(\.|$)")
# Its writer and reader hostgroups, which are the other way round than in proxysql-admin, and some of its settings.
_HOSTGROUPS = 11, 10
_SETTINGS = {
    "mysql-default_query_timeout": "10000",
    "mysql-connect_timeout_server": "10000",
    "mysql-monitor_history": "60000",
}


def is_operators(proxy: Proxy, definition: Definition) -> bool:
    if any(_POD.match(row.address.host) for row in proxy.servers_in(definition.hostgroups)):
        return True
    return (definition.writer, definition.reader) == _HOSTGROUPS and _SETTINGS.items() <= proxy.variables().items()
