"""The guards for a LOAD of the firewall or of PostgreSQL's servers. `wanted` has the action's edits in its memory."""

from collections.abc import Collection, Iterator

from proxydeck.model import drift, layers
from proxydeck.model.change import Guard
from proxydeck.model.config import read_servers
from proxydeck.model.normalise import variable_value
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer, Module
from proxydeck.model.text import some

PROTOCOLS = ("mysql", "pgsql")


def objections(wanted: Proxy, loaded: Collection[Module]) -> Iterator[Guard]:
    for protocol in PROTOCOLS:
        if _blocks_everything(wanted, protocol, loaded) and not _blocks_everything(wanted, protocol, ()):
            yield Guard(
                "lock-out",
                f"The firewall of {wanted.address} would be on with nothing in its lists, and refuse every query. "
                f"Fill {protocol}_firewall_whitelist_users, or leave {protocol}-firewall_whitelist_enabled off.",
            )
    if catalog.module_of(drift.PGSQL_SERVERS) in loaded:
        yield from _standbys_made_writers(wanted)


def firewall_of(protocol: str) -> Module:
    return catalog.module_of(f"{protocol}_firewall_whitelist_users")


def is_on(proxy: Proxy, variable: str, layer: Layer) -> bool:
    return variable_value(proxy.variables(layer).get(variable, "")) == "1"


def _blocks_everything(proxy: Proxy, protocol: str, loaded: Collection[Module]) -> bool:
    """Whether the firewall lets nothing through once those modules are loaded."""
    switch = f"{protocol}-firewall_whitelist_enabled"
    modules = catalog.module_of("global_variables", switch), firewall_of(protocol)
    of_switch, of_lists = (Layer.MEMORY if module in loaded else Layer.RUNTIME for module in modules)
    tables = [f"{protocol}_firewall_whitelist_{name}" for name in ("users", "rules")]
    if firewall_of(protocol).name in layers.not_compared(proxy):
        return False
    rows = (row for table in tables for row in proxy.records(table, of_lists))
    return is_on(proxy, switch, of_switch) and not any(row.get("active") == "1" for row in rows)


def _standbys_made_writers(proxy: Proxy) -> Iterator[Guard]:
    """A LOAD puts each server where memory has it, and only the monitor's next check moves it back."""
    stored, live = (
        {row.key for row in proxy.table(drift.PGSQL_SERVERS, layer).parse(read_servers) if row.online}
        for layer in (Layer.MEMORY, Layer.RUNTIME)
    )
    for writer, reader in sorted({*drift.pgsql_pairs(proxy)} & {*drift.pgsql_pairs(proxy, Layer.MEMORY)}):
        if moved := sorted(node for group, node in stored - live if group == writer and (reader, node) in live):
            yield Guard(
                "target-read-only",
                f"The monitor of {proxy.address} has made {some(moved)} a reader, and this LOAD would send it writes "
                f"until the next check. Give its row in {drift.PGSQL_SERVERS} the hostgroup {reader}.",
            )
