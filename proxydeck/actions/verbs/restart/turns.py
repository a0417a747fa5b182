"""Taking the nodes through their turns: drain, command, restart, Synced, undrain.

The record is saved before each step that takes a node further out, so a repeat never knows less than has happened.
"""

import asyncio
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from proxydeck.actions.execution.executor import Executor
from proxydeck.actions.halt import Halt
from proxydeck.actions.intent import Intent
from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.planning.outcome import Outcome
from proxydeck.actions.planning.plan import Context, Plan
from proxydeck.actions.run import Progress
from proxydeck.actions.switch import command
from proxydeck.actions.verbs.drain import Drain
from proxydeck.actions.verbs.promote import Promote
from proxydeck.actions.verbs.restart.preview import RestartRequest, command_running, writers_last
from proxydeck.actions.verbs.restart.record import RestartRecord, RestartStore, Turn, TurnStage
from proxydeck.actions.verbs.restart.watching import POLL, ClusterWatch, has_drain_mark, is_drained
from proxydeck.actions.verbs.undrain import Undrain
from proxydeck.errors import Exit
from proxydeck.frozen import frozen
from proxydeck.model.address import Address
from proxydeck.model.edits import Guard
from proxydeck.model.goals import Goal

# These guards object only for a moment, as when `proxydeck guard` is acting or the monitor has just moved a row.
_PASSING = frozenset({"claimed", "state-changed"})


@frozen
class _FirstDrain(Drain):
    """A drain that is refused if somebody else has got there first, because our undrain would take theirs back."""

    def plan(self, context: Context) -> Plan:
        plan = super().plan(context)
        if has_drain_mark(context.snapshot, self.find(context)[1].address):
            return replace(plan, guards=(*plan.guards, Guard("node-out", f"Somebody has just drained {self.node}.")))
        return plan


