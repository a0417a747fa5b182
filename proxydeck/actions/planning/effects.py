"""What a LOAD of servers does to the application: the roles before and after, and how long transactions may wait."""

import math
from collections.abc import Iterator, Sequence

from proxydeck.actions.planning.plan import Context, Options, RoleChange
from proxydeck.actions.planning.steps import Reload
from proxydeck.model.config import by_rank
from proxydeck.model.node import GROUP_PRIMARY
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import listing, number
from proxydeck.topology.move import Move

# The claim is not renewed during a pause, so no pause may be longer than this many seconds.
_LONGEST = 5.0
# No client is held for longer than this many seconds, unless shorter pauses have shown that it cannot be helped.
LONGEST_HOLD = 1.5


def pause_limit(snapshot: Snapshot, options: Options) -> float:
    """The longest pause allowed, in seconds. It is at most half of the time that ProxySQL lets a client wait."""
    limits = (min(proxy.client_timeout / 2, _unsynced_for(proxy)) for proxy in snapshot.answering)
    return min(options.timeout, _LONGEST, *limits)


def command_limit(snapshot: Snapshot, options: Options) -> float:
    """The seconds for which clients wait for the site's own command. They would fail if that were much longer."""
    limits = (min(0.8 * proxy.client_timeout, _unsynced_for(proxy)) for proxy in snapshot.answering)
    return min(options.timeout, *limits)


def of_a_command(context: Context) -> str:
    return (
        "The command changes the servers, and proxydeck only reads them. Clients wait for it, too, for up to "
        f"{command_limit(context.snapshot, context.options):g} s. Then they go to the one server that is writable, "
        "and transactions MAY FAIL if the command is still at work."
    )


def _unsynced_for(proxy: Proxy) -> float:
    """How many seconds a pause can last before a member of a ProxySQL Cluster would copy it.

    A member pulls the servers once it has seen the same unknown checksum in a configured number of polls.
    """
    polls = number(proxy.variables().get("admin-cluster_mysql_servers_diffs_before_sync"), 3)
    return max(0.25, 0.75 * (polls - 1) * sync_interval(proxy)) if proxy.members and polls else math.inf


def sync_interval(proxy: Proxy) -> float:
    return proxy.seconds("admin-cluster_check_interval_ms", 1000) if proxy.members else 0.0


def roles(move: Move) -> tuple[RoleChange, ...]:
    definition = move.definition
    before, after = definition.rows(move.now), definition.rows(move.final)
    return tuple(
        RoleChange(
            node,
            move.label(before[node]) if node in before else "",
            "once checked" if node in move.unchecked else move.label(after[node]) if node in after else "",
            before[node][0].weight if node in before else None,
            after[node][0].weight if node in after else None,
        )
        for node in (row.address for row in by_rank(rows[0] for rows in {**after, **before}.values()))
    )


def notes(context: Context, reload: Reload, cluster: int | None) -> Iterator[str]:
    snapshot = context.snapshot
    yield from _changes_of_writer(snapshot, reload.moves, cluster)
    if reload.postponed:
        yield "No scheduler job starts just before the pause, or in it. Each then waits for its whole interval again."
    yield from _waiting(context, reload)
    if any(edit.variable == GROUP_PRIMARY for edit in reload.node_edits):
        yield (
            "The group changes its primary during the pause. It first waits for transactions that bypass ProxySQL; "
            "if one lasts for seconds, the pause ends before the change, and transactions may fail."
        )
    yield from _if_killed(snapshot, reload.moves)
    if reload.waits:
        yield _if_blocked(context.options)
    for move in (move for move in reload.moves if cluster in (None, move.definition.writer)):
        yield from _later_moves(move)
    if any(proxy.members for proxy in snapshot.answering) and snapshot.unlisted_members:
        yield "ProxySQL Cluster members that only sync will also write this to their disks."


def _changes_of_writer(snapshot: Snapshot, moves: Sequence[Move], cluster: int | None) -> Iterator[str]:
    for move in (move for move in moves if move.changes_writer):
        own = move.definition.writer == cluster or len({each.definition.writer for each in moves}) == 1
        which = "" if own else f" of {move.definition.name}"
        yield f"The writer{which} changes from {listing(move.writers)} to {listing(move.new_writers)}."
        yield from move.about_new_writer(snapshot)


def _waiting(context: Context, reload: Reload) -> Iterator[str]:
    limit = pause_limit(context.snapshot, context.options)
    if switches := [move for move in reload.moves if move.switches]:
        yield from _pause(context.snapshot, switches, limit, ends_sessions=context.options.kill_after is not None)
    yield from (move.about_emptied_rows(limit) for move in reload.moves if move.emptied and not move.switches)
    if cut := dict.fromkeys(f"{row.address} in {row.hostgroup}" for staging in reload.stagings for row in staging.cut):
        yield f"ProxySQL CUTS the connections of the rows that are removed: {listing(cut)}."
    elif not (reload.waits or any(move.changes_writer for move in reload.moves)):
        yield "No connection is cut, and no transaction waits."


def _pause(snapshot: Snapshot, switches: Sequence[Move], limit: float, *, ends_sessions: bool) -> Iterator[str]:
    spared = "" if ends_sessions else " None is cut off."
    yield f"New transactions wait until the open ones end, {min(limit, LONGEST_HOLD):g} s at most.{spared}"
    yield (
        "A pause that cannot succeed is given up and tried again: behind temporary query rules if requests use two "
        f"connections, and for up to {limit:g} s if short pauses keep failing."
    )
    involved = [node for move in switches for node in (*move.writers, *move.new_writers)]
    if not all(node in snapshot.nodes and snapshot.nodes[node].is_member for node in involved):
        lack = "a node does not answer" if snapshot.nodes else "there is no node login"
        yield f"The wait for the new writer to catch up is skipped, because {lack}."


def _if_killed(snapshot: Snapshot, moves: Sequence[Move]) -> Iterator[str]:
    kinds = set(filter(None, (move.check_ending_pause for move in moves if move.paused)))
    intervals = ((proxy.timing(kind).interval, proxy.client_timeout) for proxy in snapshot.answering for kind in kinds)
    if slow := [(interval, patience) for interval, patience in intervals if interval >= patience]:
        yield (
            f"If proxydeck is killed during the pause, the pause lasts until ProxySQL's next check, up to "
            f"{slow[0][0]:g} s away, and clients FAIL after {slow[0][1]:g} s. `proxydeck recover` would end it."
        )


def _if_blocked(options: Options) -> str:
    if options.kill_after is None:
        return f"If a client still keeps its connection after {options.timeout:g} s, everything stays as it is now."
    return (
        f"Sessions that still keep their connections after {options.kill_after:g} s are ended: first those that "
        "have been idle for a while, then those between transactions, and last those whose transactions will fail."
    )


def _later_moves(move: Move) -> Iterator[str]:
    for node in (node for node in move.will_take_over if node not in move.unchecked):
        yield f"{node} will outrank the writer. It takes over when back, and transactions may fail then."
    if move.unchecked:
        yield (
            f"ProxySQL has not checked {listing(move.unchecked)} yet. "
            "An unchecked node is loaded where it gets no writes, and the monitor then places it."
        )
