"""The one path that every action takes, from the console and from a script: plan, confirm, apply, verify."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from proxydeck.actions.execution.lifecycle import Execution
from proxydeck.actions.intent import Intent
from proxydeck.actions.planning.journal_entry import Claim, Entry, Status
from proxydeck.actions.planning.lasting import why_not_lasting
from proxydeck.actions.planning.outcome import Outcome
from proxydeck.actions.planning.plan import Context, Options, Plan
from proxydeck.actions.records.journal import Journal, new_entry
from proxydeck.actions.records.known_actions import known_actions
from proxydeck.actions.retries import RetryingNetwork
from proxydeck.actions.review.plan_review import Gathered, PlanReview
from proxydeck.actions.run import Progress, Run
from proxydeck.connect import members
from proxydeck.connect.link import Network
from proxydeck.errors import Exit
from proxydeck.model.address import Address
from proxydeck.observe.observer import Observer
from proxydeck.observe.traffic import lacks_traffic, read_traffic


@dataclass(frozen=True)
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

    `journal` is None for a rehearsal, which is not recorded.
    """

    def __init__(
        self,
        network: Network,
        journal: Journal | None,
        *,
        read_only: bool = False,
        clock: Callable[[], float] = time.time,
    ) -> None:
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
        execution = Execution(proposal.intent, proposal.context, plan, entry, run)
        with self._journal.running(entry) if self._journal else contextlib.nullcontext():
            outcome = await execution.carry_out()
            self._record(proposal, entry, outcome, run)
        await execution.sign_off(outcome)
        if self._journal:
            await execution.share(outcome)
            self._journal.prune()
        return _unless_incomplete(outcome, plan)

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