@dataclass
class Turns:
    request: RestartRequest
    record: RestartRecord
    store: RestartStore
    watch: ClusterWatch
    executor: Executor
    say: Progress
    stop: asyncio.Event
    clock: Callable[[], float]
    # The nodes for which this process has started the command.
    commanded: list[Address] = field(default_factory=list)
    # The title and the outcome of each action so far.
    outcomes: list[tuple[str, Outcome]] = field(default_factory=list)

    async def take_all(self, nodes: Sequence[Address]) -> None:
        await self._await_last_command()
        while pending := [node for node in nodes if node not in self.record.done]:
            # The writer may have moved since the last turn.
            await self.watch.read()
            node = writers_last(self.watch.snapshot, self.watch.cluster, pending, self.record.turn)[0]
            self.say(f"Node {len(nodes) - len(pending) + 1} of {len(nodes)}: {self.watch.name(node)} ({node})")
            await self._take(node, is_last=len(pending) == 1)
        if self.request.failback:
            await self._fail_back()
        remaining = set(self.record.nodes).intersection(self.watch.cluster.by_address).difference(self.record.done)
        await self._save(replace(self.record, finished=not remaining))

    async def act(self, intent: Intent) -> None:
        """Plan and apply an action. Raises Halt unless it ends as planned."""
        given, mark = self.request.options, f"rolling restart {self.record.id}"
        options = replace(given, reason=f"{given.reason} ({mark})" if given.reason else mark, origin=self.record.id)
        deadline = time.monotonic() + options.timeout
        while True:
            self.watch.heed_interruption()
            proposal = await self.executor.propose(intent, options)
            plan = proposal.plan
            for guard in plan.guards:
                if options.waives(guard.name):
                    self.say(f"  {options.verdict(guard)}")
            outcome = await self.executor.apply(proposal, lambda line: self.say(f"  {line}"), self.stop)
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
        self.say(f"  {outcome.message}")

    async def _take(self, node: Address, *, is_last: bool) -> None:
        turn = self.record.turn if self.record.turn and self.record.turn.node == node else None
        if turn and turn.stage is TurnStage.RAN:
            turn = await self._await_restart(turn)
        if turn is None or turn.stage is TurnStage.DRAINING:
            turn = await self._await_restart(await self._run_command(await self._drain(node, turn)))
            if turn.stage is not TurnStage.RESTARTED:
                raise Halt.stop(
                    f"The command succeeded, but {self.watch.name(node)} has not restarted within "
                    f"{self.request.stop_timeout:g} s (--stop-timeout). Check that the command restarts the node in "
                    "$PROXYDECK_NODE_HOST."
                )
        await self._bring_back(turn, is_last=is_last)
        await self._save(replace(self.record, done=(*self.record.done, node), turn=None))

    async def _await_last_command(self) -> None:
        """Wait for the command of a run that died, because it could restart its node at any moment."""
        turn = self.record.turn
        if turn is None or turn.stage is not TurnStage.RUNNING:
            return

        async def still_running() -> str | None:
            if turn.process and command.is_running(turn.process):
                return f"the last run's command is process {turn.process.pid}"
            return None

        is_waived = self.request.options.waives("command-running")
        if not is_waived and await self.watch.until(still_running, self.request.command_timeout):
            raise Halt.refusal(command_running(turn))
        await self._note(replace(turn, stage=TurnStage.DRAINING if self.request.start_over else TurnStage.RAN))

    async def _check(self, node: Address, *, is_ours: bool, must_be_idle: bool = False) -> None:
        """Stop unless the cluster can spare the node. A donor, for example, has until --timeout to finish."""
        options = self.request.options
        objections: list[Guard] = []

        async def find_obstacle() -> str | None:
            objections.clear()
            found = (await self.watch.check(node)).guards(node, is_ours=is_ours)
            objections.extend(guard for guard in found if not options.waives(guard.name))
            if objections:
                return objections[0].message
            why = self.watch.why_in_use(node) if must_be_idle else None
            return why and f"The command cannot run, because {self.watch.name(node)} is not drained and idle: {why}"

        if why := await self.watch.until(find_obstacle, options.timeout):
            raise Halt.refusal(*objections) if objections else Halt.stop(f"{why}.")

    async def _drain(self, node: Address, turn: Turn | None) -> Turn:
        watch = self.watch
        self.say(f"{watch.name(node)}: checking the other nodes and backups")
        await self._check(node, is_ours=turn is not None)
        # This stops the run before the drain if the node is down.
        await self._old_start(node, turn)
        is_open = not has_drain_mark(watch.snapshot, node)
        undrain = (turn is not None and turn.undrain) or not is_drained(watch.snapshot, watch.cluster, node)
        turn = await self._note(
            replace(
                turn or Turn(node, TurnStage.DRAINING, undrain), stage=TurnStage.DRAINING, undrain=undrain, process=None
            ),
            everywhere=True,
        )
        self.say(f"{watch.name(node)}: draining")
        before = len(self.outcomes)
        try:
            await self.act(_FirstDrain(str(node)) if is_open else Drain(str(node)))
        except Halt:
            outcomes = (outcome for _, outcome in self.outcomes[before:])
            if is_open and not any(outcome.changed or outcome.status is Status.UNFINISHED for outcome in outcomes):
                await self._save(replace(self.record, turn=None))
            raise
        return turn

    async def _old_start(self, node: Address, turn: Turn | None) -> int:
        """When the server that is to be restarted began to run. Without that, no restart can be confirmed."""
        if start := await self.watch.start_time(node):
            return start.latest
        if turn and turn.started is not None:
            return turn.started
        raise Halt.stop(f"{self.watch.name(node)} does not answer. Start it first, or leave it out.")

    async def _run_command(self, turn: Turn) -> Turn:
        node, watch, request = turn.node, self.watch, self.request
        # A drain can take a while, in which another node may have failed or a backup may have begun.
        await self._check(node, is_ours=True, must_be_idle=True)
        # What an earlier run has noted stands, because the node may have restarted since.
        turn = replace(
            turn, started=await self._old_start(node, turn), before=turn.before or watch.values_to_keep(node)
        )

        async def announce(process: command.CommandProcess) -> None:
            watch.heed_interruption()
            await self._note(replace(turn, stage=TurnStage.RUNNING, process=process), everywhere=True)
            self.commanded.append(node)
            self.say(f"{watch.name(node)}: running the command")

        environment = {**request.environment, **command.node_variables(node, watch.cluster.by_address[node].name)}
        failure = await command.run_command(request.command, environment, request.command_timeout, self.stop, announce)
        if failure:
            await self._note(turn)
            raise Halt.stop(f"The command for {watch.name(node)} {failure}.")
        return await self._note(replace(turn, stage=TurnStage.RAN))

    async def _await_restart(self, turn: Turn) -> Turn:
        """Wait until a new server process answers. If the old one goes on, the turn is back at its first stage."""
        name, request = self.watch.name(turn.node), self.request
        self.say(f"{name}: confirming that it has restarted")
        stops_by, stage = time.monotonic() + request.stop_timeout, TurnStage.DRAINING
        answered_at = time.monotonic()

        async def find_obstacle() -> str | None:
            nonlocal stage, answered_at
            start = await self.watch.start_time(turn.node)
            if start is None:
                if time.monotonic() - answered_at >= request.sync_timeout:
                    raise Halt.stop(f"{name} has not come back (--sync-timeout). Read its error log, and start it.")
                return "it does not answer"
            answered_at = time.monotonic()
            if turn.started is not None and start.earliest > turn.started:
                stage = TurnStage.RESTARTED
                return None
            return "it has not stopped yet" if time.monotonic() < stops_by else None

        await self.watch.until(find_obstacle, math.inf)
        # A node that has not restarted keeps its stage in the record, so that a repeat notices a late restart.
        turn = replace(turn, stage=stage)
        return await self._note(turn) if stage is TurnStage.RESTARTED else turn

    async def _bring_back(self, turn: Turn, *, is_last: bool) -> None:
        node, name, request = turn.node, self.watch.name(turn.node), self.request
        self.say(f"{name}: restarted, waiting until it is {self.watch.operations.rejoined}")
        await self.watch.send_back_to_work(node, turn.before, request.sync_timeout)
        if why := await self.watch.reaches(node, Goal.SYNCED, request.sync_timeout):
            raise Halt.stop(f"{name} has not rejoined after {request.sync_timeout:g} s (--sync-timeout): {why}.")
        if not turn.undrain:
            self.say(f"{name}: it stays drained, because somebody else drained it")
            return
        self.say(f"{name}: undraining")
        await self._note(turn)
        await self._undrain(node, failback=request.failback and is_last and node in self.record.writers)
        if why := await self.watch.reaches(node, Goal.SERVING, request.options.timeout):
            raise Halt.stop(f"{name} is undrained, but does not serve: {why}.")

    async def _undrain(self, node: Address, *, failback: bool) -> None:
        """Undraining with failback leaves the weights as they were, where a promotion would raise them."""
        if failback:
            try:
                return await self.act(Undrain(str(node), failback=True))
            except Halt as stopped:
                # The node should serve even if the writer cannot move now.
                self.say(f"  {stopped}")
        return await self.act(Undrain(str(node)))

    async def _fail_back(self) -> None:
        for node in self.record.writers:
            await self.watch.read(node)
            if any(node not in own for own in self.watch.snapshot.writers_by_proxy(self.watch.cluster).values()):
                self.say(f"{self.watch.name(node)}: making it the writer again")
                await self.act(Promote(str(node)))

    async def _note(self, turn: Turn, *, everywhere: bool = False) -> Turn:
        await self._save(replace(self.record, turn=turn), everywhere=everywhere)
        return turn

    async def _save(self, record: RestartRecord, *, everywhere: bool = False) -> None:
        # The latest copy of a record wins, so its time must rise even if this machine's clock is behind another's.
        self.record = replace(record, at=max(self.clock(), record.at + 0.001))
        await self.store.save(self.record, everywhere=everywhere)
