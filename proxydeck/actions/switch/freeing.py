"""Freeing sessions that would otherwise keep their connections, and undoing that afterwards."""

import time
from dataclasses import replace

from proxydeck.actions.halt import Halt
from proxydeck.actions.planning import session_plan, session_rows
from proxydeck.actions.planning.session_plan import FreeSessions, RestoreDelays, RestoreRest
from proxydeck.actions.planning.session_rows import Found
from proxydeck.actions.run import Run
from proxydeck.actions.switch import clients, temporary
from proxydeck.clients import null_ids
from proxydeck.clients.insert_ids import IdEvidence, Objection, auto_is_null
from proxydeck.connect.link import Link
from proxydeck.model.address import Address
from proxydeck.model.proxy import Proxy
from proxydeck.model.session_reasons import EXPIRY_LAG
from proxydeck.model.sessions import LASTING, SLOW_REQUEST, Session, Until, count
from proxydeck.model.text import plural, some
from proxydeck.observe import readings
from proxydeck.observe.stored_programs import programs_of
from proxydeck.observe.tables import TableStore

_POLL = 0.2
_PASSING = (Until.WORK_ENDS, Until.NOTHING)


async def free_sessions(step: FreeSessions, run: Run) -> None:
    """Free the sessions, while traffic runs as before. The fence calls this again for sessions that appear later."""
    if not session_rows.in_use(await clients.pools(run), step.rows):
        return
    if not step.details_once:
        await temporary.make(run, step.details)
    found = session_rows.only(await _watch(step, run), lambda _, session: session.lasting)
    objection = IdEvidence(run.snapshot).objection
    for guard, sessions in session_plan.objections(run.snapshot, found, step.switch, run.options, objection):
        if not run.options.waives(guard.name):
            raise Halt.refusal(guard, clients=sessions)
    if can_free(step, run, found):
        await _turn_delays_off(step, run, found)


def can_free(step: FreeSessions, run: Run, found: Found) -> bool:
    """Whether the delays are still on, and turning them off would free any of those sessions."""
    untouched = any(edit not in run.temporary.edits for edit in step.delays)
    return untouched and any(_is_delayed(run, session) for session in session_rows.flat(found))


async def _watch(step: FreeSessions, run: Run) -> Found:
    """Find the sessions and watch them for a moment, because one that is pinned for a short request is soon free."""
    found, began = await clients.find(run, step.rows), time.monotonic()
    first = {(proxy, session.id) for proxy, sessions in found.items() for session in sessions}

    def undecided(proxy: Address, session: Session) -> bool:
        in_time = time.monotonic() - began < LASTING + (SLOW_REQUEST if session.pinned else LASTING)
        return in_time and (proxy, session.id) in first and not session.staying and session.until not in _PASSING

    while session_rows.flat(session_rows.only(found, undecided)):
        await run.sleep(max(_POLL, run.listing_interval))
        found = await clients.find(run, step.rows)
    return found


async def _turn_delays_off(step: FreeSessions, run: Run, found: Found) -> None:
    is_guarded = not run.options.waives("last-insert-id")
    if is_guarded and (objection := await _fresh_objection(run)):
        raise _refusal(objection, step, run, found)
    await temporary.make(run, step.rules)
    # From here on, a rule keeps sessions from turning the variable on.
    if is_guarded and (users := await _users_with_auto_is_null(step, run)):
        raise _refusal(auto_is_null(f"A session of {some(users)}"), step, run, found)
    await temporary.make(run, step.delays)
    longest = max(proxy.session_reasons.insert_timeout for proxy in run.snapshot.answering) + EXPIRY_LAG
    longest = min(max(longest, EXPIRY_LAG + _POLL), run.options.timeout)
    waiting = plural(count(s for s in session_rows.flat(found) if _is_delayed(run, s)), "session")
    run.say(f"The delay is off. Waiting up to {longest:.0f} s for {waiting} to become free, with traffic running.")
    end = time.monotonic() + longest
    while time.monotonic() < end:
        await run.sleep(max(_POLL, run.listing_interval))
        if not session_rows.in_use(await clients.pools(run), step.rows):
            return
        sessions = session_rows.flat(await clients.find(run, step.rows))
        # Without the details we cannot see that an insert id has expired, so we wait for the whole time.
        told = all(session.in_transaction is not None for session in sessions) and _has_details(step, run)
        if told and not any(s.until in (Until.INSERT_ID_EXPIRES, Until.NEXT_STATEMENT) for s in sessions):
            return


def _has_details(step: FreeSessions, run: Run) -> bool:
    return not step.details_once if step.details else all(p.session_reasons.has_details for p in run.snapshot.answering)


def _is_delayed(run: Run, session: Session) -> bool:
    multiplexing = session.until is Until.MULTIPLEXING and run.options.waives("multiplexing-off")
    return session.may_keep_insert_id or multiplexing


async def _fresh_objection(run: Run) -> Objection | None:
    """Read the digests and the stored programs again, and halt if the planned rules no longer protect every id.

    The plan may be minutes old. A statement that first appears after this reading is stopped by those rules.
    """

    async def read(address: Address, link: Link) -> Proxy:
        store, planned = TableStore(link), run.planned(address)
        await store.read(readings.SEEN_STATEMENTS)
        tables = {name: table for name, table in planned.frame.tables.items() if name not in store.unavailable}
        return replace(
            planned, frame=replace(planned.frame, tables=tables | store.tables, unavailable=store.unavailable)
        )

    snapshot = run.snapshot.with_proxies((await run.all(read)).values())
    evidence = IdEvidence(replace(snapshot, programs=await programs_of(run.network, snapshot)))
    if not evidence.objection and evidence.rules != IdEvidence(run.snapshot).rules:
        raise Halt.stale_plan("the application has begun to read its insert ids in another way.")
    return evidence.objection


async def _users_with_auto_is_null(step: FreeSessions, run: Run) -> list[str]:
    await temporary.make(run, step.details)
    users = await clients.users_with_switch_on(run, null_ids.VARIABLE)
    if step.details_once:
        await temporary.put_back(run, step.details)
    return users


def _refusal(objection: Objection, step: FreeSessions, run: Run, found: Found) -> Halt:
    delayed = session_rows.only(found, lambda _, session: _is_delayed(run, session))
    can_leave = delayed == session_rows.only(delayed, step.switch.can_leave)
    sessions = session_rows.flat(delayed)
    guard = session_plan.last_insert_id(objection, {session.user for session in sessions}, can_leave)
    return Halt.refusal(guard, clients=sessions)


async def restore_delays(step: RestoreDelays, run: Run) -> None:
    await temporary.restore_delays(run)


async def restore_rest(step: RestoreRest, run: Run) -> None:
    await temporary.restore_all(run)
