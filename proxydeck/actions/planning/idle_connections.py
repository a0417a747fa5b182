"""The step that closes a drained row's idle connections.

Weight 0 stops ProxySQL from choosing a row, but not from pinging the row's idle connections. A thread then offers such
a connection to its clients whatever the weight. ProxySQL closes them only while the row is not ONLINE, so the row gets
a pause of its own once the clients have left it. No client waits for that pause.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from proxydeck.actions.planning.afterwards import state_after
from proxydeck.actions.planning.plan import Plan, Step
from proxydeck.actions.planning.session_plan import AwaitIdle
from proxydeck.actions.planning.session_rows import Rows
from proxydeck.actions.planning.staging import Layout, Staging, stage
from proxydeck.actions.planning.steps import Reload
from proxydeck.frozen import frozen
from proxydeck.model.edits import Statement, back_to_runtime, edited
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables import catalog
from proxydeck.model.text import listing
from proxydeck.topology.move import RowKey


@frozen
class CloseIdle(Step):
    """It is planned again when its turn comes, because the monitor may have moved other rows during the wait."""

    resumes = is_passing = True
    rows: Rows
    foreseen: Reload
    # The plan's wait for clients. Without one, connections that are still in use are left alone.
    wait: AwaitIdle | None

    @property
    def nodes(self) -> str:
        return listing(sorted({node for own in self.rows.values() for _, node in own}))

    @property
    def title(self) -> str:
        return f"Close any idle connections to {self.nodes}"

    @property
    def statements(self) -> Sequence[Statement]:
        return self.foreseen.statements


def step_after(
    steps: Sequence[Step], snapshot: Snapshot, stagings: Sequence[Staging], wait: AwaitIdle | None
) -> CloseIdle | None:
    """The step that must follow those, if they leave a drained row that may have idle connections."""
    loads, awaited = any(isinstance(step, Reload) for step in steps), wait.rows if wait else {}
    rows = {
        proxy.address: _rows_to_close(
            proxy, staging.final if loads else staging.fallback, awaited.get(proxy.address, ())
        )
        for proxy, staging in zip(snapshot.answering, stagings, strict=True)
    }
    if not any(rows.values()):
        return None
    return CloseIdle(rows, pausing(state_after(snapshot, Plan("", tuple(steps))).answering, rows), wait)


def _rows_to_close(proxy: Proxy, layout: Layout, awaited: Collection[RowKey]) -> set[RowKey]:
    """The layout's drained rows that may have idle connections: those that serve now, and awaited ones with some."""
    connected = {row.key for row in proxy.pool if row.used + row.free}.intersection(awaited)
    return {key for key in connected | proxy.serving_rows if key in layout and layout[key].drained}


def pausing(proxies: Sequence[Proxy], rows: Rows) -> Reload:
    """A LOAD that pauses those rows, and leaves runtime as it is. Unloaded edits are set aside for it."""
    aside = [
        edit for proxy in proxies for table in catalog.SERVERS.tables[1:] for edit in back_to_runtime(proxy, table)
    ]
    stagings = tuple(_staging(proxy, edited(proxy, aside), frozenset(rows[proxy.address])) for proxy in proxies)
    return Reload(stagings, tuple(aside), afterwards=tuple(edit.reversed() for edit in reversed(aside)))


def _staging(proxy: Proxy, wanted: Proxy, rows: frozenset[RowKey]) -> Staging:
    hostgroups = {hostgroup for hostgroup, _ in rows}
    touched = [each.writer for each in proxy.definitions() if not hostgroups.isdisjoint(each.hostgroups)]
    staging = stage(proxy, wanted, {}, touched)
    moves = (replace(move, final=move.now, unchecked=(), renewed=(), idle=rows) for move in staging.moves)
    return replace(staging, moves=tuple(moves), final=dict(staging.fallback))
