"""The steps that only a recovery has."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from proxydeck.actions.planning.plan import Step
from proxydeck.actions.planning.staging import Layout, deletion, replacement
from proxydeck.model.address import Address
from proxydeck.model.edits import Edit, Statement
from proxydeck.topology.move import RowKey


@dataclass(frozen=True)
class KeepEdits(Step):
    """Records other people's edits on the proxies.

    A recovery sets those edits aside for its LOAD, and they must not be lost if it is cut off too.
    """

    optional = True
    edits: tuple[Edit, ...]

    @property
    def title(self) -> str:
        return "Note the edits that others have made since, so that they are kept"


@dataclass(frozen=True)
class EndPause(Step):
    """Ends a pause that an action left behind.

    The statements depend on runtime at that moment, so a plan does not list them.
    """

    paused: Mapping[Address, dict[RowKey, str | None]]

    @property
    def title(self) -> str:
        return "End the pause"


@dataclass(frozen=True)
class RestoreRows(Step):
    """Replaces the staged rows in memory with the configured ones. It loads nothing."""

    found: Mapping[Address, Layout]
    goals: Mapping[Address, Layout]
    # The edits to tables other than mysql_servers.
    edits: tuple[Edit, ...]

    @property
    def title(self) -> str:
        return "Replace the staged rows in memory with the configured ones"

    @property
    def statements(self) -> Sequence[Statement]:
        changes = (
            (a, change(self.found[a], goal)) for a, goal in self.goals.items() for change in (replacement, deletion)
        )
        return [*(Statement.plain(a, sql) for a, sql in changes if sql), *(edit.statement() for edit in self.edits)]
