"""The steps that free sessions which would not let go of their connections by themselves, and undo that afterwards."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from proxydeck.actions import clients, pin_guards, temporary
from proxydeck.actions.clients import Found, Rows
from proxydeck.actions.edits import Edit, Statement
from proxydeck.actions.outcome import Halt
from proxydeck.actions.plan import Step
from proxydeck.actions.run import Run
from proxydeck.connect.link import Link
from proxydeck.model import insert_ids
from proxydeck.model.address import Address
from proxydeck.model.holds import EXPIRY_LAG
from proxydeck.model.sessions import LASTING, Session, Until, count
from proxydeck.model.text import plural
from proxydeck.observe import readings
from proxydeck.observe.tables import TableStore

_POLL = 0.2


@dataclass(frozen=True)
class FreeSessions(Step):
    """Each of its edits is made only if the sessions turn out to need it."""

    # All rows that the action waits for, and the part of them that the switch itself does.
    rows: Rows
    switch: pin_guards.SwitchRows
    # Has ProxySQL tell why each session holds on.
    details: tuple[Edit, ...]
    # Protect insert ids, and then turn the delays off.
    rules: tuple[Edit, ...]
    delays: tuple[Edit, ...]

    @property
    def edits(self) -> tuple[Edit, ...]:
        return (*self.details, *self.rules, *self.delays)

    @property
    def title(self) -> str:
        looking = "See which sessions hold on"
        return f"{looking}, and turn the auto-increment delay off if they need it" if self.delays else looking

    @property
    def statements(self) -> Sequence[Statement]:
        return [each for edits in (self.details, self.rules, self.delays) for each in temporary.statements(edits)]

    async def run(self, run: Run) -> None:
        """Traffic runs as before throughout. The fence calls this again when sessions turn up later."""
        if not clients.in_use(await clients.pools(run), self.rows):
            return
        await temporary.make(run, self.details)
        found = clients.only(await self._watch(run), lambda _, session: session.lasting)
        for guard, sessions in pin_guards.objections(run.snapshot, found, self.switch, run.options, bool(self.delays)):
            if not run.options.waives(guard.name):
                raise Halt.refusal(guard, sessions)
        if self.can_free(run, found):
            await self._turn_delays_off(run, found)

    def can_free(self, run: Run, found: Found) -> bool:
        """Whether turning the delays off is still to come, and would free any of those sessions."""
        untouched = any(edit not in run.temporary for edit in self.delays)
        return untouched and any(_is_delayed(run, session) for session in clients.flat(found))

    async def _watch(self, run: Run) -> Found:
        """A pin that belongs to one short request is gone within a moment."""
        found, end = await clients.find(run, self.rows), time.monotonic() + 2 * LASTING
        first = {(proxy, session.id) for proxy, sessions in found.items() for session in sessions}

        def undecided(proxy: Address, session: Session) -> bool:
            return (proxy, session.id) in first and not session.lasting and session.until not in _PASSING

        while clients.flat(clients.only(found, undecided)) and time.monotonic() < end:
            await run.pause(max(_POLL, run.listing_pause))
            found = await clients.find(run, self.rows)
        return found

    async def _turn_delays_off(self, run: Run, found: Found) -> None:
        if not run.options.waives("last-insert-id"):
            for objection in filter(None, (await run.all(lambda *where: _fresh_objection(run, *where))).values()):
                raise Halt.refusal(pin_guards.last_insert_id(objection, clients.flat(found)), clients.flat(found))
        await temporary.make(run, self.rules)
        await temporary.make(run, self.delays)
        longest = max(proxy.holds.insert_timeout for proxy in run.snapshot.answering) + EXPIRY_LAG
        longest = min(max(longest, EXPIRY_LAG + _POLL), run.options.timeout)
        waiting = plural(count(s for s in clients.flat(found) if _is_delayed(run, s)), "session")
        run.say(f"The delay is off. Waiting up to {longest:.0f} s for {waiting} to let go, with traffic running.")
        end = time.monotonic() + longest
        while time.monotonic() < end:
            await run.pause(max(_POLL, run.listing_pause))
            if not clients.in_use(await clients.pools(run), self.rows):
                return
            sessions = clients.flat(await clients.find(run, self.rows))
            # Without details, an insert id cannot be seen to have run out, so the whole time is waited.
            told = all(session.in_transaction is not None for session in sessions) and self._has_details(run)
            if told and not any(s.until in (Until.INSERT_ID_EXPIRES, Until.NEXT_STATEMENT) for s in sessions):
                return

    def _has_details(self, run: Run) -> bool:
        return bool(self.details) or all(proxy.holds.has_details for proxy in run.snapshot.answering)


_PASSING = (Until.WORK_ENDS, Until.NOTHING)


def _is_delayed(run: Run, session: Session) -> bool:
    multiplexing = session.until is Until.MULTIPLEXING and run.options.waives("multiplexing-off")
    return session.may_keep_insert_id or multiplexing


async def _fresh_objection(run: Run, address: Address, link: Link) -> str | None:
    """The plan may be minutes old. A statement that first appears after this look meets the rules."""
    store = TableStore(link)
    await store.read(readings.SEEN_STATEMENTS)
    planned = run.planned(address)
    return next(iter(store.unavailable.values()), None) or insert_ids.objection(planned.with_tables(store.tables))


@dataclass(frozen=True)
class RestoreDelays(Step):
    restores = True
    edits: tuple[Edit, ...]

    @property
    def title(self) -> str:
        return "Put the auto-increment delay back, if it was turned off"

    @property
    def statements(self) -> Sequence[Statement]:
        return temporary.statements(temporary.delays_of(self.edits), undo=True)

    async def run(self, run: Run) -> None:
        await temporary.restore_delays(run)


@dataclass(frozen=True)
class RestoreRest(Step):
    """The executor does the same for an action that ends before this step."""

    restores = True
    edits: tuple[Edit, ...]

    @property
    def title(self) -> str:
        return "Remove the temporary settings"

    @property
    def statements(self) -> Sequence[Statement]:
        rest = [edit for edit in self.edits if edit not in temporary.delays_of(self.edits)]
        return [each for edit_kind in _by_module(rest) for each in temporary.statements(edit_kind, undo=True)]

    async def run(self, run: Run) -> None:
        await temporary.restore_all(run)


def _by_module(edits: Sequence[Edit]) -> list[list[Edit]]:
    return [[edit for edit in edits if edit.module is module] for module in dict.fromkeys(e.module for e in edits)]
