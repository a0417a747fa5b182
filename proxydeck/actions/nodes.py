"""Statements for the Galera nodes themselves."""

import asyncio
import contextlib
from collections.abc import Collection

from proxydeck.actions.edits import NodeEdit
from proxydeck.actions.outcome import Halt, Status
from proxydeck.actions.run import Run
from proxydeck.errors import DeckError, LinkError, StatementError
from proxydeck.model.address import Address
from proxydeck.observe.node import last_committed, read_node

_DENIED = 1227
# Percona XtraDB Cluster applies pxc_maint_mode at once, then sleeps for pxc_maint_transition_period before it answers.
_MAINTENANCE_PATIENCE = 0.5


async def set_variable(run: Run, edit: NodeEdit) -> None:
    """Raises LinkError or StatementError, in words for the operator, unless the value was set."""
    link = run.network.node(edit.node)
    if link is None:
        raise LinkError(f"Changing {edit.node} needs a node login. Give --node-user.")
    try:
        patience = _MAINTENANCE_PATIENCE if edit.variable == "pxc_maint_mode" else run.straggle
        await asyncio.wait_for(link.execute(edit.statement().sql), patience)
    except StatementError as error:
        advice = " Give --node-user an account with that privilege." if error.code == _DENIED else ""
        raise StatementError(f"{edit.node} refused to set {edit.variable}: {error}.{advice}", error.code) from None
    except (LinkError, asyncio.TimeoutError):
        # Whether it arrived is unknown. It is read back, never sent again.
        with contextlib.suppress(asyncio.TimeoutError):
            if await asyncio.wait_for(holds(run, edit), run.straggle):
                return
        raise LinkError(f"{edit.node} did not confirm {edit.variable}={edit.after}.") from None


def unconfirmed(run: Run, error: LinkError) -> Halt:
    run.changed = True
    return Halt(Status.UNFINISHED, f"{error} It may yet take effect. Run `proxydeck recover` once the node answers.")


async def holds(run: Run, edit: NodeEdit) -> bool:
    link = run.network.node(edit.node)
    frame = await read_node(link, edit.node, 0) if link else None
    return frame is not None and frame.values.get(edit.variable, "").upper() == edit.after.upper()


class Race:
    """The new writers against where the old ones stood when first asked. Those may go on applying others' writes.

    Only nodes that answered when the plan was made, and belong to one cluster, are compared.
    """

    def __init__(self, run: Run, old: Collection[Address], new: Collection[Address]) -> None:
        self._run = run
        self._states = {node: state for node, state in run.snapshot.nodes.items() if state.is_galera}
        self._old = [node for node in old if node in self._states]
        self._new = [node for node in new if node in self._states and node not in old]
        self._positions: dict[Address, int] = {}
        self.lag: int | None = None

    async def behind(self) -> int:
        """How many transactions the new writers have yet to apply, in one round trip."""
        await asyncio.gather(*map(self._ask, self._new if self.lag is not None else [*self._old, *self._new]))
        at, states = self._positions, self._states
        pairs = ((a, b) for a in self._old for b in self._new if a in at and states[a].uuid == states[b].uuid)
        self.lag = max((at[a] - at[b] for a, b in pairs), default=0)
        return self.lag

    async def _ask(self, node: Address) -> None:
        # An old writer that has died has nothing more to hand over.
        with contextlib.suppress(DeckError) if node in self._old else contextlib.nullcontext():
            if link := self._run.network.node(node):
                self._positions[node] = await last_committed(link)
