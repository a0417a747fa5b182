"""The one path that every action takes, from the console and from a script: plan, confirm, apply, verify.

docs/actions.md states the rules that this keeps.
"""

import asyncio
import contextlib
import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from proxydeck.actions.execution import conclusion, lasting, repair, watchdog
from proxydeck.actions.execution.conclusion import Conclusion
from proxydeck.actions.execution.repair import Repair
from proxydeck.actions.execution.steps import carry_out
from proxydeck.actions.halt import Bug, CutOff, Failure, Halt, Overtaken, TakenBack, WriterFailed, halt_of
from proxydeck.actions.intent import Intent
from proxydeck.actions.planning import guards
from proxydeck.actions.planning.journal_entry import LIFETIME, Claim, Entry, Status
from proxydeck.actions.planning.lasting import why_not_lasting
from proxydeck.actions.planning.outcome import Outcome
from proxydeck.actions.planning.plan import Context, Options, Plan, Step
from proxydeck.actions.records import claim, proxy_journal, seals, shared_history
from proxydeck.actions.records.claim import ClaimedProxy, ClaimLost
from proxydeck.actions.records.journal import Journal, new_entry, secrets_of
from proxydeck.actions.records.known_actions import known_actions
from proxydeck.actions.retries import RetryingNetwork
from proxydeck.actions.review.plan_review import Gathered, PlanReview
from proxydeck.actions.run import Phase, Progress, Run
from proxydeck.actions.switch import temporary
from proxydeck.connect import members
from proxydeck.connect.link import Network
from proxydeck.errors import DeckError, Exit, LinkError
from proxydeck.frozen import frozen
from proxydeck.model.address import Address
from proxydeck.model.text import listing
from proxydeck.observe.observer import Observer
from proxydeck.observe.traffic import lacks_traffic, read_traffic, with_locks_where_clients_wait

# How many times the steps are resumed after a proxy has dropped out and been repaired.
_RESUMPTIONS = 3


@frozen
class Proposal:
    """A plan to show, with everything that is needed to make it again just before acting."""

    intent: Intent
    context: Context
    plan: Plan
    gathered: Gathered

    @classmethod
    def of(cls, intent: Intent, context: Context, gathered: Gathered) -> "Proposal":
        """A proposal from what has been read already."""
        review = PlanReview(intent.whole_plan(context), context.snapshot)
        return cls(intent, context, review.reviewed(gathered, restores=intent.restores), gathered)

    @property
    def options(self) -> Options:
        return self.context.options


