"""Verifies an action by reading the result back. ProxySQL answers OK whatever happened, so an OK proves nothing."""

import time
from collections.abc import Collection, Iterator, Sequence

from proxydeck.actions.halt import Halt
from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.planning.staging import Staging
from proxydeck.actions.planning.steps.servers import Verify
from proxydeck.actions.run import Run
from proxydeck.actions.switch import node_variables
from proxydeck.actions.switch.check_window import phase
from proxydeck.actions.switch.writer_trial import WriterTrial
from proxydeck.model import drift
from proxydeck.model.address import Address
from proxydeck.model.config import Kind
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.text import number
from proxydeck.topology.scripts.topology import rewritten_hostgroups

_POLL, _POLL_CHECKS, _POLL_WRITER = 0.05, 0.2, 0.5
# More connections than the monitor has been seen to keep to one node.
_MONITOR_POOL = 4


async def verify(step: Verify, run: Run) -> None:
    trials = [WriterTrial(run, *writer) for writer in step.new_writers() if not run.urgent]
    await _until_confirmed(step, run, trials)
    if delay := max((_sync_delay(proxy) for proxy in run.snapshot.answering), default=0):
        run.say(f"Verifying again in {delay:.0f} s, once the proxies have had time to sync.")
        await run.sleep(delay)
        await _until_confirmed(step, run, trials)
    run.report.verdicts = [trial.verdict for trial in trials]
    for edit in step.node_edits:
        if not await node_variables.has_value(run, edit):
            raise Halt(Status.DIVERGED, f"{edit.node} does not show {edit.variable}={edit.after}. Look at the node.")
        if run.snapshot.topology_at(edit.node).cuts_connections(edit.variable, edit.after):
            await _await_monitor_reconnect(run, edit.node)


async def _until_confirmed(step: Verify, run: Run, trials: Sequence[WriterTrial]) -> None:
    since = run.observer.clock()
    kinds = set(filter(None, (move.check_placing_rows for move in step.moves)))
    kinds |= {run.snapshot.topology_at(node).kind for _, node in step.watched}
    deadline = await _let_jobs_run(step, run) + _patience(run, kinds)
    while True:
        snapshot = await run.read(whole=False)
        run.check()
        for trial in trials:
            await trial.look(snapshot)
        waits = [0.0, *(_wait_for_check(step, proxy, kind, since) for proxy in snapshot.answering for kind in kinds)]
        waits += (_POLL_CHECKS for trial in trials if trial.undecided)
        problems = [] if any(waits) else await _problems(step, run)
        if not any(waits) and not problems:
            return
        if time.monotonic() >= deadline:
            problem = " ".join(problems) or "ProxySQL made no check that could confirm the change."
            raise Halt(Status.DIVERGED, f"{problem} Look at `proxydeck status` and `proxydeck log --changes`.")
        await run.sleep(min(max(*waits, 0.2 if problems else 0), _POLL_WRITER if trials else 1))


async def _let_jobs_run(step: Verify, run: Run) -> float:
    """Wait until any scheduler job has had its say. Returns the time by which it has corrected a run of its own."""
    seconds = max((move.seconds_until_settled(p) for move in step.moves for p in run.snapshot.answering), default=0)
    await run.sleep(seconds)
    # An old run can reopen the old writer, and on a busy host the one that corrects it comes many intervals later.
    return time.monotonic() + (max(seconds, run.options.timeout) if step.scripts else 0)


def _patience(run: Run, kinds: Collection[Kind]) -> float:
    timings = (proxy.timing(kind) for proxy in run.snapshot.answering for kind in kinds)
    return 3 * max((each.interval + each.timeout for each in timings), default=0) + 1


def _wait_for_check(step: Verify, proxy: Proxy, kind: Kind, since: float) -> float:
    """Seconds until it is worth looking again, or 0 if a whole round has begun and ended after `since`."""
    current = phase(proxy, kind)
    if current is None:
        # A definition that has only just been loaded has had no check yet.
        return 0.2 if any(move.final and not move.now for move in step.moves if move.check_placing_rows is kind) else 0
    if proxy.now + current.next_round - current.interval < since + proxy.frame.skew:
        return max(_POLL, current.next_round)
    return 0 if current.settled else _POLL


async def _problems(step: Verify, run: Run) -> list[str]:
    snapshot = await run.read()
    proxies = {proxy.address: proxy for proxy in snapshot.proxies if proxy.address in run.proxies}
    problems = []
    for staging in step.stagings:
        if proxy := proxies.get(staging.proxy):
            prefix = f"On {proxy.address}: " if len(step.stagings) > 1 else ""
            problems += [prefix + problem for problem in _mismatches(step, staging, proxy, run.report.edited_by_others)]
    return problems


def _mismatches(step: Verify, staging: Staging, proxy: Proxy, others: Collection[Address]) -> Iterator[str]:
    for move in staging.moves:
        if step.cluster in (None, move.definition.writer) or set(move.now) != set(move.final):
            yield from move.mismatches(proxy)
    if step.loaded:
        yield from _rows_not_as_loaded(step, staging, proxy, others)


def _rows_not_as_loaded(step: Verify, staging: Staging, proxy: Proxy, others: Collection[Address]) -> Iterator[str]:
    # A member of a ProxySQL Cluster may have its memory rewritten by a sync.
    memory = {row.key: row for row in proxy.servers(Layer.MEMORY)}
    rewritten = rewritten_hostgroups(proxy)
    own = (key for key in staging.touched if key[1] not in others and key[0] not in rewritten)
    if not proxy.members and any(memory.get(key) != staging.after.get(key) for key in own):
        yield "Memory does not have the planned rows."
    for row in (row for row in proxy.servers() if row.address in others and not row.removed):
        before, wanted = staging.fallback.get(row.key), staging.final.get(row.key)
        if wanted and row.weight != wanted.weight and not (before and before.weight == wanted.weight):
            yield f"Somebody else has loaded the weight {row.weight} for {row.address}, not {wanted.weight}."
            break
    found = drift.compare(proxy, catalog.SERVERS, Layer.MEMORY, Layer.RUNTIME)
    for difference in [d for d in found if (d.node or d.subject) not in (*step.unloaded, *others)][:3]:
        yield f"Not at runtime: {difference}."


async def _await_monitor_reconnect(run: Run, node: Address) -> None:
    """Wait until the monitor can reach the node again after ALL_KILL.

    ALL_KILL ends the monitor's pooled connections too, and each of them fails one check. Until they are used up the
    monitor cannot tell what the node says, and an `accept` could not predict the layout.
    """
    interval = max(proxy.slowest_round for proxy in run.snapshot.answering)
    for turn in range(int(_MONITOR_POOL * interval / _POLL_CHECKS)):
        checks = (proxy.checks.get(node) for proxy in (await run.read(whole=False)).answering)
        if not any(own[-1].error and not own[-1].timed_out for own in checks if own):
            return
        if not turn:
            run.say(f"Waiting for ProxySQL's monitor to connect to {node} again.")
        await run.sleep(_POLL_CHECKS)


def _sync_delay(proxy: Proxy) -> float:
    if not proxy.members:
        return 0
    polls = number(proxy.variables().get("admin-cluster_mysql_servers_diffs_before_sync"), 3)
    return (polls + 1) * proxy.seconds("admin-cluster_check_interval_ms", 1000) + 0.5
