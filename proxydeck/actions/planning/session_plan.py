"""The part of a plan that deals with sessions: which of them block it, the steps that free them, and when to refuse.

A guard refuses only a switch that sessions are sure to block. Each names the choices, with their cost.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from proxydeck.actions.planning import guards, stalled_writer
from proxydeck.actions.planning.plan import Context, Options, Plan, Step
from proxydeck.actions.planning.session_rows import Found, Rows, flat, in_use, only
from proxydeck.clients import null_ids
from proxydeck.clients.insert_ids import IdEvidence, Objection
from proxydeck.frozen import frozen
from proxydeck.model import session_reasons
from proxydeck.model.address import Address
from proxydeck.model.edits import Edit, Guard, Statement
from proxydeck.model.proxy import Proxy
from proxydeck.model.sessions import (
    BY_DRIVER,
    DETAILS_VARIABLE,
    DORMANT,
    LASTING,
    Keeping,
    Session,
    Until,
    summary,
    whose,
)
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import age, listing, number, some
from proxydeck.rules import temporary_settings
from proxydeck.rules.temporary_settings import protecting_rules

NAMES = ("pinned-sessions", "multiplexing-off", "last-insert-id", "writer-stalled")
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
    "autocommit the INSERT before them stays committed. A use inside a trigger or a routine can get a wrong id."
)
_LOCKS = (
    " --leave-pinned cannot keep sessions that may use GET_LOCK: a lock is per node, so another session would get the "
    "same lock on the new writer."
)
# ProxySQL builds the details of every session for each reading of the process list, and stops its threads one at a time
# to do so.
MOST_SESSIONS_FOR_DETAILS = 5000
# Setting the delay to 0 does not stop the counts that are already running. Without a short timeout, a slow session
# would keep its connection for five more statements.
_SHORT_TIMEOUT_MS = "100"


class SwitchRows(NamedTuple):
    """The server rows that a switch waits for. Each field lists them by proxy."""

    # The rows that must be idle before the final layout is loaded.
    awaited: Rows
    # The awaited rows that are still there in the final layout.
    staying: Rows
    # The reader rows that are removed, if ProxySQL retries a statement on another server when its row is gone.
    retried: Rows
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
    snapshot: Snapshot, found: Found, rows: SwitchRows, options: Options, objection: Objection | None
) -> Iterator[tuple[Guard, tuple[Session, ...]]]:
    """Yield each guard that objects, with the sessions that it is about.

    `objection` says why the auto-increment delay must stay on, if it must.
    """
    if stalled := stalled_writer.objection(snapshot, rows.awaited, ends_sessions=options.kill_after is not None):
        yield stalled, ()
    if options.kill_after is not None:
        return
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


def _blocking(found: Found, rows: SwitchRows, options: Options) -> list[tuple[Session, bool]]:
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
            for user in reasons.inserting_users(proxy.now - session_reasons.INSERTED_LATELY, row.hostgroup):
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


@frozen
class FreeSessions(Step):
    """Frees sessions that keep their connections. Each edit is made only if the sessions turn out to need it."""

    is_passing = True
    # `rows` has every row that the action waits for. `switch` has those that the switch itself waits for.
    rows: Rows
    switch: SwitchRows
    # These make ProxySQL show why each session keeps its connection.
    details: tuple[Edit, ...]
    # The `rules` protect insert ids. After them, the `delays` turn the delays off.
    rules: tuple[Edit, ...]
    delays: tuple[Edit, ...]
    # On a proxy with very many sessions the details are costly. They are then on only for the check of insert ids.
    details_once: bool = False

    @property
    def edits(self) -> tuple[Edit, ...]:
        return (*self.details, *self.rules, *self.delays)

    @property
    def title(self) -> str:
        looking = "See which sessions keep their connections"
        return f"{looking}, and turn the auto-increment delay off if they need it" if self.delays else looking

    @property
    def statements(self) -> Sequence[Statement]:
        groups = (self.details, self.rules, self.delays)
        return [each for group in groups for each in temporary_settings.statements(group)]


@frozen
class RestoreDelays(Step):
    title = "Put the auto-increment delay back, if it was turned off"
    restores = True
    edits: tuple[Edit, ...]

    @property
    def statements(self) -> Sequence[Statement]:
        return temporary_settings.statements(temporary_settings.delays_of(self.edits), undo=True)


@frozen
class RestoreRest(Step):
    """Removes the remaining temporary settings. The executor also does this if the action ends before this step."""

    title = "Remove the temporary settings"
    restores = True
    edits: tuple[Edit, ...]

    @property
    def statements(self) -> Sequence[Statement]:
        rest = [edit for edit in self.edits if edit not in temporary_settings.delays_of(self.edits)]
        modules = dict.fromkeys(edit.module for edit in rest)
        groups = ([edit for edit in rest if edit.module is module] for module in modules)
        return [each for group in groups for each in temporary_settings.statements(group, undo=True)]


@frozen
class AwaitIdle(Step):
    """Waits until no client uses some rows: those of a drained node, or of the old writer."""

    resumes = is_passing = True
    what: str
    rows: Rows
    # A node that is to be restarted must have no connection at all. An old writer may keep the connections that the
    # switch did not wait for.
    entirely: bool = True

    @property
    def title(self) -> str:
        return f"Wait until no client uses {self.what}"


class SessionPlan:
    """`rows` has every row that the action waits for. `switch` has those that the switch itself waits for."""

    def __init__(self, context: Context, rows: Rows, switch: SwitchRows) -> None:
        self.rows = rows
        self.switch = switch
        self._snapshot = context.snapshot
        self._proxies = context.snapshot.answering
        self._options = context.options
        self._evidence = IdEvidence(context.snapshot)

    @cached_property
    def _found(self) -> Found:
        return {p.address: [s for s in p.keepers if s.row in self.rows.get(p.address, ())] for p in self._proxies}

    @property
    def blockers(self) -> tuple[Session, ...]:
        """The sessions that the plan lists. Ordinary statements and transactions that are just running are left out."""

        def notable(session: Session) -> bool:
            long = max(session.age, session.transaction_age or 0) >= LASTING
            return session.outlasts_its_work or long or (session.lasting and session.idle)

        return tuple(filter(notable, flat(self._found)))

    def _has_unlisted(self, proxy: Proxy) -> bool:
        """Whether connections may be in use that the process list does not show."""
        if proxy.session_reasons.has_details or not proxy.session_reasons.connected:
            return False
        return in_use({proxy.address: proxy.pool}, self.rows, but=self._found) > 0

    def _takes_inserts(self, proxy: Proxy) -> bool:
        """Whether a session on those rows may keep an insert id when the action runs, even if none does now."""
        rows = (row for row in proxy.servers() if row.serving and row.key in self.rows.get(proxy.address, ()))
        return any(proxy.session_reasons.inserting_users(0, row.hostgroup) for row in rows)

    @property
    def _is_crowded(self) -> bool:
        return any(proxy.session_reasons.connected > MOST_SESSIONS_FOR_DETAILS for proxy in self._proxies)

    @cached_property
    def _details(self) -> list[Edit]:
        lacking = [proxy for proxy in self._proxies if not proxy.session_reasons.has_details]
        unclear = (proxy for proxy in lacking if self._has_unlisted(proxy) or self._found[proxy.address])
        if not (self._delays or (any(unclear) and not self._is_crowded)):
            return []
        return [edit for proxy in lacking for edit in temporary_settings.variable(proxy, DETAILS_VARIABLE, "1")]

    @cached_property
    def _delays(self) -> list[Edit]:
        sessions = flat(self._found)
        shares = self._options.waives("multiplexing-off") and any(s.until is Until.MULTIPLEXING for s in sessions)
        hidden = any(self._has_unlisted(proxy) and proxy.session_reasons.may_keep_insert_ids for proxy in self._proxies)
        expected = any(map(self._takes_inserts, self._proxies))
        if not (shares or hidden or expected or any(session.may_keep_insert_id for session in sessions)):
            return []
        if self._evidence.objection and not self._options.waives("last-insert-id"):
            return []
        return [edit for proxy in self._proxies for edit in _without_delays(proxy, shares)]

    @cached_property
    def step(self) -> FreeSessions | None:
        """The step that frees the sessions, or None if no session is on those rows."""
        if not (self._details or self._delays or flat(self._found)):
            return None
        evidence = self._evidence
        rules = protecting_rules(evidence.snapshot.answering, evidence.rules, self._delays) if self._delays else []
        details, delays = tuple(self._details), tuple(self._delays)
        return FreeSessions(self.rows, self.switch, details, tuple(rules), delays, details_once=self._is_crowded)

    def guards(self) -> Iterator[Guard]:
        found = objections(self._snapshot, self._found, self.switch, self._options, self._evidence.objection)
        yield from (guard for guard, _ in found)
        for proxy in self._proxies if self._details or self._delays else ():
            yield from guards.unloaded_passwords(proxy)

    def notes(self) -> Iterator[str]:
        if self._delays:
            yield from self._delay_notes()
        if self._details:
            when = "for one reading, which holds clients up briefly" if self._is_crowded else "while the action runs"
            yield f"{DETAILS_VARIABLE} shows each session's state. It is on {when}."
        lasting = only(self._found, lambda _, session: session.staying and session.outlasts_its_work)
        freed = (Until.INSERT_ID_EXPIRES,) if self._delays else ()
        stuck = only(lasting, lambda _, session: session.until not in freed)
        if not self._options.leave_pinned and self._options.kill_after is None:
            yield from self._warning_notes()
            if any(map(self._has_unlisted, self._proxies)):
                yield "Some connections in use belong to no listed session. The action is refused if one is pinned."
        if self._options.leave_pinned:
            left = flat(only(stuck, self.switch.can_leave))
            who = whose(left) if left else "Any pinned sessions"
            yield f"{who} STAY on the old writer. Until they disconnect two nodes take writes, and these can conflict."
        waited = flat(only(stuck, lambda proxy, session: not self.switch.awaits(proxy, session)))
        if waited and self._options.kill_after is None:
            yield f"The action waits up to {self._options.timeout:g} s for {whose(waited)} to leave the node."

    def _warning_notes(self) -> Iterator[str]:
        warned = only(self._found, lambda _, s: s.kind is Keeping.WARNING and s.may_keep_insert_id)
        if not (sessions := flat(warned)):
            return
        fate = (
            f"One that is idle for {DORMANT:g} s STAYS on the old writer, where its next statements run."
            if only(warned, self.switch.can_leave) == warned and not self.switch.demotes
            else "The action waits for those."
        )
        yield (
            f"A warning keeps {whose(sessions)}. If it followed an INSERT, only the session's next statements free "
            f"its connection. {fate} --kill-after ends it instead."
        )

    def _delay_notes(self) -> Iterator[str]:
        timeout = temporary_settings.rule_wait(self._proxies, self._delays)
        longest = timeout + session_reasons.EXPIRY_LAG
        settings = listing(dict.fromkeys(map(temporary_settings.describe, self._delays)))
        yield (
            f"If sessions keep their connections between transactions, this sets {settings} at runtime, and waits up "
            f"to {longest:.0f} s for them with traffic running. The values go back after the switch."
        )
        spans = [p.now - min(s.first_seen for s in p.seen_statements) for p in self._proxies if p.seen_statements]
        seen = ""
        if spans and not self._evidence.objection:
            seen = f" The digests, which go back {age(min(spans))}, and the nodes' stored programs show none."
        yield (
            f"Until then and for {timeout:g} s more, query rules make any statement fail that could get a wrong "
            f"LAST_INSERT_ID().{seen}"
        )
        if users := null_ids.setting_users(self._proxies):
            yield (
                f"{some(users)} sets {null_ids.VARIABLE}, and the digests do not show to what. The action looks at the "
                "sessions first, and is REFUSED if one has it on."
            )


def _without_delays(proxy: Proxy, shares: bool) -> list[Edit]:
    values = {session_reasons.INSERT_DELAY: "0", session_reasons.INSERT_TIMEOUT: _SHORT_TIMEOUT_MS}
    if shares:
        values[session_reasons.MULTIPLEXING] = "true"
    if shares and number(proxy.variables().get(session_reasons.CONNECTION_DELAY)) > 1:
        # At 0 ProxySQL would stop looking at the connections that are already kept.
        values[session_reasons.CONNECTION_DELAY] = "1"
    return [edit for name, value in values.items() for edit in temporary_settings.variable(proxy, name, value)]
