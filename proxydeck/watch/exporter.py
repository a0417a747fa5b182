"""The duty behind `watch --listen`: it serves the metrics through prometheus-client."""

import contextlib
import copy
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from proxydeck.errors import InputError
from proxydeck.health.assessment import Assessment
from proxydeck.model.address import Address
from proxydeck.model.events import Event
from proxydeck.model.snapshot import Snapshot
from proxydeck.observe.history import History
from proxydeck.watch import metrics
from proxydeck.watch.metrics import Family, Measurement


class Exporter(Collector):
    """A scrape is answered on another thread from the latest snapshot, and asks no server."""

    def __init__(self, history: History, silence: frozenset[str], more: Callable[[], Iterable[Measurement]]) -> None:
        self._history, self._silence, self._more = history, silence, more
        # The latest change of each cluster's writer, and how many there have been.
        self._latest = {event.cluster: event for event in history.events if event.has_new_writer}
        self._counts: Counter[tuple[int | None, str]] = Counter()
        # The writers that each cluster had last, and whether they have failed since.
        self._writers: dict[int | None, tuple[tuple[Address, ...], bool]] = {}
        self._families: Callable[[], list[Family]] = list

    async def __call__(self, snapshot: Snapshot, events: Sequence[Event]) -> None:
        for event in (event for event in events if event.kind == "writer"):
            self._count(event)
        self._latest |= {event.cluster: event for event in events if event.has_new_writer}
        own = [*self._more(), *self._counters(snapshot)]
        service, changes = copy.copy(self._history.service), list(self._latest.values())
        # The doctor examines a snapshot only if somebody scrapes it, and then only once.
        self._families = cache(
            lambda: metrics.families([*metrics.samples(Assessment(snapshot, service, self._silence), changes), *own])
        )

    def collect(self) -> Iterator[Metric]:
        for family in self._families():
            metric = Metric(family.name.removesuffix("_total"), family.help, family.kind)
            for labels, value in family.samples:
                metric.add_sample(family.name, labels, value)
            yield metric

    @contextlib.contextmanager
    def serving(self, address: Address) -> Iterator[None]:
        registry = CollectorRegistry()
        registry.register(self)
        try:
            server, _ = start_http_server(address.port, address.host, registry)
        except OSError as error:
            raise InputError(f"Cannot listen on {address}: {error.strerror}. Give --listen another address.") from None
        with server:
            try:
                yield
            finally:
                server.shutdown()

    def _count(self, change: Event) -> None:
        """A failover by way of no writer at all counts once, and a writer that only comes back does not count."""
        before, after = change.writers
        last, has_failed = self._writers.get(change.cluster, (before, False))
        has_failed |= change.bad
        if after and not set(after) <= set(last):
            self._counts[change.cluster, "failover" if has_failed else "switch"] += 1
        self._writers[change.cluster] = (after, False) if after else (last, has_failed)

    def _counters(self, snapshot: Snapshot) -> Iterator[Measurement]:
        for cluster in (each for each in snapshot.clusters if each.definition.has_writer):
            for kind in ("failover", "switch"):
                count = self._counts[cluster.definition.writer, kind]
                yield Measurement("writer_changes_total", {**metrics.cluster_labels(cluster), "kind": kind}, count)
