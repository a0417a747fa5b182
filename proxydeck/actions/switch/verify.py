"""Verifies an action by reading the result back. ProxySQL answers OK whatever happened, so an OK proves nothing."""

import time
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from proxydeck.actions.halt import Halt, WriterFailed
from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.planning.monitor_start import AwaitChecks
from proxydeck.actions.planning.staging import Staging
from proxydeck.actions.planning.steps import Verify
from proxydeck.actions.run import Run
from proxydeck.actions.switch import node_variables
from proxydeck.actions.switch.check_window import phase
from proxydeck.errors import DeckError
from proxydeck.model import drift, quoting
from proxydeck.model.address import Address
from proxydeck.model.config import Kind
from proxydeck.model.monitor import failure
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.text import listing, number, plural
from proxydeck.observe.node import read_state, status_count
from proxydeck.topology.scripted import rewritten_hostgroups

_POLL, _POLL_CHECKS, _POLL_WRITER = 0.05, 0.2, 0.5
# The seconds that the monitor may take to start.
_MONITOR_START = 5
# More connections than the monitor has been seen to keep to one node.
_MONITOR_POOL = 4
# Seconds without a write, while clients are being turned away, after which a writer has failed.
_WRITER_PATIENCE = 1.0
# The errors with which a node turns a client away, whatever it asks: limits, logins, locks, read_only, not ready.
_REFUSALS = (1040, 1044, 1045, 1047, 1129, 1130, 1203, 1226, 1290, 1836, 3118, 4151)
# A refused transaction can still get its BEGIN and its ROLLBACK through.
_STATEMENTS_PER_REFUSAL = 3


class _Counts(NamedTuple):
    """Running totals over all proxies."""

    at: float
    statements: int
    refusals: int
    # The times that a client found no connection and had to wait, in any hostgroup.
    waits: int
    # The transactions that began on the node and were sent to the cluster. None if it cannot be asked.
    commits: int | None


class WriterTrial:
    """Watches a new writer until it is seen to take writes, or seen not to."""

    def __init__(self, run: Run, hostgroup: int, node: Address) -> None:
        self._run = run
        self._hostgroup = hostgroup
        self._node = node
        self._planned = run.snapshot.nodes.get(node)
        # The counts from the last time that the node seemed to work.
        self._since: _Counts | None = None
        self.verdict = f"No write has reached {node} yet, so nothing shows that it accepts the application."
        # Whether clients have been turned away since then, so that the trial must go on.
        self.undecided = False

    async def look(self, snapshot: Snapshot) -> None:
        """Look at the new writer once more, and update the verdict. Raises WriterFailed if it takes no writes."""
        await self._check_fitness(snapshot)
        now = await self._count()
        since = self._since = self._since or now
        statements, refusals = now.statements - since.statements, now.refusals - since.refusals
        committed = now.commits is not None and since.commits is not None and now.commits > since.commits
        if committed:
            self.verdict = f"{self._node} has committed writes since."
        elif statements > _STATEMENTS_PER_REFUSAL * refusals and now.commits is None:
            self.verdict = f"{self._node} has answered statements since."
        works = committed or statements > _STATEMENTS_PER_REFUSAL * refusals
        self.undecided = not works and (refusals > 0 or now.waits > since.waits)
        if not self.undecided:
            self._since = now
        elif now.at - since.at >= _WRITER_PATIENCE:
            turned_away = f"it has turned clients away {plural(refusals, 'time')} (ProxySQL's log has the error)"
            raise WriterFailed(self._node, turned_away if refusals > 0 else "clients are waiting for a connection")

    async def _check_fitness(self, snapshot: Snapshot) -> None:
        link = self._run.network.node(self._node) if self._planned and self._planned.is_member else None
        state = await read_state(link, self._node, snapshot.topology_at(self._node)) if link else None
        last = [checks[-1] for proxy in snapshot.answering if (checks := proxy.checks.get(self._node))]
        if state and not state.error:
            # The limit of connections is not checked here, because a writer may reach it just by being busy.
            why = state.facts.why_not_writer() if state.facts else None
        elif state and all(check.error for check in last):
            why = next(map(failure, last), state.error)
        else:
            recent = (check.facts for check in last if check.facts and check.at > self._began(snapshot))
            why = next(filter(None, (facts.why_not_writer() for facts in recent)), None)
        if why and not self._run.options.overrides & {"target-unhealthy", "target-read-only", "last-writer"}:
            raise WriterFailed(self._node, why.rstrip("."))

    def _began(self, snapshot: Snapshot) -> float:
        """When the trial began, on the proxy's clock.

        An older check may show the node as it was before the action changed it.
        """
        return snapshot.proxy.now - (time.monotonic() - self._since.at if self._since else 0)

    async def _count(self) -> _Counts:
        host, port = self._node
        row = quoting.matching({"hostgroup": self._hostgroup, "srv_host": host, "srv_port": port})
        errors = quoting.matching({"hostgroup": self._hostgroup, "hostname": host, "port": port})
        refused = f"SELECT TOTAL(count_star) FROM {catalog.ERRORS} WHERE {errors} AND errno IN {_REFUSALS}"
        waits = "SELECT Variable_Value FROM stats_mysql_global WHERE Variable_Name = 'ConnPool_get_conn_failure'"
        sql = (
            f"SELECT SUM(Queries), CAST(TOTAL(ConnERR) + ({refused}) AS INT), ({waits}) FROM {catalog.POOL} WHERE {row}"
        )
        tables = await self._run.all(lambda _, proxy: proxy.query(sql))
        counts = ([number(cell) for cell in table.rows[0]] for table in tables.values())
        statements, refusals, waited = map(sum, zip(*counts, strict=True))
        return _Counts(time.monotonic(), statements, refusals, waited, await self._commits())

    async def _commits(self) -> int | None:
        link = self._run.network.node(self._node) if self._planned and self._planned.is_member else None
        counter = self._run.snapshot.topology_at(self._node).commit_counter
        try:
            return await status_count(link, counter) if link and counter else None
        except DeckError:
            return None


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


async def await_checks(step: AwaitChecks, run: Run) -> None:
    def has_checked(proxy: Proxy) -> bool:
        return any(own[-1].at > run.planned(proxy.address).now for own in proxy.checks.values() if own)

    deadline = time.monotonic() + _MONITOR_START + 2 * max(run.planned(each).slowest_round for each in step.proxies)
    while silent := step.proxies - {p.address for p in (await run.read()).answering if has_checked(p)}:
        if time.monotonic() >= deadline:
            raise Halt(
                Status.DIVERGED,
                f"The monitor is on, but {listing(sorted(silent))} has checked no node, so there is NO FAILOVER. "
                "ProxySQL can hang so if the monitor has just been switched off. Switch it off, wait for a minute, "
                "and switch it on again.",
            )
        await run.sleep(_POLL_WRITER)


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
