"""The steps that free sessions from their connections, undo that afterwards, and wait for clients to leave."""

from collections.abc import Sequence
from dataclasses import dataclass

from proxydeck.actions.planning import session_guards, session_rows
from proxydeck.actions.planning.plan import Step
from proxydeck.actions.planning.session_rows import Rows
from proxydeck.model.edits import Edit, Statement
from proxydeck.rules import temporary_settings


@dataclass(frozen=True)
class FreeSessions(Step):
    """Frees sessions that keep their connections. Each edit is made only if the sessions turn out to need it."""

    # `rows` has every row that the action waits for. `switch` has those that the switch itself waits for.
    rows: Rows
    switch: session_guards.SwitchRows
    # These make ProxySQL show why each session keeps its connection.
    details: tuple[Edit, ...]
    # The `rules` protect insert ids. After them, the `delays` turn the delays off.
    rules: tuple[Edit, ...]
    delays: tuple[Edit, ...]
    # On a proxy with very many sessions the details are costly. They are then on only for the check of insert ids.
    details_once: bool = False

    @property
    def edits(self) -> tuple[Edit, ...]:
        return (*self.details, *self.rules, *self.delays)

    @property
    def title(self) -> str:
        looking = "See which sessions keep their connections"
        return f"{looking}, and turn the auto-increment delay off if they need it" if self.delays else looking

    @property
    def statements(self) -> Sequence[Statement]:
        groups = (self.details, self.rules, self.delays)
        return [each for group in groups for each in temporary_settings.statements(group)]


@dataclass(frozen=True)
class RestoreDelays(Step):
    title = "Put the auto-increment delay back, if it was turned off"
    restores = True
    edits: tuple[Edit, ...]

    @property
    def statements(self) -> Sequence[Statement]:
        return temporary_settings.statements(temporary_settings.delays_of(self.edits), undo=True)


@dataclass(frozen=True)
class RestoreRest(Step):
    """Removes the remaining temporary settings. The executor also does this if the action ends before this step."""

    title = "Remove the temporary settings"
    restores = True
    edits: tuple[Edit, ...]

    @property
    def statements(self) -> Sequence[Statement]:
        rest = [edit for edit in self.edits if edit not in temporary_settings.delays_of(self.edits)]
        modules = dict.fromkeys(edit.module for edit in rest)
        groups = ([edit for edit in rest if edit.module is module] for module in modules)
        return [each for group in groups for each in temporary_settings.statements(group, undo=True)]


@dataclass(frozen=True)
class AwaitIdle(Step):
    """Waits until no client uses some rows: those of a drained node, or of the old writer."""

    resumes = True
    what: str
    rows: session_rows.Rows
    # A node that is to be restarted must have no connection at all. An old writer may keep the connections that the
    # switch did not wait for.
    entirely: bool = True

    @property
    def title(self) -> str:
        return f"Wait until no client uses {self.what}"
