"""The variables with which ProxySQL closes a used connection, where it would otherwise clean and reuse it.

It sends COM_CHANGE_USER to clean a connection, and to give one to another user or to a client with fewer settings.
MariaDB keeps the earlier client's role after that, and never again waits for earlier commits on that connection.
"""

from collections.abc import Iterable

from proxydeck.model.edits import Edit
from proxydeck.model.node import NodeState
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables.catalog import Layer

_OFF = {"mysql-reset_connection_algorithm": "1", "mysql-connpoll_reset_queue_length": "0"}
NOTE = (
    "ProxySQL will open a new connection where it would have recycled one, in every hostgroup. On a recycled one, "
    "MariaDB keeps the last client's role, and does not wait for earlier commits."
)


def allowing(proxy: Proxy, layer: Layer = Layer.RUNTIME) -> list[str]:
    """The variables whose values let ProxySQL recycle connections."""
    return [name for name, value in _OFF.items() if proxy.variables(layer).get(name, value) != value]


def stopping(proxy: Proxy) -> list[Edit]:
    from proxydeck.model.variables import variable_edit

    return [edit for name in allowing(proxy, Layer.MEMORY) for edit in variable_edit(proxy, name, _OFF[name])]


def may_keep_roles(nodes: Iterable[NodeState]) -> bool:
    """It is taken to be so until a node has shown its version."""
    versions = [node.handshake_version for node in nodes if node.handshake_version]
    return not versions or any("MariaDB" in version for version in versions)
