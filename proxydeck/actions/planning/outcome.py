"""How an action ended."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.planning.plan import Guard
from proxydeck.errors import Exit
from proxydeck.model.address import Address
from proxydeck.model.sessions import Session


class Pause(NamedTuple):
    """A stretch of time in which an action made new transactions wait."""

    # In seconds since the epoch.
    began: float
    seconds: float


def pauses_in_words(pauses: Sequence[Pause]) -> list[str]:
    """The sentence that gives the number and the length of the pauses, if there were any."""
    lengths = [pause.seconds * 1000 for pause in pauses]
    if len(lengths) < 2:
        return [f"New transactions were paused once, for {length:.0f} ms." for length in lengths]
    return [
        f"New transactions were paused {len(lengths)} times, for {sum(lengths):.0f} ms in all. "
        f"The longest pause took {max(lengths):.0f} ms."
    ]


@dataclass(frozen=True)
class Outcome:
    status: Status
    exit: Exit
    # Describes the resulting state and, if something went wrong, what to do.
    message: str
    # Whether anything is left different from before.
    changed: bool = False
    # The writers, as read back from the first proxy that answers.
    writers: tuple[Address, ...] = ()
    # Each proxy's state in a few words.
    proxies: Mapping[Address, str] = field(default_factory=dict)
    # The longest pause, in seconds.
    paused_for: float | None = None
    entry: str | None = None
    # The sessions that --kill-after ended.
    ended: tuple[Session, ...] = ()
    # Guards that objected only once the action had started.
    guards: tuple[Guard, ...] = ()
    # The sessions that blocked the action.
    clients: tuple[Session, ...] = ()
    # The sessions that --leave-pinned left on the old writer.
    left: tuple[Session, ...] = ()
    # Every pause, including those that were given up.
    pauses: tuple[Pause, ...] = ()
    # Whether the action's changes were read back from every proxy's disk. None if it has none that could be there.
    saved: bool | None = None
