"""Which nodes a user's statements reach."""

from proxydeck.errors import InputError
from proxydeck.model import drift
from proxydeck.model.address import Address
from proxydeck.model.proxy import Proxy
from proxydeck.model.text import listing


def with_siblings(proxy: Proxy, hostgroup: int) -> tuple[int, ...]:
    """The hostgroup, with those between which a monitor moves its servers. The writer's is the first."""
    return next((group for group in drift.monitored_groups(proxy) if hostgroup in group), (hostgroup,))


def nodes_of(proxy: Proxy, hostgroup: int) -> dict[Address, bool | None]:
    """The nodes that the hostgroup has or may get from its monitor, each with whether ProxySQL uses TLS to it."""
    rows = [row for row in proxy.servers_in(with_siblings(proxy, hostgroup)) if not row.removed]
    return {row.address: all(other.uses_tls for other in rows if other.address == row.address) for row in rows}


def only_home(proxy: Proxy) -> int:
    """The default hostgroup of a new user on a proxy where only one makes sense. Raises InputError on any other."""
    homes = sorted({with_siblings(proxy, row.hostgroup)[0] for row in proxy.servers() if not row.removed})
    if len(homes) != 1:
        choice = f"one of: {listing(homes[:20])}" if homes else "since this proxy has no servers yet"
        raise InputError(f"Say where the user's statements go with --default-hostgroup, {choice}.")
    return homes[0]