class Executor:
    """Plans an action and applies it. It needs its own connections, so that polling cannot delay a switch.

    `journal` is None for a rehearsal, which is not recorded. `standing_by` starts what would end the pause of a
    handover if this process died.
    """

    def __init__(
        self,
        network: Network,
        journal: Journal | None,
        *,
        read_only: bool = False,
        clock: Callable[[], float] = time.time,
        standing_by: watchdog.StandBy | None = watchdog.second_process,
    ) -> None:
        self._standing_by = standing_by
        self._observer = Observer(RetryingNetwork(network), clock)
        self._journal = journal
        self._read_only = read_only
        self._run: Run | None = None

    async def propose(self, intent: Intent, options: Options) -> Proposal:
        """Read the proxies and nodes, and make a plan. This changes nothing."""
        network, self._observer.wanted = self._observer.network, intent.wanted
        snapshot, intent = await intent.look_with_journal(self._observer, self._known)
        if lacks_traffic(snapshot.require_proxy()):
            snapshot = snapshot.with_traffic_of(await read_traffic(self._observer))
            snapshot = await with_locks_where_clients_wait(self._observer, snapshot)
        answering = [proxy.address for proxy in snapshot.answering]
        entries, claims = await self._known(answering)
        satellites = await members.unlisted_followers(network, answering)
        unwritable = await members.unwritable(network, answering)
        entries = [entry for entry in entries if entry.concerns(snapshot)]
        unreadable = dict(self._journal.unreadable) if self._journal else {}
        context = Context(snapshot, options, self._read_only, entries, claims, satellites, unwritable, unreadable)
        review = PlanReview(intent.whole_plan(context), snapshot)
        gathered = await review.gather(self._observer)
        return Proposal(intent, context, review.reviewed(gathered, restores=intent.restores), gathered)

    async def _known(self, proxies: Sequence[Address]) -> tuple[list[Entry], Mapping[Address, Claim]]:
        return await known_actions(self._observer.network, self._journal, proxies)

    async def apply(self, proposal: Proposal, progress: Progress, stop: asyncio.Event | None = None) -> Outcome:
        """Carry out a proposal, and return its outcome.

        Do not cancel this. Set `stop` instead: the current step is then finished or taken back, and this returns.
        """
        plan, options, snapshot = proposal.plan, proposal.options, proposal.context.snapshot
        if refused := Outcome.refused(plan, options):
            return refused
        if not plan.steps:
            reasons = why_not_lasting(plan.not_lasting)
            message, saved = " ".join(["Nothing to do.", *reasons]), False if reasons else None
            unchanged = Outcome(Status.UNCHANGED, Exit.OK, message, writers=plan.writers, saved=saved)
            return _unless_incomplete(unchanged, plan)

        entry = new_entry(plan, options.reason, snapshot, options.origin)
        run = self._run = Run(self._observer, snapshot, options, entry.id, progress, stop or asyncio.Event())
        execution = Execution(proposal, entry, run)
        with self._journal.running(entry) if self._journal else contextlib.nullcontext():
            async with contextlib.AsyncExitStack() as stack:
                halt = await halt_of(self._stand_by(stack, entry, options)) if plan.handover else None
                outcome = await execution.carry_out(halt)
                self._record(proposal, entry, outcome, run)
        await execution.sign_off(outcome)
        if self._journal:
            await execution.share(outcome)
            self._journal.prune()
        return _unless_incomplete(outcome, plan)

    async def _stand_by(self, stack: contextlib.AsyncExitStack, entry: Entry, options: Options) -> None:
        if self._standing_by and self._journal:
            orders = watchdog.Orders(self._observer.network.settings, self._journal.folder, entry.id, options)
            await stack.enter_async_context(self._standing_by(orders))

    async def at_rest(self) -> None:
        """Wait until no action has staged rows in memory or is in a pause."""
        while self._run and not self._run.at_rest.is_set():
            await self._run.at_rest.wait()

    def _record(self, proposal: Proposal, entry: Entry, outcome: Outcome, run: Run) -> None:
        if self._journal is None:
            return
        try:
            self._journal.close(entry.id, outcome.status, outcome.message, time.time() - entry.at)
            if outcome.status is Status.DONE:
                for other in filter(entry.recovers, proposal.context.entries):
                    self._journal.close(other.id, Status.RECOVERED, f"By `{entry.title}` ({entry.id}).")
        except OSError as error:
            run.say(f"The outcome could not be added to the journal: {error.strerror}.")


def _unless_incomplete(outcome: Outcome, plan: Plan) -> Outcome:
    if not plan.incomplete or outcome.exit is not Exit.OK:
        return outcome
    message = f"Incomplete. {plan.incomplete} As for the rest: {outcome.message}"
    return replace(outcome, status=Status.INCOMPLETE, exit=Exit.DIVERGED, message=message)


