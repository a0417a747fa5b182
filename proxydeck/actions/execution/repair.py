"""The repair: an action whose steps were cut short recovers itself, on every proxy that it can reach."""

import asyncio
import time
from collections.abc import Collection
from dataclasses import replace

from proxydeck.actions.execution.steps import carry_out
from proxydeck.actions.halt import Bug, CutOff, Halt, Stuck
from proxydeck.actions.planning.journal_entry import Entry
from proxydeck.actions.planning.plan import Context, Plan
from proxydeck.actions.planning.recovered_rows import RecoveredRows
from proxydeck.actions.planning.recovery import RecoveryPlanner, lost_secrets, took_effect
from proxydeck.actions.planning.steps import Reload
from proxydeck.actions.records import proxy_journal
from proxydeck.actions.records.claim import ClaimedProxy, ClaimLost, Restarted
from proxydeck.actions.run import Run
from proxydeck.errors import DeckError
from proxydeck.model.address import Address
from proxydeck.model.text import listing
from proxydeck.observe.traffic import read_traffic

_POLL = 0.25
# How many repair plans may fail before the rest is left to the operator.
_ATTEMPTS = 4
# If one of these guards refuses to complete the action, the repair goes back to get a writer that works.
_CANNOT_WRITE = frozenset({"target-unhealthy", "target-read-only", "target-behind", "target-full", "last-writer"})


class Repair:
    def __init__(
        self, run: Run, entry: Entry, *, complete: bool, is_recovery: bool, failed: Collection[Address] = ()
    ) -> None:
        self._run = run
        self._entry = entry
        self._failed = failed
        self.complete = complete
        # Whether it may still find that the action cannot be taken back.
        self._may_turn = not (complete or failed or is_recovery)
        # Why the proxies that answer are not yet as they should be. None once a fresh reading has shown that they are.
        self.problem: str | None = "They have not been read."
        # The rows that cannot be as the action wants them, because somebody has changed them again.
        self.conflicts: list[str] = []
        self._has_reloaded = False
        self._attempts = 0
        # A handover goes the way that its servers have gone, unless another way was asked for.
        self._follows_servers = not (failed or is_recovery)

    async def carry_out(self) -> None:
        """Repair the proxies, and wait up to --timeout for those that have dropped out.

        An interruption ends only that wait.
        """
        run, announced = self._run, False
        deadline = time.monotonic() + run.options.timeout
        with run.repairing(urgent=bool(self._failed)) as stop:
            while True:
                if await rejoin(run, self._entry):
                    self.problem = "A proxy has only just answered again."
                if self.problem and run.proxies and self._attempts < _ATTEMPTS:
                    began = await self._attempt()
                    self._attempts += began
                    if began and not run.disturbed:
                        continue
                awaited = run.may_return
                hopeful = awaited or (self.problem and run.proxies and self._attempts < _ATTEMPTS)
                if not hopeful or stop.is_set() or time.monotonic() >= deadline:
                    return
                if awaited and not announced:
                    run.say(f"{run.losses} Waiting up to {run.options.timeout:g} s for {listing(awaited)} to answer.")
                    announced = True
                await asyncio.sleep(_POLL)

    async def _attempt(self) -> bool:
        """Plan from a fresh reading, and carry out what is left to do. Returns True if there was anything to do."""
        run = self._run
        try:
            plan = await self._plan()
        except (CutOff, DeckError) as error:
            self.problem = str(error)
            return False
        if obstacles := plan.obstacles(run.options):
            self.problem = obstacles[0].message
            if self.complete and any(guard.name in _CANNOT_WRITE for guard in obstacles):
                run.report.remark(self.problem)
                self.complete = False
            return False
        if all(step.optional for step in plan.steps):
            self.problem = None
            return False
        self.problem = "The result has not been read back."
        try:
            for step in plan.steps:
                run.say(f"[{'completing' if self.complete else 'going back'}] {step.title}")
                await carry_out(step, run)
                self._has_reloaded |= isinstance(step, Reload) and self._may_pull_staged_rows
        except Stuck as stuck:
            self.problem = str(stuck)
            # A proxy that returns may still be paused.
            self._attempts = self._attempts if run.may_return else _ATTEMPTS
            return False
        except Halt as halt:
            self.problem = str(halt)
        except Exception as error:
            self.problem = str(Bug(error))
        return True

    @property
    def _may_pull_staged_rows(self) -> bool:
        """A restarted member of a ProxySQL Cluster copies and saves the others' last LOAD, unless it loads the same."""
        run = self._run
        members = (proxy.address for proxy in run.snapshot.answering if proxy.members)
        return any(proxy.staged for proxy in run.claimed.values()) and any(
            run.claimed[member].has_restarted for member in members if member in run.proxies
        )

    async def _plan(self) -> Plan:
        run = self._run
        await record(run, self._entry, from_start=False)
        parts = await run.all(lambda _, proxy: proxy_journal.read(proxy))
        entry = proxy_journal.with_parts(self._entry, parts)
        await run.read()
        run.snapshot = snapshot = (await run.observer.read_nodes(entry.nodes)).of_proxies(run.proxies)
        if self._may_turn and lost_secrets(entry, snapshot):
            self.complete, self._may_turn = True, False
            run.commit()
        if self._follows_servers and entry.handover(snapshot):
            # The proxies that have dropped out may have been released.
            self.complete = took_effect(entry, snapshot)
            if self.complete:
                run.commit()
        shares = (RecoveredRows(entry, proxy, self.complete) for proxy in snapshot.answering)
        self.conflicts = sorted({edit.difference().subject for share in shares for edit in share.conflicts})
        reloads = self._may_pull_staged_rows and not self._has_reloaded
        recovery = RecoveryPlanner(entry, self.complete, keep=True, failed=self._failed, reloads=reloads)
        # The members that have dropped out are not in this reading, and nothing can be done for them.
        options = replace(run.options, save=False, overrides=run.options.overrides | {"unlisted-members"})
        plan = recovery.plan(Context(snapshot, options))
        if any(isinstance(step, Reload) and step.waits for step in plan.steps) and not run.urgent:
            run.snapshot = snapshot.with_traffic_of(await read_traffic(run.observer, only=run.proxies))
            plan = recovery.plan(Context(run.snapshot, options))
        return replace(plan, guards=tuple(guard for guard in plan.guards if not options.waives(guard.name)))


