"""Waiting for a scheduler script. Nothing on the admin port shows its runs, only what they have done to the rows."""

import time

from proxydeck.actions.execution.halt import Halt
from proxydeck.actions.execution.run import Run
from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.planning.steps.scripts import AwaitScript
from proxydeck.model.cluster import Cluster

_POLL = 0.25
# The script may need several runs, since it retries before it believes a change.
_RUNS = 5


async def await_script(step: AwaitScript, run: Run) -> None:
    patience = max(run.options.timeout, _RUNS * step.script.interval)
    deadline = time.monotonic() + patience
    while True:
        snapshot = await run.read(whole=False)
        clusters = (snapshot.cluster_on(proxy, step.cluster) for proxy in snapshot.answering)
        if (views := list(filter(None, clusters))) and all(_has_acted(step, view) for view in views):
            return
        if time.monotonic() >= deadline:
            message = f"{step.node} has the new setting, but {step.script.name} has not acted on it in {patience:g} s."
            raise Halt(Status.DIVERGED, f"{message} Look at the script's log. `proxydeck undo` takes the setting back.")
        await run.sleep(_POLL)


def _has_acted(step: AwaitScript, cluster: Cluster) -> bool:
    member = cluster.by_address.get(step.node)
    return bool(cluster.writers) and bool(member and member.role.present) == step.serving
