"""Closing a drained row's idle connections, and making sure that none is left."""

from proxydeck.actions import retries
from proxydeck.actions.halt import Halt
from proxydeck.actions.planning import guards
from proxydeck.actions.planning.idle_connections import CloseIdle, pausing
from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.run import Run
from proxydeck.actions.switch import blockers, fence
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables import catalog


async def close_idle(step: CloseIdle, run: Run) -> None:
    """A connection that is being pinged during the pause outlives it, so more than one pause may be needed."""
    planned, why = run.snapshot, f"Some were in use at each of {retries.TRIES} tries."
    if run.urgent:
        return
    try:
        for turn in range(retries.TRIES + 1):
            if step.wait:
                await blockers.await_idle(step.wait, run)
            run.snapshot = await run.read()
            if not any(_has_connections(step, proxy) for proxy in run.snapshot.answering):
                return
            if turn == retries.TRIES:
                break
            if obstacle := await _pause(step, run):
                why = obstacle
            elif not step.wait:
                return
    finally:
        run.snapshot = planned
    raise Halt(Status.DIVERGED, f"The idle connections to {step.nodes} could not be closed. {why}")


def _has_connections(step: CloseIdle, proxy: Proxy) -> bool:
    own = (row for row in proxy.drained_pools if row.key in step.rows[proxy.address])
    return any(row.free or (step.wait and row.used) for row in own)


async def _pause(step: CloseIdle, run: Run) -> str | None:
    """Pause the rows once. Returns why that was not possible, or None."""
    proxies = run.snapshot.answering
    reload = pausing(proxies, step.rows)
    unloaded = (guard for proxy in proxies for guard in guards.unloaded_edits(proxy, catalog.SCHEDULER))
    if reload.postponed and (guard := next(unloaded, None)) and not run.options.waives(guard.name):
        return guard.message
    was_committed = run.committed
    try:
        await fence.load_servers(reload, run)
    except Halt as halt:
        run.check()
        if halt.status not in (Status.REFUSED, Status.ROLLED_BACK):
            raise
        return str(halt)
    finally:
        # This LOAD changes nothing, so it does not make an action count as a change.
        if not was_committed:
            run.take_back_commit()
    return None
