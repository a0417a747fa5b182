"""Whether a proxy's clients give up on their statements, as after a timeout, and on which."""

from collections.abc import Callable
from typing import NamedTuple

from proxydeck.model.frame import Cell, Record
from proxydeck.observe.habits import SILENT_SECONDS, Habits
from proxydeck.observe.sightings import SeenRun, Sightings
from proxydeck.rules.digest_text import shape

# Discarded connections are a sign of trouble for this many seconds after they have begun. After that they are usual.
_NEW_SECONDS = 12
# After this many seconds without one, the next is a new beginning.
_QUIET_SECONDS = 30
# Two runs of a statement that were found this many seconds apart were not held up by the same hiccup.
_ATTEMPTS_APART = 0.5


class GivenUp(NamedTuple):
    last_found: Record
    broken_off: int


class GivingUp:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._gave_up_at = self._discarded_at = self._discards_began_at = -float("inf")
        # By user and shape, the statements that clients give up on again and again.
        self.statements: dict[tuple[Cell, str], GivenUp] = {}

    @property
    def is_certain(self) -> bool:
        return self._clock() - self._gave_up_at < SILENT_SECONDS

    @property
    def is_possible(self) -> bool:
        """Where clients that leave in order cause discards too, only their beginning is a sign."""
        now = self._clock()
        have_begun = now - self._discarded_at < SILENT_SECONDS / 2 and now - self._discards_began_at < _NEW_SECONDS
        return self.is_certain or have_begun

    def forget_if_over(self) -> None:
        if not self.is_certain:
            self.statements = {}

    def note_discards(self, *, are_proof: bool) -> None:
        now = self._clock()
        if now - self._discarded_at >= _QUIET_SECONDS:
            self._discards_began_at = now
        self._discarded_at = now
        if are_proof:
            self._gave_up_at = now

    def has_new_lead(self, sightings: Sightings, habits: Habits, discards: int) -> bool:
        """Whether a run of a stopped statement has just gone with its connection, which the digests could prove."""
        last = (run for run in sightings.runs if run.look == sightings.looks - 1)
        gone = (run for run in last if _has_gone_with_a_connection(run, sightings, discards))
        own = (habits.of(run.row["user"], shape(run.row["info"] or "")) for run in gone)
        return not self.statements and any(habit.has_stopped for habit in own if habit)

    def find_statements(self, sightings: Sightings, habits: Habits, discards: int) -> None:
        """A run was broken off if it is over, the digests have not counted it, and a connection has been discarded.

        That is no single mishap if it is seen again, or if the digests lack several of the statement's usual runs.
        """
        not_ended: dict[tuple[Cell, str], list[SeenRun]] = {}
        for run in sightings.runs:
            if habits.has_not_ended(words := shape(run.row["info"] or ""), run):
                not_ended.setdefault((run.row["user"], words), []).append(run)
        self.statements = {}
        for statement, runs in not_ended.items():
            broken_off = [run for run in runs if _has_gone_with_a_connection(run, sightings, discards)]
            has_stopped = (habit := habits.of(*statement)) and habit.has_stopped
            if broken_off and (has_stopped or runs[-1].at - broken_off[0].at >= _ATTEMPTS_APART):
                self.statements[statement] = GivenUp(runs[-1].row, len(broken_off))
                self._gave_up_at = max(self._gave_up_at, runs[-1].at)


def _has_gone_with_a_connection(run: SeenRun, sightings: Sightings, discards: int) -> bool:
    return run.discards < discards and sightings.is_over(run)
