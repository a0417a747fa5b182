"""Reads the sessions and statements that show which sessions would block a switch."""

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
from proxydeck.observe.stored_programs import programs_of


async def read_traffic(observer: Observer, only: Collection[Address] | None = None) -> Snapshot:
    """The proxies with their sessions and statements, and the nodes' stored programs.

    It reads twice if a session may be pinned only for one short request.
    """
    others, observer.wanted = observer.wanted, readings.TRAFFIC
    try:
        snapshot = await observer.read_proxies(whole=False, only=only)
        programs = await programs_of(observer.network, snapshot)
        if any(map(_needs_second_look, snapshot.answering)):
            await asyncio.sleep(LASTING)
            # The changed `every` makes this a different reading, and a new reading is made at once.
            observer.wanted = (replace(readings.KEEPERS, every=0), readings.SEEN_STATEMENTS)
            snapshot = await observer.read_proxies(whole=False, only=only)
        return replace(snapshot, programs=programs)
    finally:
        observer.wanted = others


def lacks_traffic(snapshot: Snapshot) -> bool:
    """Whether no sessions have been read. False if a verb such as `kill` has already read its own session."""
    return all(catalog.SESSIONS not in proxy.frame.tables for proxy in snapshot.answering)


def _needs_second_look(proxy: Proxy) -> bool:
    young = [session for session in proxy.keepers if not session.lasting]
    needs_delay = any(session.may_keep_insert_id for session in young) and insert_ids.objection(proxy) is not None
    return needs_delay or any(session.pinned for session in young)
