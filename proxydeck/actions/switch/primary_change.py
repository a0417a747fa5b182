"""Changing an asynchronous primary in a pause: close the old one, wait for its last transaction, open the new one.

Until the new primary is open, every fault leads back to the old one. From then on it may have writes of its own, so
every fault leads forward. Which of the two holds is read from the servers, and never remembered.
"""

import asyncio
import contextlib
import time
from collections.abc import Mapping

from proxydeck.actions.halt import Failure
from proxydeck.actions.planning.handover_recovery import TakeOver
from proxydeck.actions.run import Run
from proxydeck.actions.switch import repointing
from proxydeck.actions.switch.between_checks import await_gap
from proxydeck.actions.switch.server_links import ServerLinks, on_each
from proxydeck.actions.switch.succession import Obstacle, Succession
from proxydeck.errors import DeckError, LinkError, StatementError
from proxydeck.model.address import Address
from proxydeck.model.edits import NodeEdit
from proxydeck.model.monitor import Verdict
from proxydeck.model.text import plural
from proxydeck.topology.replication.dialect import Position
from proxydeck.topology.replication.handover import Handover
from proxydeck.topology.server import SEMI_SYNC_SOURCE

_POLL = 0.005
# The pause begins once the new primary gets the old one's transactions within this many seconds.
_CLOSE_BEHIND = 0.25
# Without a pause, the new primary has this many seconds to get the last transaction.
_UNPAUSED_WAIT = 3.0
_LOCK_WAIT_TIMEOUT, _NO_LOCK = 1205, 1231


class Replicated(Succession):
    """What a handover reads, whoever changes the servers."""

    def __init__(self, run: Run, handover: Handover) -> None:
        super().__init__(run, [handover.primary])
        self._handover = handover
        self._links = ServerLinks(run)

    async def prepare(self) -> None:
        try:
            await self._let_it_catch_up()
        except DeckError as error:
            raise Obstacle(str(error), final=True) from None
        await repointing.bear_with_lag(self._run, self._handover)
        await await_gap(self._run)

    async def _let_it_catch_up(self) -> None:
        run, former = self._run, self._handover.former
        deadline, announced = time.monotonic() + run.options.timeout, False
        while former:
            began, goal = time.monotonic(), await self._links.position(former)
            while why := await self._why_behind(goal):
                if time.monotonic() > deadline:
                    raise Obstacle(f"{why} It has not caught up within {run.options.timeout:g} s.", final=True)
                if not announced and time.monotonic() > began + _CLOSE_BEHIND:
                    run.say(f"Waiting for {self._handover.primary} to catch up, while traffic runs.")
                    announced = True
                await run.sleep(10 * _POLL if announced else _POLL)
            # A replica that stays a little behind under load may well catch up in the pause.
            if time.monotonic() - began < _CLOSE_BEHIND or time.monotonic() > deadline - run.options.timeout / 2:
                return

    async def _why_behind(self, goal: Position) -> str | None:
        primary = self._handover.primary
        behind = self._links.dialect(primary).behind(await self._links.position(primary), goal)
        return f"{primary} is still {plural(behind, 'transaction')} behind." if behind else None

    def begin(self) -> None:
        self.cannot_write = None

    async def finish(self, *, is_released: bool) -> None:
        """A link that has been closed connects again if there is another try."""
        await self._links.close()


