"""The one path that every action takes, from the console and from a script: plan, confirm, apply, verify."""

import asyncio
import contextlib
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from proxydeck.actions import claim, guards, temporary
from proxydeck.actions.journal import Entry, Journal
from proxydeck.actions.outcome import Halt, Outcome, Status
from proxydeck.actions.plan import Context, Intent, Options, Plan
from proxydeck.actions.run import Progress, Run
from proxydeck.connect.link import Link, Network
from proxydeck.errors import DeckError, Exit, StatementError
from proxydeck.model import catalog
from proxydeck.model.address import Address
from proxydeck.model.sessions import whose
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import listing
from proxydeck.observe.observer import Observer
from proxydeck.observe.traffic import read_traffic


@dataclass(frozen=True)
class Proposal:
    """A plan to show, with what it takes to make it again before acting."""

    intent: Intent
    context: Context
    plan: Plan

    @classmethod
    def of(cls, intent: Intent, context: Context) -> "Proposal":
        return cls(intent, context, intent.plan(context))

    @property
    def options(self) -> Options:
        return self.context.options


class Executor:
    """Give it a network of its own. A rehearsal has no journal."""

    def __init__(
        self,
        network: Network,
        journal: Journal | None,
        *,
        read_only: bool = False,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._observer = Observer(network, clock)
        self._journal = journal
        self._read_only = read_only

    async def propose(self, intent: Intent, options: Options) -> Proposal:
        """Only reads."""
        network = self._observer.network
        entries = self._journal.entries(network.proxies) if self._journal else []
        snapshot, intent = await intent.with_journal(entries).look(self._observer)
        if _lacks_traffic(snapshot.require_proxy()):
            snapshot = snapshot.with_traffic_of(await read_traffic(self._observer))
        addresses = [proxy.address for proxy in snapshot.answering]
        found = await asyncio.gather(*(claim.read(network.proxy(address)) for address in addresses))
        claims = {address: held for address, held in zip(addresses, found, strict=True) if held}
        entries = [entry for entry in entries if entry.concerns(snapshot)]
        return Proposal.of(intent, Context(snapshot, options, self._read_only, entries, claims))

    async def apply(self, proposal: Proposal, progress: Progress, stop: asyncio.Event | None = None) -> Outcome:
        """Do not cancel this. Setting `stop` finishes or takes back the step under way, and then returns."""
        plan, options = proposal.plan, proposal.options
        if obstacles := plan.obstacles(options):
            names = listing(dict.fromkeys(guard.name for guard in obstacles))
            return Outcome(
                Status.REFUSED, Exit.REFUSED, f"Refused by {names}. Nothing was changed.", writers=plan.writers
            )
        if not plan.steps:
            return Outcome(Status.UNCHANGED, Exit.OK, "Nothing to do.", writers=plan.writers)

        entry = Entry.of(plan, options.reason, self._observer.network.proxies)
        run = Run(self._observer, proposal.context.snapshot, options, entry.id, progress, stop or asyncio.Event())
        with self._journal.running(entry) if self._journal else contextlib.nullcontext():
            halt = None
            try:
                await self._carry_out(proposal, entry, run)
            except Halt as raised:
                halt = raised
            outcome = await self._conclude(plan, run, entry, halt)
            self._record(plan, entry, outcome, run)
        await self._sign_off(run, entry, outcome)
        return outcome

    async def _carry_out(self, proposal: Proposal, entry: Entry, run: Run) -> None:
        await self._claim(proposal.context, entry, run)
        try:
            run.snapshot, intent = await proposal.intent.look(self._observer)
            context = proposal.context
            # Sessions come and go, so the confirmed ones are planned with. The steps look at them afresh.
            if _lacks_traffic(run.snapshot):
                run.snapshot = run.snapshot.with_traffic_of(context.snapshot)
            fresh = intent.plan(Context(run.snapshot.require_proxy(), context.options, False, context.entries))
        except DeckError as error:
            raise Halt.stale_plan(f"something has changed: {error}") from None
        if difference := fresh.differs_from(proposal.plan):
            raise Halt.stale_plan(difference)
        await _log(run, f"{entry.who} starts {entry.title} ({entry.id}) {entry.reason}")
        if run.lost:
            raise run.cut_off()
        temporary.adopt(run, fresh.leftovers)
        try:
            for number, step in enumerate(fresh.steps, start=1):
                if not step.restores:
                    await run.pause(0)
                run.say(f"[{number}/{len(fresh.steps)}] {step.title}")
                await step.run(run)
                run.steps_done = number
        finally:
            await temporary.restore_all(run)
        if run.lost:
            raise run.cut_off()

    async def _claim(self, context: Context, entry: Entry, run: Run) -> None:
        dead = [each.id for each in context.entries if each.status is not Status.RUNNING]
        dead = [held.token for held in context.claims.values() if held.token in dead]
        # In one order everywhere, so that of two consoles exactly one gets the first proxy.
        for address in sorted(run.proxies):
            link = run.network.proxy(address)
            try:
                if not await claim.take(link, entry.id, f"{entry.who}: {entry.title}", dead):
                    rival = await claim.read(link)
                    raise Halt.refusal(guards.claimed(address, rival.holder if rival else "it has just ended"))
            except DeckError as error:
                run.drop(address, str(error))
                raise run.cut_off() from None

    async def _conclude(self, plan: Plan, run: Run, entry: Entry, halt: Halt | None) -> Outcome:
        if run.temporary:
            run.changed = True
            halt = temporary.unfinished(run)
        elif halt and run.lost and run.changed:
            halt = halt if halt.status is Status.UNFINISHED else run.cut_off()
        elif halt and halt.status is Status.REFUSED and run.changed:
            halt = Halt(Status.DIVERGED, str(halt))
        snapshot = await self._observer.read_proxies(whole=False)
        states = _states(snapshot, plan, run)
        cluster = snapshot.cluster_on(snapshot.proxy, plan.cluster) if plan.cluster is not None else None
        writers = cluster.writers if cluster and snapshot.answering else ()
        now = f" The writer is {listing(writers)}." if cluster and snapshot.answering else ""
        if len(set(states.values())) > 1:
            now = "".join(f" On {address}: {state}." for address, state in states.items())
        message = f"Done, and verified in {time.time() - entry.at:.1f} s.{now}"
        if run.left:
            message += f" Still on the old writer: {whose(run.left)}. `proxydeck status` shows when they have gone."
        outcome = Outcome(
            Status.DONE, Exit.OK, message, run.changed, writers, states, run.longest_hold, entry.id, tuple(run.ended),
            left=run.left,
        )  # fmt: skip
        if halt is None:
            return outcome
        message = f"{halt}{' Nothing was changed.' if halt.status is Status.REFUSED else now}"
        if halt.status is Status.DIVERGED:
            undone = (step.title for step in plan.steps[run.steps_done :] if not step.restores)
            message += f" Not finished: {'; '.join(undone)}."
        return replace(
            outcome, status=halt.status, exit=halt.exit, message=message, guards=halt.guards, clients=halt.clients
        )

    def _record(self, plan: Plan, entry: Entry, outcome: Outcome, run: Run) -> None:
        if self._journal is None:
            return
        try:
            self._journal.close(entry.id, outcome.status, outcome.message, time.time() - entry.at)
            if plan.closes and outcome.status is Status.DONE:
                self._journal.close(plan.closes, Status.RECOVERED, f"By `{plan.title}` ({entry.id}).")
        except OSError as error:
            run.say(f"The outcome could not be added to the journal: {error.strerror}.")

    async def _sign_off(self, run: Run, entry: Entry, outcome: Outcome) -> None:
        if outcome.status is not Status.REFUSED:
            await _log(run, f"{entry.title} ({entry.id}) ends: {outcome.status}")
        await run.each(lambda _, link: claim.release(link, entry.id))


def _lacks_traffic(snapshot: Snapshot) -> bool:
    """A verb that is about one session reads that for itself."""
    return all(catalog.SESSIONS not in proxy.frame.tables for proxy in snapshot.answering)


def _states(snapshot: Snapshot, plan: Plan, run: Run) -> dict[Address, str]:
    states = {}
    for proxy in snapshot.proxies:
        cluster = snapshot.cluster_on(proxy, plan.cluster) if plan.cluster is not None else None
        state = f"writer {listing(cluster.writers)}" if cluster else "answers"
        if proxy.address in run.lost:
            state += ", but dropped out midway"
        states[proxy.address] = "no answer, state unknown" if proxy.error else state
    return states


async def _log(run: Run, text: str) -> None:
    """A line in ProxySQL's own log. It takes no quoting, so only plain characters go in."""
    supported = {proxy.address for proxy in run.snapshot.proxies if proxy.at_least(2, 5, 1)}
    plain = re.sub(r"[^A-Za-z0-9 .,:@()\[\]=-]", "?", text)[:400].strip()

    async def write(address: Address, link: Link) -> None:
        if address in supported:
            with contextlib.suppress(StatementError):
                await link.execute(f"LOGENTRY proxydeck: {plain}")

    await run.each(write)
