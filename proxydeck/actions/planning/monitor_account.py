"""The variables that hold the monitor's login, and whether it uses TLS to a node."""

from collections.abc import Mapping, Sequence

from proxydeck.model.address import Address
from proxydeck.model.config import Server
from proxydeck.model.node import NodeState

USER = "mysql-monitor_username"
PASSWORD = "mysql-monitor_password"


def row_tls(rows: Mapping[Address, Sequence[Server]], node: Address, state: NodeState | None) -> bool | None:
    """Whether ProxySQL will use TLS to a node, given the cluster's rows. None if it is new and a trial must decide."""
    if node in rows:
        return any(row.uses_tls for row in rows[node])
    peers_do = next((own[0].uses_tls for own in rows.values()), False)
    return True if peers_do or (node.port and state and state.flag("require_secure_transport")) else None