class PrimaryChange(Replicated):
    def __init__(self, run: Run, handover: Handover) -> None:
        super().__init__(run, handover)
        self._is_closed = self._is_ready = False
        # Whether a statement has been sent in this try that closes the old primary, and one that opens the new one.
        self._may_be_closed = self._may_be_open = False
        # Why the servers are not as they were before a pause that was abandoned.
        self._trouble: str | None = None

    async def prepare(self) -> None:
        self._is_ready = self._may_be_closed = self._may_be_open = False
        takes_over = self._run.is_recovery or self._run.report.was_repaired
        try:
            await on_each(self._handover.nodes, lambda node: self._links.lock(node, takes_over=takes_over))
        except DeckError as error:
            raise Obstacle(str(error), final=True) from None
        await super().prepare()

    def begin(self) -> None:
        super().begin()
        self._is_closed = self._is_ready = False

    async def ask(self) -> None:
        former = self._handover.former
        self.waiting_for = "A server did not answer in time, so the new primary was not seen to be ready."
        try:
            if not self._is_closed:
                self._may_be_closed = True
                await self._links.set(self._handover.closing)
                self._is_closed = True
            last = await self._links.position(former) if former else None
            if last and not last.is_read_only:
                raise Obstacle(f"Something has made {former} writable again.", final=True)
            self.waiting_for = await self._why_behind(last) if last else None
        except StatementError as error:
            if error.code == _LOCK_WAIT_TIMEOUT:
                raise Obstacle(f"{former} did not become read-only: a commit or a table lock is in the way.") from None
            raise Obstacle(str(error), final=error.code != _NO_LOCK) from None
        except LinkError as error:
            raise Obstacle(str(error)) from None
        self._is_ready = self.waiting_for is None

    async def commit(self, deadline: float, round_trip: float) -> None:
        run, give_up = self._run, time.monotonic() + _UNPAUSED_WAIT
        while not self._is_ready:
            await self.ask()
            if self.waiting_for and time.monotonic() > give_up:
                raise Obstacle(self.waiting_for, final=True)
            await asyncio.sleep(0 if self._is_ready else _POLL)
        await run.all(lambda _, proxy: proxy.ensure_fresh(looked=proxy.last_seen))
        self._may_be_open = True
        run.commit()
        try:
            await self._links.set(self._handover.opening)
        except DeckError as error:
            # The statement may have arrived all the same.
            state = (await self._links.locked_states([self._handover.primary]))[self._handover.primary]
            if state.error or state.flag("read_only"):
                raise Obstacle(str(error), final=True) from None

    async def abandon(self) -> Mapping[Address, Verdict]:
        if not (self._may_be_closed or self._may_be_open):
            return {}
        handover, back = self._handover, self._handover.reversed()
        # As long as nobody else can have opened the new primary, there is no need to wait for its answer.
        is_unopened = not self._may_be_open and await self._links.has_claim()
        states = await self._links.locked_states(handover.parties[:-1] if is_unopened else handover.parties)
        if not is_unopened and handover.has_happened(states, may_be_released=False):
            self._trouble = f"{handover.primary} has become the primary."
            return handover.verdicts(states)
        self._trouble = None if is_unopened or not back else back.why_blocked(states, may_be_released=False)
        if handover.former and not self._trouble:
            with contextlib.suppress(DeckError):
                await self._links.set([NodeEdit(handover.former, "read_only", "ON", "OFF")])
            states |= await self._links.locked_states([handover.former])
            if handover.former not in handover.writable(states):
                self._trouble = f"{handover.former} could not be made writable again."
        if self._may_be_open and not self._trouble:
            # Whatever else was set on the new primary is put back by the repair.
            self._run.take_back_commit()
        return handover.verdicts(states)

    @property
    def holds_commits(self) -> bool:
        """A semi-synchronous primary answers no commit until a replica has connected."""
        former = self._run.snapshot.nodes.get(self._handover.parties[0])
        return former is not None and any(map(former.flag, SEMI_SYNC_SOURCE))

    async def after_release(self) -> None:
        """This is done at once, so that the replicas serve no old data. The next step deals with what fails here."""
        with contextlib.suppress(DeckError):
            await repointing.repoint_followers(self._run, self._links, self._handover)

    async def finish(self, *, is_released: bool) -> None:
        await super().finish(is_released=is_released)
        if trouble := self._trouble:
            self._trouble = None
            raise Failure(f"The switch was cut short. {trouble}")


async def take_over(step: TakeOver, run: Run) -> None:
    """If this fails, the pause must still be ended, and the steps after that find what is wrong."""
    handover, links = step.handover, ServerLinks(run)
    primary, former = handover.primary, handover.former
    try:
        states = await links.locked_states(handover.nodes)
        if silent := handover.silent(states):
            raise LinkError(states[silent[0]].error or "")
        now = handover.as_of(states)
        run.commit()
        await links.set(edit for edit in now.closing if edit.variable == "read_only")
        give_up = time.monotonic() + _UNPAUSED_WAIT
        waits = step.waits or former in handover.writable(states)
        while waits and former and states[primary].flag("read_only"):
            last = await links.position(former)
            if not links.dialect(primary).behind(await links.position(primary), last):
                break
            if time.monotonic() > give_up:
                raise StatementError(f"It lacks transactions of {former}.")
            await asyncio.sleep(_POLL)
        await links.set(now.opening)
    except DeckError as error:
        run.report.remark(f"{primary} could not be made the only writable server. {error}")
    finally:
        await links.close()
