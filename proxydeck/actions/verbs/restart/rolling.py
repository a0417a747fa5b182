"""A rolling restart, from its plan to its outcome. Like the executor, it has `propose` and `apply`."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from proxydeck.actions.execution.executor import Executor
from proxydeck.actions.halt import Bug, Halt
from proxydeck.actions.intent import Intent
from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.planning.outcome import Outcome, pauses_in_words
from proxydeck.actions.planning.plan import Context, Plan
from proxydeck.actions.records.journal import new_entry
from proxydeck.actions.retries import RetryingNetwork
from proxydeck.actions.run import Progress
from proxydeck.actions.verbs.drain import Drain
from proxydeck.actions.verbs.recover import Recover
from proxydeck.actions.verbs.restart.preview import (
    RestartPreview,
    RestartRequest,
    cluster_id,
    cut_off_actions,
    find_nodes,
)
from proxydeck.actions.verbs.restart.record import RestartRecord, RestartStore
from proxydeck.actions.verbs.restart.turns import Turns
from proxydeck.actions.verbs.restart.watching import ClusterCheck, ClusterWatch
from proxydeck.connect.link import Network
from proxydeck.errors import DeckError, Exit
from proxydeck.frozen import frozen
from proxydeck.model.address import Address
from proxydeck.model.edits import Guard
from proxydeck.model.text import listing
from proxydeck.observe.observer import Observer


@frozen
class RestartProposal:
    preview: RestartPreview
    record: RestartRecord
    plan: Plan
    store: RestartStore


@frozen
class RestartResult:
    outcome: Outcome
    record: RestartRecord
    # The title and the outcome of each drain, undrain, promotion and recovery.
    actions: tuple[tuple[str, Outcome], ...] = ()


class _Look(Intent):
    """Has the executor read all that an action's plan needs."""

    def plan(self, context: Context) -> Plan:
        return Plan("restart")


class RollingRestart:
    """`network` must not be the executor's, so that renewing the lock cannot delay a switch."""

    def __init__(
        self, network: Network, executor: Executor, folder: Path, clock: Callable[[], float] = time.time
    ) -> None:
        self._network = RetryingNetwork(network)
        self._executor = executor
        self._folder = folder
        self._clock = clock

    async def propose(self, request: RestartRequest) -> RestartProposal:
        """Read the cluster and the record of its last rolling restart, and make the plan. This changes nothing."""
        context = (await self._executor.propose(_Look(), request.options)).context
        snapshot = context.snapshot
        cluster, nodes = find_nodes(snapshot, request)
        options = replace(request.options, cluster=str(cluster.definition.writer))
        request, context = replace(request, options=options), replace(context, options=options)
        proxies = [proxy.address for proxy in snapshot.answering]
        store = RestartStore(self._network, proxies, cluster_id(snapshot, cluster), self._folder)
        check = await ClusterCheck.read(self._network, snapshot, cluster)
        primaries = [node for node in nodes if node in cluster.writers and check.operations.move.has_handovers]
        handovers = {node: (await self._executor.propose(Drain(str(node)), options)).plan for node in primaries}
        preview = RestartPreview(request, context, check, nodes, *await store.read(), handovers)
        record = preview.first_record()
        return RestartProposal(preview, record, preview.plan(record), store)

    async def apply(self, proposal: RestartProposal, say: Progress, stop: asyncio.Event) -> RestartResult:
        """Carry out a proposal. To end it early, set `stop`."""
        preview, plan, record, store = proposal.preview, proposal.plan, proposal.record, proposal.store
        request, snapshot, cluster = preview.request, preview.context.snapshot, preview.check.cluster
        if refused := Outcome.refused(plan, request.options):
            return RestartResult(refused, record)
        observer = Observer(self._network, self._clock)
        # A server outside any cluster may replicate from one of these nodes.
        others = (each for each in snapshot.clusters if not snapshot.topology_of(each).members)
        observer.focus = [each.definition.writer for each in (cluster, *others)]
        watch = ClusterWatch(observer, snapshot, cluster, say, stop)
        turns = Turns(request, record, store, watch, self._executor, say, stop, self._clock)
        stopped = None
        try:
            async with store.locked(new_entry(plan, "", snapshot).who):
                last, _ = await store.read()
                if last != preview.last:
                    message = "Since the plan was made, another rolling restart has acted."
                    raise Halt.refusal(Guard("state-changed", message))
                for entry in cut_off_actions(preview.context.entries, record):
                    say(f"Recovering `{entry.title}`, which was cut off")
                    await turns.act(Recover(entry.id))
                await turns.take_all(preview.nodes)
        except Halt as error:
            stopped = error
        except DeckError as error:
            stopped = Halt.stop(str(error), error.exit)
        except Exception as error:
            stopped = Bug(error)
        is_read = False
        with contextlib.suppress(DeckError, Halt):
            await watch.read()
            is_read = True
        outcome = _outcome(turns, preview.nodes, record, stopped, is_read=is_read)
        return RestartResult(outcome, turns.record, tuple(turns.outcomes))


def _outcome(
    turns: Turns, nodes: Sequence[Address], first: RestartRecord, stopped: Halt | None, *, is_read: bool
) -> Outcome:
    together = Outcome.of_all([outcome for _, outcome in turns.outcomes])
    changed = bool(turns.commanded) or together.changed
    words = [
        *_progress(turns, nodes, first),
        *(_present_state(turns.watch) if is_read else ["The present state could not be read."]),
        *pauses_in_words(together.pauses),
        *["Not all of its changes are on disk: see `proxydeck diff`."] * (together.saved is False),
    ]
    writers = turns.watch.cluster.writers if is_read else ()
    outcome = replace(together, message=" ".join(words), changed=changed, writers=writers)
    if stopped is None:
        return outcome if changed or turns.record.done != first.done else replace(outcome, status=Status.UNCHANGED)
    outcome = replace(outcome, proxies={}, guards=stopped.guards, clients=stopped.clients)
    if changed or (first.turn and not stopped.guards) or stopped.exit is Exit.DIVERGED:
        message = f"{stopped} {outcome.message} Run `proxydeck restart` again to resume."
        return replace(outcome, status=Status.UNFINISHED, exit=Exit.DIVERGED, message=message)
    return replace(outcome, status=Status.REFUSED, exit=stopped.exit, message=f"{stopped} Nothing was changed.")


def _progress(turns: Turns, nodes: Sequence[Address], first: RestartRecord) -> list[str]:
    groups = {
        "Restarted": [node for node in turns.record.done if node not in first.done],
        "Restarted by an earlier run": [node for node in nodes if node in first.done],
        "Still to do": [node for node in nodes if node not in turns.record.done],
    }
    return [f"{title}: {listing(map(turns.watch.name, group))}." for title, group in groups.items() if group]


def _present_state(watch: ClusterWatch) -> list[str]:
    out = (member for member in watch.cluster.members if member not in watch.cluster.serving)
    return [
        *(f"{m.called} is {'drained' if m.drained else 'out of service'} ({m.state_word})." for m in out),
        f"The writer is {listing(map(watch.name, watch.cluster.writers))}.",
    ]
