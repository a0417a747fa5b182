"""The form for a server's limits, TLS and comment."""

from proxydeck.actions.verbs.set_server import SetOnServer, own_words
from proxydeck.errors import InputError
from proxydeck.model import column_meanings
from proxydeck.model.catalog import Layer
from proxydeck.model.edits import SERVERS_TABLE
from proxydeck.model.proxy import Proxy
from proxydeck.tui.dialogs.form import Form
from proxydeck.tui.dialogs.row_fields import SHOW_PLAN, RowFields
from proxydeck.tui.messages import Propose
from proxydeck.tui.widgets.controls import TickBox


def set_form(proxy: Proxy, name: str) -> Form:
    """`name` is the row's in the Config view, such as "db1:3306 in 100"."""
    servers = proxy.servers(Layer.MEMORY)
    server = next((row for row in servers if name == f"{row.address} in {row.hostgroup}"), None)
    if server is None:
        raise InputError(f"{name} is not in memory, so it cannot be changed.")
    cells = {**server.record(), "comment": own_words(server.comment)}
    row = RowFields(proxy, SERVERS_TABLE, column_meanings.SERVER, cells)
    only_here = TickBox(f"Only in hostgroup {server.hostgroup}")
    has_others = sum(other.address == server.address for other in servers) > 1

    def submit() -> Propose:
        intent = SetOnServer(str(server.address), row.require_edited(), server.hostgroup if only_here.value else None)
        return Propose("set", lambda: intent)

    text = "What you change is set in all of this server's rows, on every proxy."
    return Form(f"Server {server.address}", [text], SHOW_PLAN, submit, [*row.fields, *[only_here] * has_others])
