"""How long sessions have kept their connections. ProxySQL does not report it, so it is counted across readings."""

from proxydeck.model.connections import PINNING, read_connections
from proxydeck.model.frame import Table
from proxydeck.model.text import number


class KeptTime:
    """Follows one proxy's process list."""

    def __init__(self) -> None:
        self._since: dict[object, float] = {}
        self._listed_since: dict[int, float] = {}

    def stamp(self, table: Table, at: float) -> Table:
        """The process list as read at `at`, with the columns `held_ms` and `listed_ms`."""
        if "SessionID" not in table.columns:
            return table
        keys: dict[int, object] = {}
        for session, connections in read_connections(table).items():
            # A pinned session still borrows connections of other hostgroups. Those must not restart the count.
            kept = [each for each in connections if each.flags & PINNING] or connections
            if kept:
                keys[session] = session, frozenset((each.hostgroup, each.flags & PINNING) for each in kept)
        self._since = {key: self._since.get(key, at) for key in keys.values()}
        ids = [number(row[table.columns.index("SessionID")]) for row in table.rows]
        self._listed_since = {session: self._listed_since.get(session, at) for session in ids}
        starts = ((self._since.get(keys.get(session), at), self._listed_since[session]) for session in ids)
        spans = ([str(round(1000 * (at - start))) for start in own] for own in starts)
        rows = tuple((*row, *own) for row, own in zip(table.rows, spans, strict=True))
        return Table((*table.columns, "held_ms", "listed_ms"), rows)
