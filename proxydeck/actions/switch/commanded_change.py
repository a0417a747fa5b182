"""A change of primary that the site's own command makes, inside the pause. proxydeck only reads the servers."""

import asyncio
import contextlib
import tempfile
import time
from collections.abc import AsyncIterator, Collection, Mapping

from proxydeck.actions.halt import Halt, Overtaken
from proxydeck.actions.planning.effects import command_limit
from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.records.journal import without_secrets
from proxydeck.actions.run import Run
from proxydeck.actions.switch import command
from proxydeck.actions.switch.primary_change import Replicated
from proxydeck.actions.switch.server_links import on_each
from proxydeck.actions.switch.succession import Obstacle
from proxydeck.errors import DeckError
from proxydeck.model.address import Address
from proxydeck.model.edits import SiteCommand
from proxydeck.model.monitor import Verdict
from proxydeck.model.text import listing, some
from proxydeck.settings.shell import child_environment
from proxydeck.topology.replication.dialect import Position
from proxydeck.topology.replication.handover import Handover

_POLL = 0.01
_LINES_SHOWN = 40


class CommandedChange(Replicated):
    def __init__(self, run: Run, handover: Handover, site: SiteCommand) -> None:
        super().__init__(run, handover)
        self._site = site
        # It gives how the command has failed, or None.
        self._running: asyncio.Task[str | None] | None = None
        self._printed: list[str] = []
        # Why the pause was ended without the change, if the command had not failed by then.
        self._too_late: str | None = None

    async def ask(self) -> None:
        """With nothing left to apply, the command has nothing to wait for."""
        self.waiting_for = "A server did not answer in time, so the new primary was not seen to be ready."
        try:
            former = self._handover.former
            self.waiting_for = await self._why_behind(await self._links.position(former)) if former else None
        except DeckError as error:
            raise Obstacle(str(error)) from None

    async def commit(self, deadline: float, round_trip: float) -> None:
        """Return as soon as the new primary is the only writable server. The command may go on after that."""
        run = self._run
        await run.all(lambda _, proxy: proxy.ensure_fresh(looked=proxy.last_seen))
        run.commit()
        limit = command_limit(run.snapshot, run.options)
        give_up = (self.paused_at or time.monotonic()) + limit
        running = self._running = asyncio.create_task(self._run_command())
        while True:
            # A command that has succeeded may only have asked for the change, as a cloud's does.
            has_failed = running.done() and (running.exception() or running.result())
            with contextlib.suppress(asyncio.TimeoutError):
                if await asyncio.wait_for(self._is_done(), max(give_up - time.monotonic(), 0.2)):
                    return
            if has_failed or time.monotonic() > give_up:
                if not has_failed:
                    how = "had succeeded, but the servers did not show" if running.done() else "had not made"
                    self._too_late = f"The command {how} the change after {limit:g} s, so the pause was ended."
                raise Obstacle("The command has not made the change.", final=True)
            await run.renew()
            await asyncio.sleep(_POLL)

    async def _is_done(self) -> bool:
        """A server that does not answer may be writable."""
        try:
            found: Mapping[Address, Position] = await on_each(self._handover.parties, self._links.position)
        except DeckError:
            return False
        return [node for node, position in found.items() if not position.is_read_only] == [self._handover.primary]

    async def _run_command(self) -> str | None:
        """No signal ends it, because a promotion that stops half way leaves no primary."""
        handover, nodes, settings = self._handover, self._run.snapshot.nodes, self._run.network.settings
        if settings is None:
            return "is not run in a rehearsal"
        environment = child_environment(settings) | command.node_variables(
            handover.primary, nodes[handover.primary].name
        )
        old = handover.parties[0]
        environment |= command.node_variables(old, nodes[old].name, "OLD_PRIMARY")

        async def go_ahead(_: command.CommandProcess) -> None:
            return

        # A pipe would end the command if proxydeck were killed, and a terminal that has stalled would hold it up.
        with tempfile.TemporaryFile("w+", errors="replace") as output:
            site, never = self._site, asyncio.Event()
            failure = await command.run_command(site.text, environment, site.timeout, never, go_ahead, output.fileno())
            output.seek(0)
            self._printed = output.read().splitlines()[-_LINES_SHOWN:]
        return failure

    async def abandon(self) -> Mapping[Address, Verdict]:
        if self._running is None:
            return {}
        return self._handover.verdicts(await on_each(self._handover.nodes, self._links.state))

    async def finish(self, *, is_released: bool) -> None:
        try:
            if self._running:
                await self._judge(await self._await_end(self._running), is_released=is_released)
        finally:
            await super().finish(is_released=is_released)

    async def _await_end(self, running: "asyncio.Task[str | None]") -> str | None:
        run = self._run
        if not (await asyncio.wait([running], timeout=1))[0]:
            run.say("The pause is over. Waiting for the command to end.")
        while not (await asyncio.wait([running], timeout=1))[0]:
            await run.renew()
        for line in self._printed:
            run.say(f"  {without_secrets(line)}")
        return running.result()

    async def _judge(self, failure: str | None, *, is_released: bool) -> None:
        """Say what the servers show now that the command has ended."""
        run, handover = self._run, self._handover
        states = await on_each(handover.nodes, self._links.state)
        writable, silent = handover.writable(states), handover.silent(states)
        said = [*filter(None, [self._too_late, failure and f"The command {failure}."])]
        said += [f"{listing(silent)} does not answer."] * bool(silent)
        if len(writable) == 1 and writable != [handover.former]:
            said += [lost async for lost in self._lost_writes(writable[0], silent)]
            if not is_released:
                await self._until_routed(writable[0])
        if writable == [handover.primary]:
            if not is_released:
                raise Overtaken(
                    " ".join([*said, f"{handover.primary} is the primary now. Transactions MAY HAVE FAILED."])
                )
            if said:
                raise Halt(Status.DIVERGED, " ".join([*said, f"{handover.primary} is the primary all the same."]))
        elif writable == [handover.former] and not is_released:
            run.take_back_commit()
            raise Obstacle(" ".join([*said, f"{handover.former} is still the primary."]), final=True)
        else:
            found = f"Writable now: {listing(writable)}." if writable else "NO SERVER IS WRITABLE."
            advice = ["Look at the command's own log, and at `proxydeck status`."]
            advice += [
                f"If the others still replicate from {handover.former}, `proxydeck promote` of it opens it again."
            ] * (not writable)
            raise Halt(Status.DIVERGED, " ".join([*said, found, *advice]))

    async def _lost_writes(self, primary: Address, silent: Collection[Address]) -> AsyncIterator[str]:
        """A command need not have waited for the last write of a client that bypasses ProxySQL."""
        former = self._handover.former
        if former is None or former in silent:
            return
        try:
            written, taken = await self._links.position(former), await self._links.position(primary)
        except DeckError as error:
            yield f"{primary} was not seen to have every write of {former}. {error}"
            return
        if gtids := self._links.dialect(former).errant(written, taken):
            yield f"WRITES WERE LOST: {primary} lacks {some(gtids, 3)}, which the binary log of {former} has."

    async def _until_routed(self, primary: Address) -> None:
        """The pause is over, so it is ProxySQL's monitor that sends the clients to the new primary."""
        run, give_up = self._run, time.monotonic() + self._run.options.timeout
        while time.monotonic() < give_up and not run.stop.is_set():
            snapshot = await run.observer.read_proxies()
            own = (cluster for cluster in snapshot.clusters if primary in cluster.by_address)
            if any(all(view.writers == (primary,) for _, view in snapshot.views_of(cluster)) for cluster in own):
                return
            await run.renew()
            await asyncio.sleep(20 * _POLL)
