"""Reads the proxies once, together with the digests that have run lately."""

from proxydeck.model.snapshot import Snapshot
from proxydeck.observe import readings
from proxydeck.observe.observer import Observer


async def read_with_queries(observer: Observer, digest: str | None = None) -> Snapshot:
    others = observer.wanted
    observer.wanted = readings.together([readings.query_counts(every=0, digest=digest)], others)
    try:
        return await observer.read_proxies()
    finally:
        observer.wanted = others
