"""Describes a LOAD of servers: the roles before and after, and the effect on the application."""

from collections.abc import Iterator, Sequence

from proxydeck.actions.planning.move import Move
from proxydeck.actions.planning.pause_limit import LONGEST_HOLD, pause_limit
from proxydeck.actions.planning.plan import Context, RoleChange
from proxydeck.actions.planning.steps.servers import Reload
from proxydeck.model.cluster import role_label, role_of
from proxydeck.model.config import Definition, Kind, Server, by_rank
from proxydeck.model.node import GROUP_PRIMARY
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import listing, some


def roles(move: Move) -> tuple[RoleChange, ...]:
    definition = move.definition
    before, after = definition.rows(move.now), definition.rows(move.final)
    return tuple(
        RoleChange(
            node,
            _label(definition, before.get(node)),
            "once checked" if node in move.unchecked else _label(definition, after.get(node)),
            before[node][0].weight if node in before else None,
            after[node][0].weight if node in after else None,
        )
        for node in (row.address for row in by_rank(rows[0] for rows in {**after, **before}.values()))
    )


def _label(definition: Definition, rows: Sequence[Server] | None) -> str:
    if not rows:
        return ""
    is_soft_drain = not definition.script and definition.kind is not Kind.GALERA
    drained = all(row.weight == 0 or (row.soft and is_soft_drain) for row in rows)
    return role_label(role_of(definition, rows), reads=bool(definition.readers(rows)), drained=drained)


def _rows_left_behind(snapshot: Snapshot, move: Move) -> Iterator[str]:
    programs = snapshot.programs or {}
    tables = sorted({name for node in move.writers if node in programs for name in programs[node].unreplicated})
    if tables and move.monitor.rebuilds_rows:
        yield (
            f"Galera copies only InnoDB tables unless it is told otherwise, so the new writer may LACK THE ROWS of "
            f"{some(tables)}. Convert them to InnoDB first."
        )


def effects(context: Context, reload: Reload, cluster: int | None) -> Iterator[str]:
    snapshot, options = context.snapshot, context.options
    switches = [move for move in reload.moves if move.switches]
    cut = dict.fromkeys(f"{row.address} in {row.hostgroup}" for staging in reload.stagings for row in staging.cut)
    limit = pause_limit(snapshot, options)
    unfenced = [move for move in reload.moves if move.changes_writer and not move.switches]
    for move in (*switches, *unfenced):
        own = move.definition.writer == cluster or len({each.definition.writer for each in reload.moves}) == 1
        which = "" if own else f" of {move.definition.name}"
        yield f"The writer{which} changes from {listing(move.writers)} to {listing(move.new_writers)}."
        yield from _rows_left_behind(snapshot, move)
    for script in filter(None, (move.definition.script for move in unfenced)):
        yield (
            f"Under {script.name} a switch is NOT FENCED: for a moment both nodes write, "
            "and transactions that change the same rows MAY FAIL."
        )
    for script in filter(None, (move.definition.script for move in switches)):
        yield (
            f"A switch by {script.name} is NOT FENCED, so proxydeck makes this one itself, behind a pause. If "
            "proxydeck is killed during the pause, only the script's next run or `proxydeck recover` ends it."
        )
    if reload.postponed:
        yield "No scheduler job starts just before the pause, or in it. Each then waits for its whole interval again."
    if switches:
        yield f"New transactions wait until the open ones end, {min(limit, LONGEST_HOLD):g} s at most. None is cut off."
        yield (
            "A pause that cannot succeed is given up and tried again: behind temporary query rules if requests use two "
            f"connections, and for up to {limit:g} s if short pauses keep failing."
        )
        involved = [node for move in switches for node in (*move.writers, *move.new_writers)]
        if not all(node in snapshot.nodes and snapshot.nodes[node].is_member for node in involved):
            lack = "a node does not answer" if snapshot.nodes else "there is no node login"
            yield f"The wait for the new writer to catch up is skipped, because {lack}."
    elif any(move.emptied for move in reload.moves if move.monitor.rebuilds_rows):
        reads = "wait for new connections" if any(move.renewed for move in reload.moves) else "move away"
        yield f"The writer stays. Reads {reads}, and open ones get {limit:g} s to end."
    elif not (reload.waits or cut or unfenced):
        yield "No connection is cut, and no transaction waits."
    if any(move.emptied for move in reload.moves if not (move.monitor.rebuilds_rows or move.switches)):
        yield f"The rows that go take no new work, and what is open on them gets {limit:g} s to end."
    if any(edit.variable == GROUP_PRIMARY for edit in reload.node_edits):
        yield (
            "The group changes its primary during the pause. It first waits for transactions that bypass ProxySQL; "
            "if one lasts for seconds, the pause ends before the change, and transactions may fail."
        )
    kinds = {move.definition.kind for move in reload.moves if move.paused and move.monitor.pause_status}
    intervals = ((proxy.timing(kind).interval, proxy.client_timeout) for proxy in snapshot.answering for kind in kinds)
    if slow := [(interval, patience) for interval, patience in intervals if interval >= patience]:
        yield (
            f"If proxydeck is killed during the pause, the pause lasts until ProxySQL's next check, up to "
            f"{slow[0][0]:g} s away, and clients FAIL after {slow[0][1]:g} s. "
            "`proxydeck recover` would end it."
        )
    if cut:
        yield f"ProxySQL CUTS the connections of the rows that are removed: {listing(cut)}."
    if reload.waits and options.kill_after is None:
        yield f"If a client still keeps its connection after {options.timeout:g} s, everything stays as it is now."
    elif reload.waits:
        yield (
            f"Sessions that still keep their connections after {options.kill_after:g} s are ended: first those that "
            "have been idle for a while, then those between transactions, and last those whose transactions will fail."
        )
    for move in (move for move in reload.moves if cluster in (None, move.definition.writer)):
        for node in (node for node in move.will_take_over if node not in move.unchecked):
            yield f"{node} will outrank the writer. It takes over when back, and transactions may fail then."
        if move.unchecked:
            yield (
                f"ProxySQL has not checked {listing(move.unchecked)} yet. "
                "An unchecked node is loaded where it gets no writes, and the monitor then places it."
            )
    if any(proxy.members for proxy in snapshot.answering) and snapshot.unlisted_members:
        yield "ProxySQL Cluster members that only sync will also write this to their disks."
