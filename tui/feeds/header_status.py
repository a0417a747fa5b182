"""What the header flags: differences between the configuration layers, and the doctor's findings.

Both are costly, so they are worked out on a feed's worker, and only when they may have changed.
"""

import time
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from proxydeck.health.assessment import Assessment
from proxydeck.health.examine import Report
from proxydeck.model import drift, layers
from proxydeck.model.address import Address
from proxydeck.model.frame import Table
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer, Module

if TYPE_CHECKING:
    from proxydeck.doctor.readiness import Readiness

_TRAFFIC = (catalog.SESSIONS, catalog.SEEN_STATEMENTS)
# The doctor looks again after this many seconds, even if no role and no table has changed. The sessions are read a
# little more often, and where they change, that is the only look.
_ROUTINE_SECONDS = 12
# An examination that takes longer than this many seconds is repeated only so often that it keeps to a share of the
# time. The share is larger while the findings are on screen.
_COSTLY_SECONDS = 0.05
_SHARE, _SHARE_ON_SCREEN = 0.02, 0.2


class ModuleStatus(NamedTuple):
    """One module of one proxy's configuration."""

    proxy: Address
    module: Module
    # The number of entries in each layer.
    sizes: Mapping[Layer, int]
    differences: Sequence[layers.Comparison]


class HeaderStatus(NamedTuple):
    # The names of the modules that are in this state on any of the proxies.
    unsaved: tuple[str, ...] = ()
    not_loaded: tuple[str, ...] = ()
    modules: Sequence[ModuleStatus] = ()
    # None until the doctor has looked for the first time.
    report: Report | None = None
    # Whether a switch would go through, by writer hostgroup, for the clusters on screen.
    readiness: Mapping[int, "Readiness | None"] = {}


class HeaderStatusCache:
    def __init__(self) -> None:
        self.status = HeaderStatus()
        self._compared: object = None
        self._examined: object = None
        # The time of the snapshot that was last examined, when that was done, and how long it took.
        self._moment = self._examined_at = self._cost = 0.0

    def update(self, assessment: Assessment, focus: Collection[int] | None, findings_on_screen: bool) -> HeaderStatus:
        """Bring `status` up to date. `focus` holds the writer hostgroups of the clusters on screen, or None for all."""
        snapshot = assessment.snapshot
        proxies = snapshot.answering or (snapshot.proxy,)
        names = dict.fromkeys((*catalog.KEYS, *(name for proxy in proxies for name in proxy.discovered)))
        tables = _tables(proxies, [layer.value + name for name in names for layer in Layer])
        configuration = [proxy.address for proxy in proxies], tables
        if configuration != self._compared:
            self._compared = configuration
            self._compare_layers(proxies)
        rest = self._cost / (_SHARE_ON_SCREEN if findings_on_screen else _SHARE)
        if self._cost < _COSTLY_SECONDS or time.monotonic() >= self._examined_at + rest:
            states = [member.state_word for cluster in snapshot.clusters for member in cluster.members]
            verdicts = (each.service for each in assessment.clusters.values())
            services = [(each.condition, each.kind) for each in verdicts], assessment.watch.has_rates
            is_due = findings_on_screen or abs(snapshot.at - self._moment) >= _ROUTINE_SECONDS
            answers = len(snapshot.answering), len(snapshot.nodes)
            situation = configuration, states, services, _tables(proxies, _TRAFFIC), focus, answers
            if situation != self._examined or (is_due and snapshot.at != self._moment):
                self._examined, self._moment = situation, snapshot.at
                self._examine(assessment, focus)
        return self.status

    def _compare_layers(self, proxies: Sequence[Proxy]) -> None:
        self.status = self.status._replace(
            unsaved=tuple(dict.fromkeys(name for proxy in proxies for name in drift.unsaved(proxy))),
            not_loaded=tuple(dict.fromkeys(name for proxy in proxies for name in drift.not_loaded(proxy))),
            modules=[
                _module_status(proxy, module)
                for proxy in proxies
                for module in proxy.modules.values()
                if not layers.why_not(proxy, module)
            ],
        )

    def _examine(self, assessment: Assessment, focus: Collection[int] | None) -> None:
        from proxydeck.doctor.readiness import readiness

        started = time.thread_time()
        snapshot, report = assessment.snapshot, assessment.report()
        shown = (cluster for cluster in snapshot.clusters if focus is None or cluster.definition.writer in focus)
        outlooks = {cluster.definition.writer: readiness(snapshot, cluster, report.findings) for cluster in shown}
        self.status = self.status._replace(report=report, readiness=outlooks)
        self._examined_at, self._cost = time.monotonic(), time.thread_time() - started


def _tables(proxies: Sequence[Proxy], names: Sequence[str]) -> list[Table | None]:
    return [proxy.frame.tables.get(name) for proxy in proxies for name in names]


def _module_status(proxy: Proxy, module: Module) -> ModuleStatus:
    sizes = {layer: layers.size(proxy, module, layer) for layer in Layer}
    return ModuleStatus(proxy.address, module, sizes, layers.side_by_side(proxy, module))
