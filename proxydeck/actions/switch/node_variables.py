"""Changing a node. A statement is sent only once, and a variable is then read back for as long as it takes."""

import asyncio
import contextlib
import time
from collections.abc import Mapping

from proxydeck.actions.halt import Halt
from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.planning.steps import SetOnNode
from proxydeck.actions.run import Run
from proxydeck.connect.link import NodeLink
from proxydeck.errors import Exit, LinkError, StatementError
from proxydeck.model.edits import NodeEdit, Statement
from proxydeck.model.node import GROUP_PRIMARY
from proxydeck.observe.node import read_state

_DENIED = 1227
# Percona XtraDB Cluster enters maintenance at once, and then waits out its transition period before it answers.
_MAINTENANCE_PATIENCE = 0.5
# Seconds for which a node is asked again about a statement that it has not answered.
_LATE = 10.0


async def set_variable(run: Run, edit: NodeEdit, patience: float | None = None) -> None:
    """Set a variable on a node.

    Raises StatementError if the node refused, and LinkError if it is unknown whether the value was set.
    """
    link = run.network.node(edit.node)
    if link is None:
        raise StatementError(f"Changing {edit.node} needs a node login. Give --node-user.")
    await run.all(lambda _, proxy: proxy.ensure_fresh(looked=proxy.last_seen))
    was_committed = run.committed
    run.commit()
    try:
        if run.snapshot.topology_at(edit.node).answers_late(edit.variable):
            patience = _MAINTENANCE_PATIENCE
        elif edit.variable == GROUP_PRIMARY:
            # Nothing can stop the change once it has begun, and clients are best kept waiting until it is done.
            patience = None
        await asyncio.wait_for(link.execute(edit.statement().sql), patience)
    except StatementError as error:
        if not was_committed:
            run.take_back_commit()
        advice = " Give --node-user an account with that privilege." if error.code == _DENIED else ""
        raise StatementError(f"{edit.node} refused to set {edit.variable}: {error}.{advice}", error.code) from None
    except (LinkError, asyncio.TimeoutError):
        with contextlib.suppress(asyncio.TimeoutError):
            if await asyncio.wait_for(has_value(run, edit), patience and min(patience, _MAINTENANCE_PATIENCE)):
                return
        raise _not_confirmed(edit) from None


async def await_variable(run: Run, edit: NodeEdit) -> None:
    """Wait until the node shows the value. A statement that got no answer may still be on its way."""
    end = time.monotonic() + _LATE
    while not await has_value(run, edit):
        if time.monotonic() > end:
            raise unconfirmed(_not_confirmed(edit))
        await run.sleep(0.1)


def _not_confirmed(edit: NodeEdit) -> LinkError:
    return LinkError(f"{edit.node} did not confirm {edit.variable}={edit.after}.")


def unconfirmed(error: LinkError) -> Halt:
    return Halt(Status.UNFINISHED, f"{error} It may still take effect. Run `proxydeck recover` once the node answers.")


async def has_value(run: Run, edit: NodeEdit) -> bool:
    link = run.network.node(edit.node)
    state = await read_state(link, edit.node, run.snapshot.topology_at(edit.node)) if link else None
    return state is not None and not state.error and state.has(edit.variable, edit.after)


async def set_on_node(step: SetOnNode, run: Run) -> None:
    try:
        await set_variable(run, step.edit)
    except StatementError as error:
        status, code = (Status.DIVERGED, Exit.DIVERGED) if run.changed else (Status.REFUSED, Exit.REFUSED)
        raise Halt(status, str(error), code) from None
    except LinkError:
        await await_variable(run, step.edit)


async def send_once(run: Run, statement: Statement, advice: Mapping[int, str]) -> NodeLink:
    """Returns the link on which to read the effect back. `advice` has a sentence for some of the node's errors."""
    link = run.network.node(statement.server)
    assert link
    await run.all(lambda _, proxy: proxy.ensure_fresh(looked=proxy.last_seen))
    try:
        await link.execute(statement.sql)
    except StatementError as error:
        message = f"{statement.server} refused: {str(error).rstrip('.')}. {advice.get(error.code or 0, '')}"
        raise Halt.stop(message.rstrip()) from None
    except LinkError:
        # The statement may have arrived. Reading back tells.
        pass
    run.commit()
    return link
