"""A rolling restart, from its plan to its outcome. Like the executor, it has `propose` and `apply`."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from proxydeck.actions.execution.executor import Executor
from proxydeck.actions.execution.halt import Bug
from proxydeck.actions.execution.journal import new_entry
from proxydeck.actions.execution.retries import RetryingNetwork
from proxydeck.actions.execution.run import Progress
from proxydeck.actions.intent import Intent
from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.planning.outcome import Outcome, pauses_in_words
from proxydeck.actions.planning.plan import Context, Guard, Plan
from proxydeck.actions.verbs.recover import Recover
from proxydeck.actions.verbs.restart.actions import RunActions
from proxydeck.actions.verbs.restart.checks import ClusterCheck
from proxydeck.actions.verbs.restart.preview import RestartPreview, cluster_id, cut_off_actions, find_nodes
from proxydeck.actions.verbs.restart.record import RestartRecord
from proxydeck.actions.verbs.restart.request import RestartRequest
from proxydeck.actions.verbs.restart.stopped import Stopped
from proxydeck.actions.verbs.restart.store import RestartStore
from proxydeck.actions.verbs.restart.turns import Turns
from proxydeck.actions.verbs.restart.watching import ClusterWatch
from proxydeck.connect.link import Network
from proxydeck.errors import DeckError, Exit
from proxydeck.model.address import Address
from proxydeck.model.text import listing
from proxydeck.observe.observer import Observer


@dataclass(frozen=True)
class RestartProposal:
    preview: RestartPreview
    record: RestartRecord
    plan: Plan
    store: RestartStore


@dataclass(frozen=True)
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
        store = RestartStore(self._network, proxies, cluster_id(cluster), self._folder)
        check = await ClusterCheck.read(self._network, snapshot, cluster)
        preview = RestartPreview(request, context, check, nodes, *await store.read())
        record = preview.first_record()
        return RestartProposal(preview, record, preview.plan(record), store)

    async def apply(self, proposal: RestartProposal, say: Progress, stop: asyncio.Event) -> RestartResult:
        """Carry out a proposal. To end it early, set `stop`."""
        preview, plan, record, store = proposal.preview, proposal.plan, proposal.record, proposal.store
        request, snapshot, cluster = preview.request, preview.context.snapshot, preview.check.cluster
        if obstacles := plan.obstacles(request.options):
            message = f"Refused by {listing(dict.fromkeys(guard.name for guard in obstacles))}. Nothing was changed."
            return RestartResult(Outcome(Status.REFUSED, Exit.REFUSED, message, writers=plan.writers), record)
        observer = Observer(self._network, self._clock)
        observer.focus = [cluster.definition.writer]
        watch = ClusterWatch(observer, snapshot, cluster, say, stop)
        actions = RunActions(self._executor, request.options, record.mark, say, stop)
        turns = Turns(request, record, store, watch, actions, say, stop, self._clock)
        stopped = None
        try:
            async with store.locked(new_entry(plan, "", snapshot).who):
                if (await store.read()).record != preview.last:
                    raise Stopped.by(
                        Guard("state-changed", "Since the plan was made, another rolling restart has acted.")
                    )
                for entry in cut_off_actions(preview.context.entries, record):
                    say(f"Recovering `{entry.title}`, which was cut off")
                    await actions.do(Recover(entry.id))
                await turns.take_all(preview.nodes)
        except Stopped as error:
            stopped = error
        except DeckError as error:
            stopped = Stopped(str(error), exit=error.exit)
        except Exception as error:
            stopped = Stopped(str(Bug(error)), exit=Exit.DIVERGED)
        is_read = False
        with contextlib.suppress(DeckError, Stopped):
            await watch.read()
            is_read = True
        outcome = _outcome(turns, preview.nodes, record, stopped, is_read=is_read)
        return RestartResult(outcome, turns.record, tuple(actions.outcomes))


def _outcome(
    turns: Turns, nodes: tuple[Address, ...], first: RestartRecord, stopped: Stopped | None, *, is_read: bool
) -> Outcome:
    watch, record, outcomes = turns.watch, turns.record, [outcome for _, outcome in turns.actions.outcomes]
    changed = bool(turns.commanded) or any(outcome.changed for outcome in outcomes)
    writers = watch.cluster.writers if is_read else ()
    groups = {
        "Restarted": [node for node in record.done if node not in first.done],
        "Restarted by an earlier run": [node for node in nodes if node in first.done],
        "Still to do": [node for node in nodes if node not in record.done],
    }
    words = [f"{title}: {listing(map(watch.name, group))}." for title, group in groups.items() if group]
    if is_read:
        out = (member for member in watch.cluster.members if member not in watch.cluster.serving)
        words += (f"{m.called} is {'drained' if m.drained else 'out of service'} ({m.state_word})." for m in out)
        words.append(f"The writer is {listing(map(watch.name, writers))}.")
    else:
        words.append("The present state could not be read.")
    pauses = tuple(pause for outcome in outcomes for pause in outcome.pauses)
    words += pauses_in_words(pauses)
    saved = {outcome.saved for outcome in outcomes} - {None}
    words += ["Not all of its changes are on disk: see `proxydeck diff`."] * (False in saved)
    if stopped is None:
        status, code = Status.DONE if changed or groups["Restarted"] else Status.UNCHANGED, Exit.OK
    elif changed or (first.turn and not stopped.guards) or stopped.exit is Exit.DIVERGED:
        status, code = Status.UNFINISHED, Exit.DIVERGED
        words = [str(stopped), *words, "Run `proxydeck restart` again to resume."]
    else:
        status, code, words = Status.REFUSED, stopped.exit, [str(stopped), "Nothing was changed."]
    return Outcome(
        status,
        code,
        " ".join(words),
        changed,
        writers,
        proxies=outcomes[-1].proxies if outcomes and not stopped else {},
        paused_for=max((outcome.paused_for for outcome in outcomes if outcome.paused_for), default=None),
        ended=tuple(session for outcome in outcomes for session in outcome.ended),
        guards=stopped.guards if stopped else (),
        clients=stopped.clients if stopped else (),
        left=tuple(session for outcome in outcomes for session in outcome.left),
        pauses=pauses,
        saved=all(saved) if saved else None,
    )
