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
        return [
            each for edits in (self.details, self.rules, self.delays) for each in temporary_settings.statements(edits)
        ]


@dataclass(frozen=True)
class RestoreDelays(Step):
    restores = True
    edits: tuple[Edit, ...]

    @property
    def title(self) -> str:
        return "Put the auto-increment delay back, if it was turned off"

    @property
    def statements(self) -> Sequence[Statement]:
        return temporary_settings.statements(temporary_settings.delays_of(self.edits), undo=True)


@dataclass(frozen=True)
class RestoreRest(Step):
    """Removes the remaining temporary settings. The executor also does this if the action ends before this step."""

    restores = True
    edits: tuple[Edit, ...]

    @property
    def title(self) -> str:
        return "Remove the temporary settings"

    @property
    def statements(self) -> Sequence[Statement]:
        rest = [edit for edit in self.edits if edit not in temporary_settings.delays_of(self.edits)]
        return [each for edit_kind in _by_module(rest) for each in temporary_settings.statements(edit_kind, undo=True)]


def _by_module(edits: Sequence[Edit]) -> list[list[Edit]]:
    return [[edit for edit in edits if edit.module is module] for module in dict.fromkeys(e.module for e in edits)]


@dataclass(frozen=True)
class AwaitIdle(Step):
    """Waits until no client uses some rows: those of a drained node, or of the old writer."""

    what: str
    rows: session_rows.Rows
    # A node that is to be restarted must have no connection at all. An old writer may keep the connections that the
    # switch did not wait for.
    entirely: bool = True

    @property
    def title(self) -> str:
        return f"Wait until no client uses {self.what}"

    @property
    def resumes(self) -> bool:
        return True
