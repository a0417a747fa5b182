"""Where a Galera node lists the other members of its cluster, and what it counts for among them."""

import contextlib
import re

from proxydeck.errors import InputError
from proxydeck.model.address import Address, split_address
from proxydeck.model.topology import PeerList

CONFIGURED = PeerList("SHOW GLOBAL VARIABLES LIKE 'wsrep_cluster_address'", False)
LISTS = (
    PeerList("SHOW GLOBAL STATUS LIKE 'wsrep_incoming_addresses'", True),
    PeerList("SELECT node_incoming_address FROM mysql.wsrep_cluster_members", True),
    CONFIGURED,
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


def votes(provider_options: str) -> int:
    """A node's pc.weight, which is 1 unless it has been set."""
    found = re.search(r"(?:^|;)\s*pc\.weight\s*=\s*([0-9]{1,3})\b", provider_options)
    return int(found[1]) if found else 1
