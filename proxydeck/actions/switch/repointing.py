"""The last part of a handover: making the other servers replicate from the primary, and seeing that they do."""

import asyncio
import time
from collections.abc import Iterator, Mapping

from proxydeck.actions.halt import Halt, Stuck
from proxydeck.actions.planning import guards
from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.planning.steps import Repoint
from proxydeck.actions.run import Run
from proxydeck.actions.switch import temporary
from proxydeck.actions.switch.server_links import ServerLinks, on_each
from proxydeck.errors import DeckError, StatementError
from proxydeck.model.address import Address
from proxydeck.model.node import SOURCE, NodeState
from proxydeck.model.text import listing
from proxydeck.rules.temporary_settings import patience_with_lag
from proxydeck.topology.replication.dialect import Position
from proxydeck.topology.replication.handover import Handover

_POLL = 0.05
# How often the statements are sent, and for how many seconds an error of a replica may last before it counts.
_TRIES, _ERROR_LASTS = 3, 2.0
_NO_LOGIN = "it needs the replication login. Give --replication-user and PROXYDECK_REPLICATION_PASSWORD"


async def bear_with_lag(run: Run, handover: Handover) -> None:
    """No moment is safe from a check of the lag, because every LOAD of variables starts one."""
    # A plan is refused if a LOAD would take somebody's password with it, but a recovery must go on.
    proxies = (p for p in run.snapshot.answering if p.address in run.proxies and not any(guards.unloaded_passwords(p)))
    edits = (edit for proxy in proxies for edit in patience_with_lag(proxy, handover.nodes))
    if needed := [edit for edit in edits if edit not in run.temporary.edits]:
        await temporary.make_unplanned(run, needed)


async def repoint_followers(run: Run, links: ServerLinks, handover: Handover) -> None:
    """We must have the lock of each of the handover's servers."""
    servers, given = await on_each(handover.nodes, links.server), run.network.replication_login
    primary, former = servers[handover.primary], handover.former
    run.report.replication = ""
    if primary.position.is_read_only:
        raise StatementError(f"{handover.primary} is read-only, so nobody is repointed to it.")

    async def repoint(node: Address) -> None:
        if node == former and primary.dialect.behind(await links.position(handover.primary), servers[node].position):
            raise StatementError(f"{node} has transactions that {handover.primary} lacks, so it is not repointed.")
        await links.send(handover.repointing(node, servers, (given.user, given.password) if given else None))

    await on_each([node for node in handover.nodes if node != handover.primary], repoint)


async def repoint(step: Repoint, run: Run) -> None:
    links = ServerLinks(run)
    try:
        if step.handover.by_command:
            await _verify_command(run, links, step.handover)
        else:
            await _repoint(step, run, links)
    finally:
        await links.close()


async def _repoint(step: Repoint, run: Run, links: ServerLinks) -> None:
    primary, problem = step.handover.primary, None
    await bear_with_lag(run, step.handover)
    for _ in range(_TRIES):
        if not await links.has_claim():
            return
        states = await links.locked_states(step.handover.nodes)
        silent, left = step.handover.silent(states), step.handover.as_of(states)
        if primary in silent:
            raise Stuck(f"The new primary has stopped answering: {states[primary].error}")
        try:
            if any(edit.node != primary for edit in left.outstanding(states)):
                run.commit()
                await repoint_followers(run, links, left)
            problem = await _until_replicating(run, links, left)
            await _leave_source(run, links, left, is_needed=problem is not None)
        except DeckError as error:
            problem = str(error)
            continue
        if problem is None and silent and step.needs_all:
            problem = f"{listing(silent)} does not answer, so it was not seen to replicate from {primary}."
        break
    if problem:
        raise Stuck(problem)
    if left.sources:
        followers = sorted(left.sources)
        run.report.replication = f"{listing(followers)} replicate{'s' * (len(followers) == 1)} from {primary}."


async def _leave_source(run: Run, links: ServerLinks, handover: Handover, *, is_needed: bool) -> None:
    """The primary forgets its own channel, unless that is still needed as a model for the former primary's."""
    servers = await on_each(handover.parties, links.server)
    if statements := list(handover.repointing(handover.primary, servers, None)):
        if is_needed and handover.former and not servers[handover.former].channel:
            return
        run.commit()
        await links.send(statements)


async def _verify_command(run: Run, links: ServerLinks, handover: Handover) -> None:
    if problem := await _until_replicating(run, links, handover):
        raise Halt(Status.DIVERGED, f"{handover.primary} is the primary, but the command has not done all: {problem}")


async def _until_replicating(run: Run, links: ServerLinks, handover: Handover) -> str | None:
    """Wait until each follower has what the primary has now, or has got some of it. Returns what is wrong, or None."""
    goal, began = await links.position(handover.primary), time.monotonic()
    first: dict[Address, Position] = {}
    while True:
        states = await on_each(handover.nodes, links.state)
        problems = dict(_not_following(run, handover, states))
        for node in (node for node in handover.sources if node not in problems):
            position = await links.position(node)
            is_idle = first.setdefault(node, position) == position and not states[node].count("replica_delay")
            if is_idle and links.dialect(node).behind(position, goal):
                problems[node] = "it is connected, but applies nothing"
        is_failing = any(_has_failed(states[node]) for node in problems)
        waited = time.monotonic() - began
        if (
            not problems
            or waited > (_ERROR_LASTS if is_failing else run.options.timeout)
            or (waited > _ERROR_LASTS and run.stop.is_set())
        ):
            sentences = (f"{node} does not replicate from {handover.primary}: {why}." for node, why in problems.items())
            return " ".join(sentences) or None
        await run.renew()
        await asyncio.sleep(_POLL)


def _has_failed(state: NodeState) -> bool:
    """Whether it is not merely connecting, or busy."""
    threads = state.values.get("replica_io", "No"), state.values.get("replica_sql", "No")
    return bool(state.count("replica_errno")) or "No" in threads


def _not_following(run: Run, handover: Handover, states: Mapping[Address, NodeState]) -> Iterator[tuple[Address, str]]:
    for node in (node for node in handover.sources if not handover.follows(node, states)):
        state = states[node]
        if state.error:
            yield node, "it does not answer"
        elif errno := state.count("replica_errno"):
            yield node, f"it has error {errno}, which SHOW REPLICA STATUS there explains"
        elif not state.source or state.has(SOURCE, state.source):
            yield node, f"its source is {state.source or 'nobody'}"
        else:
            lacks_login = node == handover.former and not (handover.by_command or run.network.replication_login)
            yield node, _NO_LOGIN if lacks_login else "its replication is not running"
