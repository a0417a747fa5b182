"""The signs that an action leaves on a proxy while it runs, and when it is cut off."""

from proxydeck.model.config import SHUNNED, Definition, Server
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer, Module
from proxydeck.rules import temporary_settings


def staged_rows(proxy: Proxy, definition: Definition, layer: Layer = Layer.MEMORY) -> list[Server]:
    """The writer rows that an action has staged for a switch, if there are any.

    They are recognised by their status: SAVE FROM RUNTIME never writes SHUNNED, and no DBA sets every writer row to
    OFFLINE_SOFT on purpose.
    """
    rows = [row for row in proxy.servers_in([definition.writer], layer) if not row.removed]
    if proxy.monitors[definition.kind].pause_status is None:
        return []
    if len(rows) > 1 and not any(row.online for row in rows) and definition in proxy.elections():
        return rows
    return [row for row in rows if row.status.upper() == SHUNNED]


def is_mid_action(proxy: Proxy, module: Module) -> bool:
    """Whether an action explains why the layers of a module differ, so that `recover` is the fix."""
    if module is catalog.SERVERS:
        return any(staged_rows(proxy, definition) for definition in proxy.definitions())
    return module in (catalog.RULES, catalog.VARIABLES) and bool(temporary_settings.left_on(proxy))
