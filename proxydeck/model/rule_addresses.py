"""How a rule's client_addr and proxy_addr match an address.

Some ProxySQL after 3.0.3 added lists of networks, such as 10.0.0.0/8,fd00::/8, and _ for any one character. Its source
does not say which release that was.
"""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from ipaddress import ip_address, ip_network

from proxydeck.model.versions import release

COLUMNS = ("client_addr", "proxy_addr")
_LAST_WITHOUT_NETWORKS = (3, 0, 3)


def names_networks(wanted: str) -> bool:
    """A value that begins with a slash is the path of a socket."""
    return wanted.find("/") > 0


def lacks_networks(variables: Mapping[str, str]) -> bool:
    """Whether the proxy is known to compare a network with the client's address as text, so that it never matches."""
    return () < release(variables.get("admin-version", "")) <= _LAST_WITHOUT_NETWORKS


def matches(column: str, wanted: str, address: str, variables: Mapping[str, str]) -> bool | None:
    """None if it depends on whether this ProxySQL has the later forms."""
    if names_networks(wanted):
        matches_later = _is_within(address, wanted)
    elif column != "client_addr":
        return address == wanted
    elif "_" in wanted:
        matches_later = fnmatchcase(address, wanted.replace("_", "?").replace("%", "*"))
    else:
        return address.startswith(wanted[:-1]) if wanted.endswith("%") else address == wanted
    return None if matches_later and not lacks_networks(variables) else False


def _is_within(address: str, networks: str) -> bool:
    try:
        return any(ip_address(address) in ip_network(each.strip(), strict=False) for each in networks.split(","))
    except ValueError:
        return False
