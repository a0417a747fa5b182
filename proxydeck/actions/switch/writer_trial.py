"""Watching a new writer until it is seen to take writes, or seen not to."""

import time
from typing import NamedTuple

from proxydeck.actions.halt import WriterFailed
from proxydeck.actions.records.claimed import ClaimedProxy
from proxydeck.actions.run import Run
from proxydeck.errors import DeckError
from proxydeck.model import quoting
from proxydeck.model.address import Address
from proxydeck.model.health import failure
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables import catalog
from proxydeck.model.text import number, plural
from proxydeck.observe.node import read_state, status_count

# Seconds without a write, while clients are being turned away, after which a writer has failed.
_PATIENCE = 1.0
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
        elif now.at - since.at >= _PATIENCE:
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

        async def read(_: Address, proxy: ClaimedProxy) -> list[int]:
            return [number(cell) for cell in (await proxy.query(sql)).rows[0]]

        statements, refusals, waited = map(sum, zip(*(await self._run.all(read)).values(), strict=True))
        return _Counts(time.monotonic(), statements, refusals, waited, await self._commits())

    async def _commits(self) -> int | None:
        link = self._run.network.node(self._node) if self._planned and self._planned.is_member else None
        counter = self._run.snapshot.topology_at(self._node).commit_counter
        try:
            return await status_count(link, counter) if link and counter else None
        except DeckError:
            return None
