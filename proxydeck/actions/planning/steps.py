"""The steps that load and verify a change, as data: a title, and the statements that the step will send.

A LOAD of servers has a pause wherever clients must first leave a row. The steps for sessions, scripts, disk and a
recovery are in the modules that plan them.
"""

from collections.abc import Collection, Iterator, Sequence

from proxydeck.actions.planning import session_rows
from proxydeck.actions.planning.plan import Plan, Step
from proxydeck.actions.planning.session_plan import FreeSessions, SwitchRows
from proxydeck.actions.planning.staging import LOAD, Staging, deletion, over, replacement
from proxydeck.frozen import frozen
from proxydeck.model import drift
from proxydeck.model.address import Address
from proxydeck.model.config import Script
from proxydeck.model.edits import Edit, NodeEdit, SiteCommand, Statement, on_all
from proxydeck.model.node import GROUP_PRIMARY
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables.catalog import Layer, Module
from proxydeck.topology.move import Move
from proxydeck.topology.replication.handover import Handover

_COPIES = {
    (Layer.MEMORY, Layer.RUNTIME): "LOAD {} TO RUNTIME",
    (Layer.DISK, Layer.MEMORY): "LOAD {} FROM DISK",
    (Layer.MEMORY, Layer.DISK): "SAVE {} TO DISK",
    (Layer.RUNTIME, Layer.MEMORY): "SAVE {} FROM RUNTIME",
}
RESTART_TIMERS = "LOAD SCHEDULER TO RUNTIME"


@frozen
class Copy(Step):
    """One LOAD or SAVE, after any edits to memory. Servers go to runtime through `Reload`, never through this."""

    module: Module
    source: Layer
    target: Layer
    # Each proxy, with the memory that it must have when the copy is made.
    proxies: tuple[Proxy, ...]
    edits: tuple[Edit, ...] = ()
    # These edits are made after the copy has been read back.
    afterwards: tuple[Edit, ...] = ()
    # The rows that the plan adds, by name.
    added: frozenset[str] = frozenset()
    # Whether to check memory before the copy. False if the step before has replaced memory, so that its content cannot
    # be predicted.
    checks: bool = True
    # How many seconds to wait first, with traffic running.
    delay: float = 0

    @property
    def title(self) -> str:
        verb = f"After {self.delay:g} s, copy" if self.delay else "Copy"
        return f"{verb} {self.module.name} from {self.source} to {self.target}, and read them back"

    @property
    def resumes(self) -> bool:
        return not self.edits

    @property
    def sql(self) -> str:
        return _COPIES[self.source, self.target].format(self.module.keyword)

    @property
    def put_back(self) -> list[Edit]:
        """The edits that restore the variables which wait for a restart. A LOAD resets them in memory."""
        if not (self.module.prefix and self.target is Layer.RUNTIME):
            return []

        def row(name: str, value: str) -> dict[str, str]:
            return {"variable_name": name, "variable_value": value}

        return [
            Edit.of(proxy.address, self.module.tables[0], row(name, proxy.variables()[name]), row(name, new))
            for proxy in self.proxies
            for name, new in drift.awaiting_restart(proxy).items()
            if name.startswith(self.module.prefix)
        ]

    @property
    def statements(self) -> Sequence[Statement]:
        copies = on_all([proxy.address for proxy in self.proxies], self.sql)
        later = (*self.put_back, *self.afterwards)
        return [*(edit.statement() for edit in self.edits), *copies, *(edit.statement() for edit in later)]


def saves_of(plan: Plan) -> list[Copy]:
    return [step for step in plan.steps if isinstance(step, Copy) and step.target is Layer.DISK]


@frozen
class SetOnNode(Step):
    edit: NodeEdit

    @property
    def title(self) -> str:
        return f"Set {self.edit.variable} on {self.edit.node}"

    @property
    def statements(self) -> Sequence[Statement]:
        return [self.edit.statement()]


