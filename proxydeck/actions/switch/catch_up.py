"""Checks the new writer just before the release: it must be able to write, and have all that the old one committed."""

import asyncio
import time
from collections.abc import Sequence

from proxydeck.actions.run import Run
from proxydeck.actions.switch import node_variables
from proxydeck.actions.switch.succession import Obstacle, Succession
from proxydeck.errors import DeckError, LinkError, StatementError
from proxydeck.model.address import Address
from proxydeck.model.edits import NodeEdit
from proxydeck.model.node import GROUP_PRIMARY, NodeState
from proxydeck.model.text import plural
from proxydeck.observe.node import read_state, status_count
from proxydeck.topology.move import Move


class CatchUp(Succession):
    """Asks the old and new writers during a pause.

    It asks only nodes that answered when the plan was made, and compares only nodes of the same cluster.
    """

    def __init__(self, run: Run, moves: Sequence[Move], node_edits: Sequence[NodeEdit]) -> None:
        self._node_edits = node_edits
        self._writers = {node for move in moves for node in move.new_writers}
        self._planned = {node: state for node, state in run.snapshot.nodes.items() if state.is_member}
        incoming = [(move, node) for move in moves if move.can_pause_writes for node in move.incoming]
        super().__init__(run, {node for _, node in incoming})
        pairs = {(old, new) for move, new in incoming for old in move.writers if {old, new} <= self._planned.keys()}
        self._pairs = sorted((old, new) for old, new in pairs if self._planned[old].uuid == self._planned[new].uuid)
        # The position of each old writer when it first answered in this pause. It is not read again, because the node
        # may go on applying other nodes' writes.
        self._positions: dict[Address, int] = {}

    def begin(self) -> None:
        self._positions.clear()

    async def ask(self) -> None:
        asked = sorted(self._planned.keys() & self.nodes)
        self.waiting_for = "A node did not answer in time, so the new writer was not seen to be ready."
        old = {old for old, _ in self._pairs if old not in self._positions}
        found, _ = await asyncio.gather(
            asyncio.gather(*map(self._read, asked)), asyncio.gather(*map(self._note_position, old))
        )
        states = dict(zip(asked, found, strict=True))
        problems = ((node, state.why_not_writer()) for node, state in states.items() if self._must_be_writable(node))
        self.cannot_write = next((f"{node} cannot write any more: {why}." for node, why in problems if why), None)
        silent = (f"The new writer does not answer: {state.error}" for state in states.values() if state.error)
        lags = (self._lag(old, states[new]) for old, new in self._pairs)
        self.waiting_for = next(silent, None) or next(filter(None, lags), None)

    async def commit(self, deadline: float, round_trip: float) -> None:
        """If a node does not confirm in time, the switch goes on or goes back, whichever sends that node no writes."""
        for edit in self._node_edits:
            patience = max(deadline - time.monotonic(), 2 * round_trip + 0.3)
            try:
                await node_variables.set_variable(self._run, edit, patience)
            except StatementError as error:
                raise Obstacle(str(error), final=True) from None
            except LinkError as error:
                if edit.node in self._writers:
                    raise node_variables.unconfirmed(error) from None

    async def finish(self, *, is_released: bool) -> None:
        for edit in self._node_edits if is_released else ():
            await node_variables.await_variable(self._run, edit)

    def _must_be_writable(self, node: Address) -> bool:
        """Whether the node could write when the plan was made.

        If it could not, the operator has overridden the guard.
        """
        return not self._as_edited(self._planned[node]).why_not_writer()

    def _lag(self, old: Address, new: NodeState) -> str | None:
        if old in self._positions:
            behind = self._positions[old] - new.position
            return f"{new.address} is still {plural(behind, 'transaction')} behind." if behind > 0 else None
        # A node that has left the cluster has nothing more to hand over, once the others have applied what they got.
        gone = new.cluster_size < self._planned[new.address].cluster_size and not (new.facts and new.facts.queue)
        unknown = f"{old} does not answer, so {new.address} was not seen to have caught up with it."
        return None if gone or self._run.urgent else unknown

    async def _read(self, node: Address) -> NodeState:
        link = self._run.network.node(node)
        assert link
        return self._as_edited(await read_state(link, node, self._run.snapshot.topology_at(node)))

    def _as_edited(self, state: NodeState) -> NodeState:
        own = (edit for edit in self._node_edits if edit.node == state.address or edit.variable == GROUP_PRIMARY)
        edits = {edit.variable: edit.after for edit in own}
        return state if state.error else state.with_values(edits)

    async def _note_position(self, node: Address) -> None:
        link = self._run.network.node(node)
        assert link
        counter = self._run.snapshot.topology_at(node).position_counter
        try:
            # A group has no such counter, and needs none: a new primary applies its backlog before it takes writes.
            self._positions[node] = await status_count(link, counter) if counter else 0
        except DeckError:
            return
