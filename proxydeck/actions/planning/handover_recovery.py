"""The servers' part in completing or reverting a change of primary that was cut off.

Nothing in the journal says how far it had come. The servers do: once the new primary has been writable, it may have
writes that nobody else has, and the only way back is another handover.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from proxydeck.actions.planning.plan import Options, Step
from proxydeck.actions.planning.steps import Repoint
from proxydeck.frozen import frozen
from proxydeck.model import weight_tags
from proxydeck.model.address import Address
from proxydeck.model.edits import Edit, Guard, NodeEdit, Statement, server_edits, with_node_edits
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.text import listing
from proxydeck.topology.replication.handover import Handover


@frozen
class TakeOver(Step):
    """Leaves one server writable, without a pause. No client is taken from a server that it should be using."""

    is_due_in_any_case = True
    handover: Handover
    # False if the other server was never writable, and so has nothing to hand over.
    waits: bool

    @property
    def title(self) -> str:
        return f"Make {self.handover.primary} the only writable server"

    @property
    def statements(self) -> Sequence[Statement]:
        return [edit.statement() for edit in self.handover.edits if edit.variable == "read_only"]


@frozen
class StayUnfinished(Step):
    title = "Leave the rest for `proxydeck recover`"
    is_due_in_any_case = True
    why: str


@frozen
class HandoverRecovery:
    recorded: Handover
    snapshot: Snapshot
    options: Options
    complete: bool
    # False if every proxy is still paused, so that the new primary has had no client.
    may_be_released: bool

    @cached_property
    def has_happened(self) -> bool:
        return self.recorded.has_happened(self.snapshot.nodes, may_be_released=self.may_be_released)

    @cached_property
    def _goal(self) -> Handover | None:
        """None if the servers are not ours to change."""
        if self.recorded.by_command:
            return None
        return self.recorded if self.complete else self.recorded.reversed()

    @cached_property
    def _left(self) -> Handover | None:
        """The goal, among the servers that answer."""
        return self._goal.as_of(self.snapshot.nodes) if self._goal and not self.why_blocked else None

    @cached_property
    def why_blocked(self) -> str | None:
        if self._goal is None:
            return None
        if not self.snapshot.nodes:
            return "A change of primary is ended on the servers themselves. Give a login with --node-user."
        is_forced = self.options.waives("unseen-nodes") and self._goal.primary not in self._goal.silent(
            self.snapshot.nodes
        )
        return None if is_forced else self._goal.why_blocked(self.snapshot.nodes, may_be_released=self.may_be_released)

    @cached_property
    def _displaces(self) -> bool:
        """Whether a server that may have clients must hand over to another, behind a pause."""
        writable = self.recorded.writable(self.snapshot.nodes)
        return self._left is not None and bool(writable) and self._left.primary not in writable

    @property
    def node_edits(self) -> Sequence[NodeEdit]:
        """The edits that need an ordinary handover."""
        return self._left.edits if self._left and self._displaces else ()

    @property
    def guards(self) -> Iterator[Guard]:
        states, left = self.snapshot.nodes, self._left
        if left and left.former and self._displaces and not states[left.primary].has_working_source:
            message = f"{left.primary} is not replicating, so it cannot get the last writes of {left.former}."
            advice = "" if self.complete else " Use --complete, and then `proxydeck promote`."
            yield Guard("target-unhealthy", message + advice)

    @property
    def conflicts(self) -> list[str]:
        return [edit.subject for edit in self._left.changed_by_others(self.snapshot.nodes)] if self._left else []

    @cached_property
    def first_steps(self) -> list[TakeOver]:
        left = self._left
        if left is None or self._displaces or left.writable(self.snapshot.nodes) == [left.primary]:
            return []
        return [TakeOver(left, waits=self.complete or self.has_happened)]

    def after_first_steps(self, snapshot: Snapshot) -> Snapshot:
        edits = (edit for step in self.first_steps for edit in step.handover.edits if edit.variable == "read_only")
        return with_node_edits(snapshot, edits)

    @cached_property
    def _stranded(self) -> list[Address]:
        """The servers that would come back with the wrong source, or with none."""
        matters = self._goal and self._left and (self.complete or self.has_happened)
        return self.recorded.silent(self.snapshot.nodes) if matters else []

    def drains(self, proxy: Proxy) -> list[Edit]:
        """The stranded would serve old data. Weight 0 also keeps writes from one that starts writable."""
        rows = [row for row in proxy.servers(Layer.MEMORY) if row.address in self._stranded]
        return server_edits(proxy.address, rows, map(weight_tags.drained, rows))

    def drains_in_force(self, proxy: Proxy) -> list[Edit]:
        """The edits that `drains` has made there, in this try or an earlier one."""
        rows = [row for row in proxy.servers(Layer.MEMORY) if row.address in self._stranded]
        return server_edits(proxy.address, map(weight_tags.restored, rows), rows)

    @property
    def notes(self) -> list[str]:
        drained = f"{listing(self._stranded)} does not answer, and is drained. Undrain it once it replicates again."
        return [drained] if self._stranded else []

    @property
    def last_steps(self) -> list[Step]:
        if self.why_blocked:
            return [] if self.options.waives("unseen-nodes") else [StayUnfinished(self.why_blocked)]
        goal, states = self._goal, self.snapshot.nodes
        # A server may also stop answering after this plan is made.
        needs_all = (self.complete or self.has_happened) and not self.options.waives("unseen-nodes")
        awaits = needs_all and bool(self._stranded)
        # A replica that has stopped by itself is not the business of a handover that has repointed nobody.
        is_due = goal and (self.complete or self.has_happened or goal.is_astray(states))
        if goal is None or not (awaits or (is_due and not self._displaces and goal.outstanding(states))):
            return []
        conflicting = () if self.options.waives("changed-since") else goal.changed_by_others(states)
        own = replace(goal, edits=tuple(e for e in goal.edits if all(e.node != each.node for each in conflicting)))
        return [Repoint(own, needs_all=needs_all)] if awaits or own.outstanding(states) else []
