"""Describes a LOAD of servers: the roles before and after, and the effect on the application."""

from collections.abc import Iterator, Sequence

from proxydeck.actions.planning.pause_limit import pause_limit
from proxydeck.actions.planning.plan import Context, RoleChange
from proxydeck.actions.planning.staging import Move
from proxydeck.actions.planning.steps.servers import Reload
from proxydeck.model.cluster import role_label, role_of
from proxydeck.model.config import Definition, Server, by_rank
from proxydeck.model.text import listing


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
    drained = all(row.weight == 0 for row in rows)
    return role_label(role_of(definition, rows), reads=bool(definition.readers(rows)), drained=drained)


def effects(context: Context, reload: Reload, cluster: int | None) -> Iterator[str]:
    snapshot, options = context.snapshot, context.options
    switches = [move for move in reload.moves if move.switches]
    cut = dict.fromkeys(f"{row.address} in {row.hostgroup}" for staging in reload.stagings for row in staging.cut)
    limit = pause_limit(snapshot, options)
    for move in switches:
        own = move.definition.writer == cluster or len({each.definition.writer for each in reload.moves}) == 1
        which = "" if own else f" of {move.definition.name}"
        yield f"The writer{which} changes from {listing(move.writers)} to {listing(move.new_writers)}."
    if switches:
        yield f"New transactions wait until the open ones end, {limit:g} s at most. None is cut off."
        involved = [node for move in switches for node in (*move.writers, *move.new_writers)]
        if not all(node in snapshot.nodes and snapshot.nodes[node].is_member for node in involved):
            lack = "a node does not answer" if snapshot.nodes else "there is no node login"
            yield f"The wait for the new writer to catch up is skipped, because {lack}."
    elif reload.waits:
        yield f"The writer stays. Reads move away, and open ones get {limit:g} s to end."
    elif not cut:
        yield "No connection is cut, and no transaction waits."
    slow = [proxy for proxy in snapshot.answering if proxy.check_interval >= proxy.client_timeout]
    if slow and reload.pauses:
        yield (
            f"If proxydeck is killed during the pause, the pause lasts until ProxySQL's next check, up to "
            f"{slow[0].check_interval:g} s away, and clients FAIL after {slow[0].client_timeout:g} s. "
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
                "An unchecked node is loaded as offline, and the monitor brings it online."
            )
    if any(proxy.members for proxy in snapshot.answering) and snapshot.unlisted_members:
        yield "ProxySQL Cluster members that only sync will also write this to their disks."