async def rejoin(run: Run, entry: Entry) -> bool:
    """Try the proxies that have dropped out again. True if one of them is back in the action."""
    await run.renew()
    awaited = run.may_return
    await asyncio.gather(*(_reconnect(run, run.claimed[address], entry) for address in awaited))
    run.disturbed = False
    return any(address in run.proxies for address in awaited)


async def _reconnect(run: Run, proxy: ClaimedProxy, entry: Entry) -> None:
    try:
        try:
            await proxy.confirm()
        except Restarted:
            # If no other proxy still has our claim, somebody may have acted while this console was suspended.
            if (proxy.was_away and not run.proxies) or not await proxy.take(f"{entry.who}: {entry.title}"):
                raise ClaimLost(f"{proxy.address} has restarted, and this action has lost its claim on it.") from None
            proxy.has_restarted, proxy.has_entry = True, False
            run.temporary.forget(proxy.address)
        proxy.lost = None
    except DeckError as error:
        proxy.lost = error


async def record(run: Run, entry: Entry, *, from_start: bool) -> None:
    """Put the entry on those of the remaining proxies that lack it."""

    async def add(_: Address, proxy: ClaimedProxy) -> None:
        if not proxy.has_entry:
            await proxy_journal.add_entry(proxy, entry, from_start=from_start)
            # Somebody may have saved the staged rows, and a restart would then have brought them back.
            await proxy_journal.add_rows(proxy, entry.id, "staged", proxy.staged)
            proxy.has_entry = True

    await run.all(add)
