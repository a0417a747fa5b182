"""What the header says beyond a snapshot's own facts. It is costly, so it is worked out again only when due."""

import time
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from proxydeck.model import catalog, drift
from proxydeck.model.catalog import Layer
from proxydeck.model.frame import Table
from proxydeck.model.snapshot import Snapshot

if TYPE_CHECKING:
    from proxydeck.doctor.finding import Finding
    from proxydeck.doctor.readiness import Readiness

_CONFIGURATION = tuple(layer.value + table for table in catalog.KEYS for layer in Layer)
# Seconds after which the doctor looks again although no role and no table has changed.
_ROUTINE = 10
# An examination that takes longer than this is given no more than a share of the time.
_COSTLY, _SHARE = 0.05, 0.02


class Appraisal(NamedTuple):
    # Names of modules, on any of the proxies.
    unsaved: tuple[str, ...] = ()
    not_loaded: tuple[str, ...] = ()
    findings: Sequence["Finding"] = ()
    # Whether a switch would go through, by writer hostgroup, for the clusters on screen.
    readiness: Mapping[int, "Readiness | None"] = {}


class Appraiser:
    def __init__(self, silence: frozenset[str]) -> None:
        self._silence = silence
        self._last = Appraisal()
        self._tables: list[Table | None] = []
        self._examined: object = None
        self._rest_until = 0.0

    def __call__(self, snapshot: Snapshot, focus: Collection[int] | None) -> Appraisal:
        """`focus` holds the writer hostgroups of the clusters on screen. None is all of them."""
        proxies = snapshot.answering or (snapshot.proxy,)
        tables = [proxy.frame.tables.get(name) for proxy in proxies for name in _CONFIGURATION]
        if tables != self._tables:
            self._tables = tables
            self._last = self._last._replace(
                unsaved=tuple(dict.fromkeys(name for proxy in proxies for name in drift.unsaved(proxy))),
                not_loaded=tuple(dict.fromkeys(name for proxy in proxies for name in drift.not_loaded(proxy))),
            )
        if time.monotonic() >= self._rest_until:
            states = [member.galera for cluster in snapshot.clusters for member in cluster.members]
            traffic = [
                p.frame.tables.get(name) for p in proxies for name in (catalog.SESSIONS, catalog.SEEN_STATEMENTS)
            ]
            situation = (
                tables,
                states,
                traffic,
                focus,
                len(snapshot.answering),
                len(snapshot.nodes),
                snapshot.at // _ROUTINE,
            )
            if situation != self._examined:
                self._examined = situation
                self._examine(snapshot, focus)
        return self._last

    def _examine(self, snapshot: Snapshot, focus: Collection[int] | None) -> None:
        from proxydeck.doctor.examine import examine
        from proxydeck.doctor.readiness import readiness

        started = time.thread_time()
        findings = examine(snapshot, self._silence)
        shown = (cluster for cluster in snapshot.clusters if focus is None or cluster.definition.writer in focus)
        outlooks = {cluster.definition.writer: readiness(snapshot, cluster, findings) for cluster in shown}
        self._last = self._last._replace(findings=findings, readiness=outlooks)
        if (cost := time.thread_time() - started) > _COSTLY:
            self._rest_until = time.monotonic() + cost / _SHARE
