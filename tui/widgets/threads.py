"""A node's own process list, with what the server says that each thread is doing."""

from collections.abc import Sequence

from proxydeck.clients.locks import NodeSession
from proxydeck.model.text import age
from proxydeck.tui.text import Line
from proxydeck.tui.widgets.columns import Column, grid

_MOST_SHOWN = 50
_COLUMNS: Sequence[Column[NodeSession]] = (
    Column("THREAD", lambda t: t.id, number=True),
    Column("WHO", lambda t: t.who, spare=1, shrink=14),
    Column("TIME", lambda t: t.seconds, age, number=True, measured=True),
    Column("STATE", lambda t: t.state or t.doing, style=lambda t: "warning" if t.is_held else "", shrink=32),
    Column("QUERY", lambda t: t.query, shrink=16),
)


def thread_lines(threads: Sequence[NodeSession], width: int) -> list[Line]:
    return grid(_COLUMNS, threads[:_MOST_SHOWN], width) if threads else []
