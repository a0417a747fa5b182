"""The guards that refuse a switch which sessions are sure to block. Each names the choices, with their cost."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from proxydeck.actions.planning.plan import Options, Plan
from proxydeck.clients.insert_ids import Objection
from proxydeck.model.address import Address
from proxydeck.model.change import Guard
from proxydeck.model.client_counts import STALLED_WAIT, Pace, WaitsFor
from proxydeck.model.session_reasons import INSERTED_LATELY
from proxydeck.model.sessions import BY_DRIVER, DORMANT, Keeping, Session, Until, summary
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import age, plural, some
from proxydeck.topology.move import RowKey

NAMES = ("pinned-sessions", "multiplexing-off", "last-insert-id", "writer-stalled")
_PREPARE = "`proxydeck doctor` shows how to stop drivers from pinning. That helps once the pools have reconnected."
_LEAVE = "--leave-pinned switches now. They stay on the old writer, where their writes can conflict."
_KILL = "--kill-after 0 ends them, between transactions where it can. Each client may see one error."
_WAIT = "--override pinned-sessions waits up to --timeout for them to disconnect."
_END_STALLED = "--kill-after 0 ends them and switches now. Each gets an error, though a COMMIT may take effect."
_WAIT_STALLED = (
    "`proxydeck status` names the cause. If it is one session's lock, `proxydeck kill ID --node NODE` ends only that. "
    "--override writer-stalled waits up to --timeout."
)
_SHARE = (
    "--override multiplexing-off turns multiplexing on for the switch. Each session that runs a statement meanwhile "
    "is moved, and loses any state that ProxySQL does not see."
)
_RISK = (
    "--override last-insert-id goes ahead. For about 20 s, statements with LAST_INSERT_ID() inside them fail, and in "
    "autocommit the INSERT before them stays committed. A use inside a trigger or a routine can get a wrong id."
)
_LOCKS = (
    " --leave-pinned cannot keep sessions that may use GET_LOCK: a lock is per node, so another session would get the "
    "same lock on the new writer."
)


class SwitchRows(NamedTuple):
    """The server rows that a switch waits for. Each field lists them by proxy."""

    # The rows that must be idle before the final layout is loaded.
    awaited: Mapping[Address, Collection[RowKey]]
    # The awaited rows that are still there in the final layout.
    staying: Mapping[Address, Collection[RowKey]]
    # The reader rows that are removed, if ProxySQL retries a statement on another server when its row is gone.
    retried: Mapping[Address, Collection[RowKey]]
    # Whether the old writer becomes read-only, so that a session which stays there cannot write.
    demotes: bool = False
    locking_users: Collection[str] = ()

    def excuses(self, proxy: Address, session: Session, options: Options) -> bool:
        """Whether the switch goes ahead without waiting for the session."""
        # Such a session has no flag, no transaction and no insert id. Only then does ProxySQL retry.
        stateless = (session.kind, session.until) == (Keeping.UNKNOWN, Until.NEXT_STATEMENT)
        retried = stateless and session.row in self.retried.get(proxy, ())
        return session.moves_by_itself or retried or self.leaves(proxy, session, options)

    def leaves(self, proxy: Address, session: Session, options: Options) -> bool:
        """Whether the session stays on the old writer."""
        is_harmless = options.leave_pinned or not self.demotes
        return is_harmless and is_left(session, options) and self.can_leave(proxy, session)

    def awaits(self, proxy: Address, session: Session) -> bool:
        return session.row in self.awaited.get(proxy, ())

    def can_leave(self, proxy: Address, session: Session) -> bool:
        """Whether the session can be left on its row. ProxySQL cuts the connections of a row that is removed."""
        return session.row in self.staying.get(proxy, ()) and not self.takes_locks(session)

    def takes_locks(self, session: Session) -> bool:
        return session.takes_locks or session.user in self.locking_users


def is_left(session: Session, options: Options) -> bool:
    """Whether a switch leaves the session on the old writer, if its row stays.

    Nothing can free a dormant session whose insert id is kept by a warning. Ending it could fail its next transaction,
    so it is left unless --kill-after asks for that.
    """
    dormant = session.keeps_id_behind_warning and session.age >= DORMANT and options.kill_after is None
    return session.can_be_left and (options.leave_pinned or dormant)


def objections(
    snapshot: Snapshot,
    found: Mapping[Address, Sequence[Session]],
    rows: SwitchRows,
    options: Options,
    objection: Objection | None,
) -> Iterator[tuple[Guard, tuple[Session, ...]]]:
    """Yield each guard that objects, with the sessions that it is about.

    `objection` says why the auto-increment delay must stay on, if it must.
    """
    if options.kill_after is not None:
        return
    yield from ((guard, ()) for guard in _stalled(snapshot, rows))
    blocking = _blocking(found, rows, options)

    def blocking_if(test: Callable[[Session], bool]) -> tuple[tuple[Session, ...], bool]:
        own = [(session, can_leave) for session, can_leave in blocking if test(session)]
        return tuple(session for session, _ in own), all(can_leave for _, can_leave in own)

    pinned, can_leave = blocking_if(lambda session: session.until is Until.DISCONNECT)
    if pinned:
        yield _pinned(pinned, can_leave, rows), pinned
    unshared, can_leave = blocking_if(lambda session: session.until is Until.MULTIPLEXING)
    if unshared:
        message = f"These sessions always keep their connections: {summary(unshared)}."
        yield Guard("multiplexing-off", message, (_SHARE, *[_LEAVE] * can_leave, _KILL)), unshared
    if objection is None:
        return
    delayed, can_leave = blocking_if(lambda session: session.may_keep_insert_id)
    delayed += unshared if options.waives("multiplexing-off") else ()
    pools = [(user, free) for user, free in _inserting_pools(snapshot, rows) if not (options.leave_pinned and free)]
    if delayed or pools:
        users = {session.user for session in delayed} | {user for user, _ in pools}
        yield last_insert_id(objection, users, can_leave and all(free for _, free in pools)), delayed


def _stalled(snapshot: Snapshot, rows: SwitchRows) -> Iterator[Guard]:
    stuck = [
        group
        for proxy in snapshot.answering
        for group in proxy.waiting_clients
        if (group.hostgroup, group.node) in rows.awaited.get(proxy.address, ()) and group.seconds >= STALLED_WAIT
        if group.waits_for is WaitsFor.COMMIT or group.pace is Pace.STOPPED
    ]
    if stuck:
        clients, nodes = sum(group.long_waiting for group in stuck), some(dict.fromkeys(group.node for group in stuck))
        message = (
            f"Waiting cannot succeed: on {nodes}, {plural(clients, 'statement')} that should end at once "
            f"{'has' if clients == 1 else 'have'} hung for up to {age(max(group.seconds for group in stuck))}."
        )
        yield Guard("writer-stalled", message, (_END_STALLED, _WAIT_STALLED))


def _blocking(
    found: Mapping[Address, Sequence[Session]], rows: SwitchRows, options: Options
) -> list[tuple[Session, bool]]:
    """The sessions that a switch would wait for in vain, each with whether --leave-pinned could leave it."""
    return [
        (session, rows.can_leave(proxy, session))
        for proxy, sessions in found.items()
        for session in sessions
        if session.staying
        and rows.awaits(proxy, session)
        and not (rows.can_leave(proxy, session) if options.leave_pinned else rows.leaves(proxy, session, options))
    ]


def _inserting_pools(snapshot: Snapshot, rows: SwitchRows) -> Iterator[tuple[str, bool]]:
    """The users that stay connected and insert on an awaited row, and whether their sessions could be left there.

    They count whether or not one of their sessions keeps an id just now, so that a dry run predicts the real one.
    """
    for proxy in snapshot.answering:
        reasons = proxy.session_reasons
        for row in (row for row in proxy.servers() if row.serving and row.key in rows.awaited.get(proxy.address, ())):
            stays = row.key in rows.staying.get(proxy.address, ())
            for user in reasons.inserting_users(proxy.now - INSERTED_LATELY, row.hostgroup):
                if reasons.connected_users.get(user):
                    yield user, stays and user not in {*reasons.locking_users, *rows.locking_users}


def never_leaving(node: str, drain: Plan, options: Options) -> Iterator[Guard]:
    """Object if the drain would wait in vain for its node to be unused, which would stop a rolling restart."""
    if options.kill_after is not None or any(guard.name in NAMES for guard in drain.guards):
        return
    pinned = (s for s in drain.blockers if s.staying and s.until is Until.DISCONNECT)
    dormant = (s for s in drain.blockers if s.kind is Keeping.WARNING and s.age >= DORMANT)
    if sessions := [*pinned, *dormant]:
        yield Guard("pinned-sessions", f"These sessions would not leave {node}: {summary(sessions)}.", (_KILL, _WAIT))


def _pinned(sessions: Sequence[Session], can_leave: bool, rows: SwitchRows) -> Guard:
    by_driver = any(session.kind in BY_DRIVER for session in sessions)
    cut = "" if can_leave else " --leave-pinned cannot keep them, as this removes the row that they use."
    why_not = _LOCKS if any(map(rows.takes_locks, sessions)) else cut
    choices = (*[_PREPARE] * by_driver, *[_LEAVE] * can_leave, _KILL, _WAIT)
    return Guard("pinned-sessions", f"These sessions cannot be moved: {summary(sessions)}.{why_not}", choices)


def last_insert_id(objection: Objection, users: Collection[str], can_leave: bool) -> Guard:
    who = f"the sessions of {some(sorted(users), 3)}"
    message = f"To move {who}, the auto-increment delay must be off, and wrong ids could then be stored."
    choices = (objection.remedy, _RISK, *[_LEAVE] * can_leave, _KILL)
    return Guard("last-insert-id", f"{message} {objection.text}", choices)
