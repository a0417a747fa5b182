"""Reads the clusters together with how their clients are served, which takes two readings a moment apart."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace

from proxydeck.commands.support import source
from proxydeck.health.assessment import Assessment
from proxydeck.model.client_counts import WaitsFor
from proxydeck.model.snapshot import Snapshot
from proxydeck.observe import readings
from proxydeck.observe.cut_transactions import Limits
from proxydeck.observe.observer import Observer
from proxydeck.observe.service import SHORTEST_WINDOW, ServiceWatch, rules_out_trouble
from proxydeck.observe.traffic import read_traffic
from proxydeck.settings.precedence import Resolver

# This many frames of a recording cover the window over which symptoms are judged, at any usual refresh interval.
_FRAMES = 30
# Between two readings, the proxies are looked at every so many seconds, to find short attempts. One that is slow to
# answer is left alone for this many times as long as its answer took.
_GLANCE_EVERY, _REST_FACTOR = 0.17, 2
# After a sign of trouble, further readings are made so many seconds after the first.
_FURTHER_LOOKS = (1.75, 2.1, 2.45)
# So short a watch can show that a statement has become slow only if its counters are known from the start.
_DIGESTS_AT_FIRST = readings.query_counts(every=60, limit=100, most_mb=8)


def read_service(resolve: Resolver, recording: source.Recorded | None, *, always: bool) -> Assessment:
    """Without `always`, the first reading is enough if it rules trouble out."""
    return _assess(resolve, recording, lambda observer: _read(observer, always))


def read_for_doctor(resolve: Resolver, recording: source.Recorded | None) -> Assessment:
    """Like `read_service`, and the second reading also has the sessions and statements that could block a switch."""
    return _assess(resolve, recording, _read_with_traffic)


def _assess(
    resolve: Resolver, recording: source.Recorded | None, reading: Callable[[Observer], Awaitable[list[Snapshot]]]
) -> Assessment:
    snapshots = source.recorded(recording, last=_FRAMES) if recording else source.live(resolve(), reading)
    watch = ServiceWatch()
    for snapshot in snapshots:
        watch.update(snapshot)
    return Assessment(snapshots[-1], watch, resolve.without_secrets().silence)


async def _glance_until(observer: Observer, due: float) -> None:
    """Wait until that time. The observer remembers what it finds running meanwhile."""
    took = 0.0
    while (rest := max(_GLANCE_EVERY - took, _REST_FACTOR * took)) + took + _GLANCE_EVERY / 2 < due - observer.clock():
        await asyncio.sleep(rest)
        began = observer.clock()
        await observer.read_with_counts(nodes=False)
        took = observer.clock() - began
    await asyncio.sleep(due - observer.clock())


async def _wait_for_window(observer: Observer, first: Snapshot) -> None:
    await _glance_until(observer, _read_at(first) + SHORTEST_WINDOW + 0.05)


async def _read_with_traffic(observer: Observer) -> list[Snapshot]:
    observer.counts_clients = True
    with observer.wanting([_DIGESTS_AT_FIRST]):
        first = (await observer.read()).require_proxy()
    traffic = await read_traffic(observer)
    await _wait_for_window(observer, first)
    observer.wanted = [readings.RULE_HITS]
    second = (await observer.read_with_counts()).with_traffic_of(traffic)
    return await _with_further_looks(observer, [first, await source.print_warnings(observer, second)])


async def _read(observer: Observer, always: bool) -> list[Snapshot]:
    observer.counts_clients = True
    observer.wanted = [_DIGESTS_AT_FIRST]
    first = await observer.with_programs_for_rules(await source.print_warnings(observer, await observer.read()))
    if not (always or _is_paused(first)) and all(map(rules_out_trouble, first.answering)):
        return [first]
    await _wait_for_window(observer, first)
    # So short a watch can miss every attempt of a client that gives up quickly, and the nodes keep those.
    observer.reads_locks = True
    if any(group.waits_for is WaitsFor.CONNECTION for proxy in first.answering for group in proxy.waiting_clients):
        # These show who has the connections.
        observer.wanted = [*observer.wanted, readings.KEEPERS]
    second = replace((await observer.read_with_counts()).require_proxy(), programs=first.programs)
    if _is_paused(second) and not _is_paused(first):
        # The second reading fell into the pause of a planned switch.
        return [first]
    return await _with_further_looks(observer, [first, second])


async def _with_further_looks(observer: Observer, snapshots: list[Snapshot]) -> list[Snapshot]:
    """It takes more than two readings to tell trouble that goes on from a mishap."""
    first, watch = snapshots[0], ServiceWatch()
    for snapshot in snapshots:
        watch.update(snapshot)
    has_signs = watch.has_signs or any(map(Limits.of, first.answering))
    for due in (_read_at(first) + seconds for seconds in _FURTHER_LOOKS if has_signs):
        if observer.clock() > _read_at(first) + _FURTHER_LOOKS[-1]:
            break
        await _glance_until(observer, due)
        latest = (await observer.read_with_counts()).require_proxy()
        if _is_paused(latest) and not _is_paused(first):
            break
        snapshots.append(latest.with_traffic_of(snapshots[1]))
    return snapshots


def _read_at(snapshot: Snapshot) -> float:
    return max(proxy.frame.at for proxy in snapshot.answering)


def _is_paused(snapshot: Snapshot) -> bool:
    return any(cluster.is_pausing for proxy in snapshot.answering for cluster in snapshot.clusters_of(proxy))
