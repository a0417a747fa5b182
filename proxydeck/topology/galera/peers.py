"""Where a Galera node lists the other members of its cluster."""

import contextlib

from proxydeck.errors import InputError
from proxydeck.model.address import Address, split_address
from proxydeck.model.topology import PeerList

LISTS = (
    PeerList("SHOW GLOBAL STATUS LIKE 'wsrep_incoming_addresses'", True),
    PeerList("SELECT node_incoming_address FROM mysql.wsrep_cluster_members", True),
    PeerList("SHOW GLOBAL VARIABLES LIKE 'wsrep_cluster_address'", False),
    PeerList("SELECT node_name FROM mysql.wsrep_cluster_members", False),
)
_UNKNOWN = ("auto", "unspecified", "0.0.0.0", "::")


def reported_addresses(text: str, port: int, client_ports: bool) -> list[Address]:
    """The addresses in a list as Galera writes it.

    `port` is used where the list has no port, port 0, or a replication port.
    """
    found = []
    for item in text.partition("?")[0].removeprefix("gcomm://").split(","):
        with contextlib.suppress(InputError):
            host, own = split_address(item.strip().removesuffix(":0"))
            if host.lower() not in _UNKNOWN and own != 0:
                found.append(Address(host, own if own and client_ports else port))
    return found
