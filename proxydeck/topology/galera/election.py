"""Where ProxySQL's Galera monitor puts each node. Plans predict with this, and the sandbox moves rows with it."""

from collections.abc import Iterable, Mapping, Sequence

from proxydeck.model.address import Address
from proxydeck.model.config import SHUNNED, Definition, Server, by_rank
from proxydeck.model.monitor import Health, Verdict


def settle(
    definition: Definition, servers: Iterable[Server], health: Mapping[Address, Verdict], *, first_run: bool = False
) -> tuple[Server, ...]:
    """The definition's rows once the monitor has stopped moving them, starting from `servers`.

    A node with no verdict is not being checked, and keeps its rows. `first_run` is the round after a definition
    first appears, when the monitor rebuilds even the rows of a writer that is already in place.
    """
    nodes = definition.rows(servers)
    if not definition.active:
        return _in_order(row for rows in nodes.values() for row in rows)

    writers = _elect(definition, nodes, health)
    current_writers = definition.writers(rows[0] for rows in nodes.values())
    undisturbed = not first_run and len(current_writers) <= definition.max_writers
    layout: list[Server] = []
    for address, rows in nodes.items():
        if address not in health:
            layout += _unchecked(definition, rows, elected=address in writers)
        elif address in writers:
            layout += _writer(definition, rows, keeps_rows=undisturbed and address in current_writers)
        else:
            layout += _non_writer(definition, rows, health[address].health)
    return _in_order(layout)


def _elect(
    definition: Definition, nodes: Mapping[Address, Sequence[Server]], health: Mapping[Address, Verdict]
) -> list[Address]:
    def is_candidate(row: Server) -> bool:
        if verdict := health.get(row.address):
            return verdict.health is Health.WRITABLE
        return row.online and row.hostgroup == definition.writer

    ranked = by_rank(rows[0] for rows in nodes.values())
    if candidates := [row.address for row in ranked if is_candidate(row)]:
        return candidates[: definition.max_writers]
    return [row.address for row in ranked if row.address in health and health[row.address].last_resort][:1]


def _writer(definition: Definition, rows: Sequence[Server], *, keeps_rows: bool) -> list[Server]:
    placed = [rows[0].at(definition.writer)]
    if definition.reader_mode == 1:
        # The monitor does not touch a writer that is already in place. Only there does a separate reader weight last.
        own = [row for row in rows if row.hostgroup == definition.reader and keeps_rows]
        placed += own or [rows[0].at(definition.reader)]
    return placed


def _non_writer(definition: Definition, rows: Sequence[Server], health: Health) -> list[Server]:
    first = rows[0]
    if health is Health.WRITABLE:
        placed = [first.at(definition.writer, SHUNNED), first.at(definition.backup)]
        return [*placed, first.at(definition.reader)] if definition.reader_mode else placed
    if health is Health.READ_ONLY:
        return [next((row for row in rows if row.hostgroup == definition.reader), first).at(definition.reader)]
    if health is Health.MAINTENANCE:
        kept = (row for row in rows if row.hostgroup in (definition.writer, definition.reader))
        return [*(row.at(row.hostgroup, SHUNNED) for row in kept), first.at(definition.offline)]
    return [first.at(definition.offline)]


def _unchecked(definition: Definition, rows: Sequence[Server], *, elected: bool) -> list[Server]:
    if elected or not (rows[0].online and rows[0].hostgroup == definition.writer):
        return list(rows)
    # A writer beyond max_writers is still moved out, when the other nodes are checked.
    return _non_writer(definition, rows, Health.WRITABLE)


def _in_order(rows: Iterable[Server]) -> tuple[Server, ...]:
    return tuple(sorted(rows, key=lambda row: row.key))
