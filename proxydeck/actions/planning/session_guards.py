"""The guards that refuse a switch which sessions are sure to block. Each names the choices, with their cost."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from proxydeck.actions.planning.move import RowKey
from proxydeck.actions.planning.plan import Guard, Options
from proxydeck.model import insert_ids
from proxydeck.model.address import Address
from proxydeck.model.sessions import BY_DRIVER, Keeping, Session, Until, summary, whose
from proxydeck.model.snapshot import Snapshot

NAMES = ("pinned-sessions", "multiplexing-off", "last-insert-id")
_PREPARE = "`proxydeck doctor` shows how to stop drivers from pinning. That helps once the pools have reconnected."
_LEAVE = "--leave-pinned switches now. They stay on the old writer, where their writes can conflict."
_KILL = "--kill-after 0 ends them, between transactions where it can. Each client may see one error."
_WAIT = "--override pinned-sessions waits up to --timeout for them to disconnect."
_SHARE = (
    "--override multiplexing-off turns multiplexing on for the switch. Each session that runs a statement meanwhile "
    "is moved, and loses any state that ProxySQL does not see."
)
_RISK = (
    "--override last-insert-id goes ahead. For about 20 s, statements with LAST_INSERT_ID() inside them fail, and in "
    "autocommit the INSERT before them stays committed. A use inside a trigger or a procedure can get a wrong id."
)
_FORGET = "If that statement is no longer in use, reset the query digests, let traffic fill them again, and repeat."


class SwitchRows(NamedTuple):
    """The server rows that a switch waits for. Each field lists them by proxy."""

    # The rows that must be idle before the final layout is loaded.
    awaited: Mapping[Address, Collection[RowKey]]
    # The awaited rows that are still there in the final layout.
    staying: Mapping[Address, Collection[RowKey]]
    # The reader rows that are removed, if ProxySQL retries a statement on another server when its row is gone.
    retried: Mapping[Address, Collection[RowKey]]

    def excuses(self, proxy: Address, session: Session, options: Options) -> bool:
        """Whether the switch goes ahead without waiting for the session."""
        # Such a session has no flag, no transaction and no insert id. Only then does ProxySQL retry.
        stateless = (session.kind, session.until) == (Keeping.UNKNOWN, Until.NEXT_STATEMENT)
        left = options.leave_pinned and session.outlasts_its_work and self.can_leave(proxy, session)
        return session.moves_by_itself or left or (stateless and session.row in self.retried.get(proxy, ()))

    def awaits(self, proxy: Address, session: Session) -> bool:
        return session.row in self.awaited.get(proxy, ())

    def can_leave(self, proxy: Address, session: Session) -> bool:
        """Whether the session can be left on its row. ProxySQL cuts the connections of a row that is removed."""
        return session.row in self.staying.get(proxy, ())


def objections(
    snapshot: Snapshot,
    lasting: Mapping[Address, Sequence[Session]],
    rows: SwitchRows,
    options: Options,
    delay_off: bool,
) -> Iterator[tuple[Guard, tuple[Session, ...]]]:
    """Yield each guard that objects, with the sessions that it is about.

    `delay_off` says whether the plan may turn the auto-increment delay off.
    """
    if options.kill_after is not None:
        return
    blocking = [
        (session, rows.can_leave(proxy, session))
        for proxy, sessions in lasting.items()
        for session in sessions
        if rows.awaits(proxy, session) and not (options.leave_pinned and rows.can_leave(proxy, session))
    ]

    def blocking_until(*ends: Until) -> tuple[tuple[Session, ...], bool]:
        own = [(session, can_leave) for session, can_leave in blocking if session.until in ends]
        return tuple(session for session, _ in own), all(can_leave for _, can_leave in own)

    pinned, can_leave = blocking_until(Until.DISCONNECT)
    if pinned:
        yield _pinned(pinned, can_leave), pinned
    unshared, can_leave = blocking_until(Until.MULTIPLEXING)
    if unshared:
        yield _multiplexing_off(unshared, can_leave), unshared
    delayed, can_leave = blocking_until(Until.INSERT_ID_EXPIRES, Until.UNSURE)
    delayed += unshared if options.waives("multiplexing-off") else ()
    objection = insert_id_objection(snapshot)
    if delayed and objection and (options.waives("last-insert-id") or not delay_off):
        yield last_insert_id(objection, delayed, can_leave), delayed


def insert_id_objection(snapshot: Snapshot) -> str | None:
    """Why the auto-increment delay must stay on, or None if it may be turned off.

    It is turned off on all proxies or on none, so that a ProxySQL Cluster has nothing to sync.
    """
    return next(filter(None, map(insert_ids.objection, snapshot.answering)), None)


def _pinned(sessions: Sequence[Session], can_leave: bool) -> Guard:
    by_driver = any(session.kind in BY_DRIVER for session in sessions)
    cut = "" if can_leave else " --leave-pinned cannot keep them, as this removes the row that they use."
    choices = (*[_PREPARE] * by_driver, *[_LEAVE] * can_leave, _KILL, _WAIT)
    return Guard("pinned-sessions", f"These sessions cannot be moved: {summary(sessions)}.{cut}", choices)


def _multiplexing_off(sessions: Sequence[Session], can_leave: bool) -> Guard:
    message = f"These sessions always keep their connections: {summary(sessions)}."
    return Guard("multiplexing-off", message, (_SHARE, *[_LEAVE] * can_leave, _KILL))


def last_insert_id(objection: str, sessions: Sequence[Session], can_leave: bool = True) -> Guard:
    message = f"To move {whose(sessions)}, the auto-increment delay must be off, and wrong ids could then be stored."
    return Guard("last-insert-id", f"{message} {objection}", (_RISK, *[_LEAVE] * can_leave, _KILL, _FORGET))