class Execution:
    """One action, from its claim to its outcome."""

    def __init__(self, proposal: Proposal, entry: Entry, run: Run) -> None:
        self._intent = proposal.intent
        self._context = proposal.context
        self._plan = plan = proposal.plan
        self._entry = entry
        self._run = run
        # The entry that a fault is repaired from. For `recover` it is the one being recovered.
        self._recorded = plan.recovery.entry if plan.recovery else entry
        run.follow(self._recorded)
        self._steps_done = 0

    async def carry_out(self, halt: Halt | None) -> Outcome:
        """Run the action, unless `halt` has stopped it already. This never raises: even a bug becomes an outcome."""
        run = self._run
        halt = halt or await halt_of(self._begin()) or await self._run_steps()
        for _ in range(_RESUMPTIONS + 1):
            try:
                outcome = await self._conclude(halt)
                # The claim shows whether a proxy has restarted since the last step, and so lost the change.
                await run.renew(within=0)
                if not (run.disturbed and run.wrote) or outcome.status is Status.UNFINISHED:
                    return outcome
                why = run.losses
                late = await self._repaired(CutOff(why, Exit.UNREACHABLE))
                halt = late if halt is None or (late and late.status is Status.UNFINISHED) else halt
            except Exception as error:
                why = str(Bug(error))
        return conclusion.unread(run, self._entry, why)

    async def _begin(self) -> None:
        await self._claim()
        await self._plan_again()
        self._run.begin()

    async def _conclude(self, halt: Halt | None) -> Outcome:
        run, undone = self._run, self._plan.steps[self._steps_done :]
        await self._end_temporary_settings()
        status = halt and halt.status
        half_recovered = self._plan.recovery and run.wrote and status is Status.REFUSED
        if half_recovered or (run.temporary.edits and status is not Status.UNFINISHED):
            halt = conclusion.unfinished(run, str(halt or ""), None)
        parts = await run.each(lambda _, proxy: proxy_journal.read(proxy)) if run.wrote else {}
        recorded = proxy_journal.with_parts(self._recorded, parts)
        if (halt and halt.status is Status.UNFINISHED) or not (run.wrote or halt is None):
            snapshot, on_disk = await run.observer.read_proxies(), lasting.OnDisk()
        else:
            recovery = self._plan.recovery
            in_force = (halt is None or run.committed) and (recovery is None or recovery.complete)
            own = recorded.as_trial() if run.options.trial else recorded
            snapshot, on_disk = await lasting.settle(run, self._plan, own, in_force=in_force, is_complete=not undone)
        return Conclusion(self._plan, run, self._entry, snapshot, recorded, on_disk, undone).outcome(halt)

    async def sign_off(self, outcome: Outcome) -> None:
        """Take the entry off the proxies unless `recover` will need it, and give up the claim."""
        run, entry, recovery = self._run, self._entry, self._plan.recovery
        closes = outcome.status is Status.DONE if recovery else outcome.status is not Status.UNFINISHED

        async def leave(proxy: ClaimedProxy) -> None:
            if outcome.status is not Status.REFUSED:
                await halt_of(_log(run, proxy, f"{entry.title} ({entry.id}) ends: {outcome.status}"))
            if outcome.changed and outcome.status is not Status.UNFINISHED:
                # Without a seal, `undo` refuses to delete a row that has a secret.
                await halt_of(seals.store(proxy, entry))
            if closes and proxy.has_entry:
                by = self._recovered_by if recovery else None
                if await halt_of(proxy_journal.remove(proxy, self._recorded.id, by)):
                    run.say(f"{proxy.address} could not be told that this has ended. `proxydeck recover` tells it.")
            for ended in self._context.entries:
                if ended.lingers and proxy.address in ended.kept_on:
                    await halt_of(proxy_journal.remove(proxy, ended.id))
            # If the claim cannot be given up, it expires by itself.
            await halt_of(proxy.release())

        await asyncio.gather(*(leave(run.claimed[address]) for address in self._may_have_claim(outcome)))

    async def share(self, outcome: Outcome) -> None:
        """Add the action to each proxy's shared history. This comes last, and nothing in it changes the outcome.

        An action that never began leaves no record, because the write could fall into another console's pause.
        """
        if self._run.phase is Phase.PLANNED:
            return
        run, entry, known = self._run, self._entry, self._context.entries
        # An action that ended without telling the proxies has left no record so far.
        ended = [each for each in known if each.lingers]
        if outcome.status is Status.DONE:
            closed = filter(entry.recovers, known)
            ended += (replace(each, status=Status.RECOVERED, message=self._recovered_by) for each in closed)
        ended.append(replace(entry, status=outcome.status, message=outcome.message, seconds=time.time() - entry.at))

        async def add(address: Address) -> None:
            if halt := await halt_of(shared_history.add(run.network.proxy(address), ended, secrets_of(self._plan))):
                run.say(f"The shared history on {address} may lack this action, which is not affected. {halt}")

        await asyncio.gather(*map(add, self._may_have_claim(outcome)))

    @property
    def _recovered_by(self) -> str:
        return f"By `{self._entry.title}` ({self._entry.id}), as {self._entry.who}."

    def _may_have_claim(self, outcome: Outcome) -> list[Address]:
        run = self._run
        answering = (address for address, state in outcome.proxies.items() if state != conclusion.NO_ANSWER)
        return [each for each in answering if each in run.claimed and not isinstance(run.lost.get(each), ClaimLost)]

    async def _end_temporary_settings(self) -> None:
        run = self._run
        for _ in range(_RESUMPTIONS):
            await temporary.restore_all(run)
            if not (run.temporary.edits and await repair.rejoin(run, self._recorded)):
                return

    async def _claim(self) -> None:
        context, entry, run = self._context, self._entry, self._run
        dead = guards.dead_claims(context)
        patience = claim.ABANDONED_AFTER if self._plan.recovery else LIFETIME
        # Every console claims in the same order, so that of two consoles exactly one gets the first proxy.
        for address in sorted(run.proxies):
            proxy = run.claimed[address]
            try:
                if not await proxy.take(f"{entry.who}: {entry.title}", dead, patience):
                    rival = await claim.read(proxy)
                    raise Halt.refusal(guards.claimed(address, rival.holder if rival else "it has just ended"))
            except DeckError as error:
                run.drop(address, error)
                run.check_proxies()

    async def _plan_again(self) -> None:
        """Plan again from a fresh reading, and refuse if the plan has changed.

        We have the claim, so no other console can change what is read.
        """
        run, context, entry = self._run, self._context, self._entry
        try:
            run.snapshot, intent = await self._intent.look(run.observer)
            # Sessions come and go, so this plan uses those of the confirmed plan. The steps read them again.
            if lacks_traffic(run.snapshot):
                run.snapshot = run.snapshot.with_traffic_of(context.snapshot)
            parts = await run.all(lambda _, proxy: proxy_journal.read(proxy))
            entries = proxy_journal.combined(context.entries, parts, {})
            plan = intent.whole_plan(Context(run.snapshot.require_proxy(), context.options, False, entries))
            review = PlanReview(plan, run.snapshot)
            fresh = review.reviewed(await review.gather(run.observer), restores=intent.restores, warns=False)
        except DeckError as error:
            raise Halt.stale_plan(f"something has changed: {error}") from None
        if {proxy.address for proxy in run.snapshot.answering} != set(run.proxies):
            raise Halt.stale_plan("the set of proxies that answer has changed.")
        if difference := fresh.differs_from(self._plan):
            raise Halt.stale_plan(difference)
        self._plan = fresh
        start = f"{entry.who} starts {entry.title} ({entry.id}) {entry.reason}"
        await run.each(lambda _, proxy: _log(run, proxy, start))
        await repair.record(run, self._recorded, from_start=not fresh.recovery)
        temporary.adopt(run, fresh.leftovers, is_recovery=bool(fresh.recovery))

    async def _run_steps(self) -> Halt | None:
        """Run the steps, with a repair after a fault. Returns the Halt that ended them, or None if all were done."""
        steps = list(enumerate(self._plan.steps, start=1))
        for _ in range(_RESUMPTIONS):
            halt = await halt_of(self._take(steps))
            if halt is None or not self._run.wrote:
                return halt
            if (halt := await self._repaired(halt)) is not None:
                return halt
            left = ((number, step.after_repair()) for number, step in steps if number > self._steps_done)
            steps = [(number, step) for number, step in left if step]
        return Halt(Status.DIVERGED, "The action was cut short again and again.")

    async def _take(self, steps: Sequence[tuple[int, Step]]) -> None:
        run = self._run
        for number, step in steps:
            if not step.is_due_in_any_case:
                await run.sleep(0)
            run.say(f"[{number}/{len(self._plan.steps)}] {step.title}")
            await carry_out(step, run)
            run.check_proxies()
            self._steps_done = number
        await run.renew(within=0)
        run.check_proxies()

    async def _repaired(self, halt: Halt) -> Halt | None:
        """Bring every proxy to the action's result or back to its start. None if the other steps may go on."""
        run = self._run
        failed = [halt.node] if isinstance(halt, WriterFailed) else []
        # If so, a step has not been able to clean up after itself.
        is_disorderly = bool(failed) or run.disturbed or isinstance(halt, CutOff | Failure | Overtaken)
        if halt.status is Status.UNFINISHED:
            return halt
        if not is_disorderly and run.committed:
            return Halt(Status.DIVERGED, str(halt), clients=halt.clients) if halt.status is Status.REFUSED else halt
        if not (is_disorderly or run.changed or self._may_have_left_rows(halt)):
            return halt
        return await self._repair(halt, failed, is_disorderly=is_disorderly)

    async def _repair(self, halt: Halt, failed: Sequence[Address], *, is_disorderly: bool) -> Halt | None:
        run, recovery = self._run, self._plan.recovery
        silent = [address for address, reason in run.lost.items() if isinstance(reason, LinkError)]
        repairing = Repair(
            run, self._recorded, complete=self._goes_on != bool(failed), is_recovery=bool(recovery), failed=failed
        )
        if failure := await halt_of(repairing.carry_out()):
            repairing.problem = str(failure)
        if repairing.problem or run.lost:
            return conclusion.unfinished(run, str(halt), repairing.problem)
        if isinstance(halt, CutOff) and silent:
            halt = CutOff(f"{listing(silent)} dropped out for a while.", halt.exit)
        if repairing.complete == self._goes_on and (recovery or repairing.complete):
            return self._completed(halt, repairing.conflicts)
        run.take_back_commit()
        return _taken_back(halt) if is_disorderly or run.changed else halt

    @property
    def _goes_on(self) -> bool:
        """Whether a repair should lead to the result of the recorded action, and not to its start."""
        return self._plan.recovery.complete if self._plan.recovery else self._run.committed

    def _may_have_left_rows(self, halt: Halt) -> bool:
        return halt.status is Status.DIVERGED or (halt.status is Status.ROLLED_BACK and self._run.phase is Phase.STAGED)

    def _completed(self, halt: Halt, conflicts: Sequence[str]) -> Halt | None:
        """What is left of a Halt once the repair has brought the proxies to the action's result."""
        if conflicts:
            kept = f"{listing(conflicts)} has been changed again meanwhile, and is left as it is now."
            return Halt(Status.DIVERGED, f"{halt} {kept}")
        if isinstance(halt, CutOff | Failure):
            self._run.report.remark(str(halt))
            return None
        return Halt(Status.DIVERGED, str(halt), clients=halt.clients)


def _taken_back(halt: Halt) -> Halt:
    again = ", and can be repeated" if isinstance(halt, CutOff) else ""
    return TakenBack(f"{halt} The action was taken back{again}.", clients=halt.clients)


async def _log(run: Run, proxy: ClaimedProxy, text: str) -> None:
    """Write a line to ProxySQL's own log. LOGENTRY has no quoting, so only plain characters are sent."""
    plain = re.sub(r"[^A-Za-z0-9 .,:@()\[\]=-]", "?", text)[:400].strip()
    if any(each.address == proxy.address and each.at_least(2, 5, 1) for each in run.snapshot.proxies):
        with contextlib.suppress(DeckError):
            await proxy.execute(f"LOGENTRY proxydeck: {plain}")
