"""Reads the sessions and the recent statements, which show what an action would do to clients."""

import asyncio
from collections.abc import Collection
from dataclasses import replace

from proxydeck.clients.insert_ids import IdEvidence
from proxydeck.model.address import Address
from proxydeck.model.client_counts import STALLED_WAIT
from proxydeck.model.frame import NodeFrame
from proxydeck.model.proxy import Proxy
from proxydeck.model.session_reasons import INSERTED_LATELY
from proxydeck.model.sessions import LASTING, SLOW_REQUEST
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables import catalog
from proxydeck.observe import readings
from proxydeck.observe.node import with_locks
from proxydeck.observe.observer import Observer
from proxydeck.observe.stored_programs import programs_of


async def read_traffic(observer: Observer, only: Collection[Address] | None = None) -> Snapshot:
    """The proxies with their sessions and statements, and the nodes' stored programs.

    It reads again while it is not clear whether a session that would block a switch is only one request.
    """
    with observer.wanting(readings.TRAFFIC):
        snapshot = await observer.read_proxies(whole=False, only=only)
        programs = await programs_of(observer.network, snapshot)
        ids_matter = IdEvidence(replace(snapshot, programs=programs)).objection is not None
        look_again = ids_matter and any(map(_may_keep_ids_for_long, snapshot.answering))
        undecided = _newly_pinned(snapshot)
        for _ in range(round(SLOW_REQUEST / LASTING)):
            if not (look_again or undecided):
                break
            await asyncio.sleep(LASTING)
            # The changed `every` makes this a different reading, and a new reading is made at once.
            observer.wanted = (replace(readings.KEEPERS, every=0), readings.SEEN_STATEMENTS)
            snapshot = await observer.read_proxies(whole=False, only=only)
            look_again, undecided = False, undecided & _newly_pinned(snapshot)
        if any(not s.idle and s.age >= STALLED_WAIT for proxy in snapshot.answering for s in proxy.keepers):
            snapshot = await _with_waiting_clients(observer, only)
        return replace(snapshot, programs=programs)


async def _with_waiting_clients(observer: Observer, only: Collection[Address] | None) -> Snapshot:
    """Long statements may be jobs, which end, or may be held up. The clients' counts tell which."""
    before, observer.counts_clients = observer.counts_clients, True
    try:
        return await observer.read_proxies(whole=False, only=only)
    finally:
        observer.counts_clients = before


async def with_locks_where_clients_wait(observer: Observer, snapshot: Snapshot) -> Snapshot:
    """The snapshot with the own sessions of each node on which statements run. They show what holds those up.

    A statement's age is no guide: its client may have just come back, and an idle proxy does not advance its clock.
    """
    busy = {s.node for proxy in snapshot.answering for s in proxy.keepers if not s.idle}

    async def looked_at(node: NodeFrame) -> NodeFrame:
        link = observer.network.node(node.address) if node.address in busy and not node.error else None
        return await with_locks(link, node, snapshot.topology_at(node.address)) if link else node

    nodes = await asyncio.gather(*map(looked_at, snapshot.frame.nodes))
    return replace(snapshot, frame=replace(snapshot.frame, nodes=tuple(nodes))) if busy else snapshot


def lacks_traffic(snapshot: Snapshot) -> bool:
    """Whether no sessions have been read. False if a verb such as `kill` has already read its own session."""
    return all(catalog.SESSIONS not in proxy.frame.tables for proxy in snapshot.answering)


def _newly_pinned(snapshot: Snapshot) -> set[tuple[Address, int]]:
    return {(proxy.address, s.id) for proxy in snapshot.answering for s in proxy.keepers if s.pinned and not s.staying}


def _may_keep_ids_for_long(proxy: Proxy) -> bool:
    """Whether it takes a second look to tell a pool that inserts from a series of short requests."""
    reasons = proxy.session_reasons
    unsure = {user for user, stays in reasons.connected_users.items() if not stays}
    is_young = any(session.may_keep_insert_id and not session.lasting for session in proxy.keepers)
    return is_young or not unsure.isdisjoint(reasons.inserting_users(proxy.now - INSERTED_LATELY))


async def read_with_queries(observer: Observer, digest: str | None = None, *, whole: bool = True) -> Snapshot:
    with observer.wanting(readings.together([readings.query_counts(every=0, digest=digest)], observer.wanted)):
        return await observer.read_proxies(whole=whole)
