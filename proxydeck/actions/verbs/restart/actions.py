"""The drains, undrains and other actions of one rolling restart, each of which goes through the executor."""

import asyncio
import time
from dataclasses import replace

from proxydeck.actions.execution.executor import Executor
from proxydeck.actions.execution.halt import Halt
from proxydeck.actions.execution.run import Progress
from proxydeck.actions.intent import Intent
from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.planning.outcome import Outcome
from proxydeck.actions.planning.plan import Options
from proxydeck.actions.verbs.restart.record import RestartRecord
from proxydeck.actions.verbs.restart.watching import POLL
from proxydeck.errors import Exit

# These guards object only for a moment, as when `proxydeck guard` is acting or the monitor has just moved a row.
_PASSING = frozenset({"claimed", "state-changed"})


class RunActions:
    def __init__(
        self, executor: Executor, options: Options, record: RestartRecord, say: Progress, stop: asyncio.Event
    ) -> None:
        self._executor = executor
        mark = f"rolling restart {record.id}"
        self._options = replace(
            options, reason=f"{options.reason} ({mark})" if options.reason else mark, origin=record.id
        )
        self._say = say
        self._stop = stop
        # The title and the outcome of each action so far.
        self.outcomes: list[tuple[str, Outcome]] = []

    async def do(self, intent: Intent) -> None:
        """Plan and apply an action. Raises Halt unless it ends as planned."""
        options, deadline = self._options, time.monotonic() + self._options.timeout
        while True:
            if self._stop.is_set():
                raise Halt.stop("Interrupted.")
            proposal = await self._executor.propose(intent, options)
            plan = proposal.plan
            for guard in plan.guards:
                if options.waives(guard.name):
                    self._say(f"  {options.verdict(guard)}")
            outcome = await self._executor.apply(proposal, lambda line: self._say(f"  {line}"), self._stop)
            guards = [*plan.obstacles(options), *outcome.guards]
            is_passing = outcome.status is Status.REFUSED and guards and {guard.name for guard in guards} <= _PASSING
            if not is_passing or time.monotonic() >= deadline:
                break
            await asyncio.sleep(POLL)
        self.outcomes.append((plan.title, outcome))
        if outcome.exit is not Exit.OK:
            # A refusal's own "Nothing was changed" would be read as the whole run's.
            why = outcome.why if outcome.status is Status.REFUSED else outcome.message
            message, clients = f"`{plan.title}` did not succeed: {why}", outcome.clients or plan.blockers
            raise Halt(outcome.status, message, outcome.exit, guards=guards, clients=clients)
        self._say(f"  {outcome.message}")