@frozen
class Reload(Step):
    stagings: tuple[Staging, ...]
    # Edits to the module's other tables, such as the Galera definitions.
    edits: tuple[Edit, ...] = ()
    # These are made while the node is idle, at a moment when no check can see them before the matching layout is
    # loaded.
    node_edits: tuple[NodeEdit, ...] = ()
    # Edits to those tables that are made after the LOAD, and stay unloaded.
    afterwards: tuple[Edit, ...] = ()
    # The plan's earlier step that frees sessions. It is run again for sessions that appear after it.
    freeing: FreeSessions | None = None
    # The users that take locks in stored programs, which ProxySQL does not see.
    locking_users: frozenset[str] = frozenset()
    # The change of primary that is made in the pause, in place of `node_edits`, and the command that makes it.
    handover: Handover | None = None
    command: SiteCommand | None = None

    @property
    def moves(self) -> list[Move]:
        return [move for staging in self.stagings for move in staging.moves]

    @property
    def pauses(self) -> bool:
        return any(staging.paused for staging in self.stagings)

    @property
    def waits(self) -> bool:
        """Whether the LOAD must wait for clients to leave a row."""
        return any(move.emptied for move in self.moves)

    @property
    def holds_clients(self) -> bool:
        return any(move.holds_clients for move in self.moves)

    @property
    def postponed(self) -> list[Script]:
        """The scheduler scripts that must not run during the pause."""
        return list(dict.fromkeys(script for move in self.moves if move.paused for script in move.scripts))

    @property
    def awaited(self) -> session_rows.Rows:
        return {s.proxy: {key for move in s.moves for key in move.awaited} for s in self.stagings}

    def switch_rows(self, snapshot: Snapshot) -> SwitchRows:
        awaited = self.awaited
        retrying = {p.address for p in snapshot.answering if p.variables().get("mysql-query_retries_on_failure") != "0"}
        staying, retried = {}, {}
        for staging in self.stagings:
            readers = {move.definition.reader for move in staging.moves if staging.proxy in retrying}
            staying[staging.proxy] = [key for key in awaited[staging.proxy] if key in staging.final]
            retried[staging.proxy] = [k for k in awaited[staging.proxy] if k[0] in readers and k not in staging.final]
        demotes = self.handover is not None or any(edit.variable == GROUP_PRIMARY for edit in self.node_edits)
        return SwitchRows(awaited, staying, retried, demotes, self.locking_users)

    @property
    def title(self) -> str:
        if self.handover:
            how = "run the command" if self.command else f"make {self.handover.primary} the primary"
            return f"Pause new transactions, wait for open ones, {how}"
        if any(move.switches for move in self.moves):
            return "Pause new transactions, wait for open ones, switch the writer"
        if self.waits:
            return "Wait for clients to leave the rows being removed, then load the new server roles"
        return "Load the new server roles"

    @property
    def statements(self) -> Sequence[Statement]:
        """The statements that are sent when nothing goes wrong, without the condition that is added to each write."""
        memory = {staging.proxy: staging.before for staging in self.stagings}
        load = on_all(list(memory), LOAD)

        def written(*, final: bool) -> Iterator[Statement]:
            for staging in self.stagings:
                old = memory[staging.proxy]
                memory[staging.proxy] = over(old, staging.final if final else staging.paused_layout(staging.paused))
                if sql := replacement(old, memory[staging.proxy]):
                    yield Statement.plain(staging.proxy, sql)

        found = list(on_all(list(memory), RESTART_TIMERS)) if self.postponed else []
        found += [*written(final=not self.pauses), *(edit.statement() for edit in self.edits)]
        if self.pauses:
            found += [*load, *written(final=True)]
        found += self.handover.up_to_release if self.handover else [edit.statement() for edit in self.node_edits]
        found += load
        for staging in self.stagings:
            restoring = (change(memory[staging.proxy], staging.after) for change in (replacement, deletion))
            found += (Statement.plain(staging.proxy, sql) for sql in restoring if sql)
        return [*found, *(edit.statement() for edit in self.afterwards)]


@frozen
class Repoint(Step):
    """Ends a handover: every server that answers is made to replicate from the primary, and is seen to."""

    is_due_in_any_case = True
    handover: Handover
    statements: Sequence[Statement] = ()
    # Whether the handover stays unfinished while one of its servers does not answer.
    needs_all: bool = True

    @property
    def title(self) -> str:
        first = "Verify that the others" if self.handover.by_command else "Repoint the others, and verify that they"
        return f"{first} replicate from {self.handover.primary}"


@frozen
class Verify(Step):
    """Verifies that the planned layout is still in place after a check that began after the change."""

    stagings: tuple[Staging, ...]
    # The writer hostgroup of the one cluster to look at, or None for all.
    cluster: int | None
    node_edits: tuple[NodeEdit, ...] = ()
    loaded: bool = True
    # The nodes, and the names of other rows, whose memory is meant to differ from runtime.
    unloaded: Collection[object] = ()
    # Further new writers to watch, each with its hostgroup.
    watched: tuple[tuple[int, Address], ...] = ()

    @property
    def title(self) -> str:
        if self.scripts:
            return f"Verify after the next run of {self.scripts[0].name}"
        is_checked = any(move.check_placing_rows for move in self.moves) or not self.moves
        return "Verify after ProxySQL's next check" if is_checked else "Verify"

    @property
    def moves(self) -> list[Move]:
        return [move for staging in self.stagings for move in staging.moves]

    @property
    def scripts(self) -> list[Script]:
        return [script for move in self.moves for script in move.scripts]

    def after_repair(self) -> Step | None:
        """Keep only the watch on the new writers.

        The repair has read the layout back, but may not have seen them take writes.
        """
        writers = tuple(self.new_writers())
        return Verify((), self.cluster, watched=writers) if writers else None

    def new_writers(self) -> list[tuple[int, Address]]:
        writers = ((m.definition.writer, node) for m in self.moves if m.switches and self.loaded for node in m.incoming)
        return sorted({*writers, *self.watched})
