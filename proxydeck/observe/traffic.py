"""Reading what it takes to say which sessions would stand in the way of a switch."""

import asyncio
from collections.abc import Collection
from dataclasses import replace

from proxydeck.model import catalog, insert_ids
from proxydeck.model.address import Address
from proxydeck.model.proxy import Proxy
from proxydeck.model.sessions import LASTING
from proxydeck.model.snapshot import Snapshot
from proxydeck.observe import readings
from proxydeck.observe.observer import Observer


async def read_traffic(observer: Observer, only: Collection[Address] | None = None) -> Snapshot:
    """The proxies with their sessions and statements. It looks twice where a pin may be only a short request's."""
    others, observer.wanted = observer.wanted, readings.TRAFFIC
    try:
        snapshot = await observer.read_proxies(whole=False, only=only)
        if any(map(_undecided, snapshot.answering)):
            await asyncio.sleep(LASTING)
            # A reading that differs from the last one is made at once.
            observer.wanted = (replace(readings.HOLDERS, every=0), readings.SEEN_STATEMENTS)
            snapshot = await observer.read_proxies(whole=False, only=only)
        return snapshot
    finally:
        observer.wanted = others


def lacks_traffic(snapshot: Snapshot) -> bool:
    """False after a verb that is about one session has read that for itself."""
    return all(catalog.SESSIONS not in proxy.frame.tables for proxy in snapshot.answering)


def _undecided(proxy: Proxy) -> bool:
    young = [session for session in proxy.holders if not session.lasting]
    needs_delay = any(session.may_keep_insert_id for session in young) and insert_ids.objection(proxy) is not None
    return needs_delay or any(session.pinned for session in young)
