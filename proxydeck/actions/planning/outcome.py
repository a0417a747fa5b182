"""How an action ended."""

from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import NamedTuple

from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.planning.plan import Options, Plan
from proxydeck.errors import Exit
from proxydeck.frozen import frozen
from proxydeck.model.address import Address
from proxydeck.model.edits import Guard
from proxydeck.model.sessions import Session
from proxydeck.model.text import listing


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


@frozen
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
    # The first part of `message`: what ended the action early, if anything did.
    why: str = ""

    @classmethod
    def refused(cls, plan: Plan, options: Options) -> "Outcome | None":
        """The outcome of a plan that its guards refuse, or None if they let it through."""
        if not (obstacles := plan.obstacles(options)):
            return None
        message = f"Refused by {listing(dict.fromkeys(guard.name for guard in obstacles))}. Nothing was changed."
        why = " ".join(guard.message for guard in obstacles)
        return cls(Status.REFUSED, Exit.REFUSED, message, writers=plan.writers, why=why)

    @classmethod
    def of_all(cls, parts: Sequence["Outcome"]) -> "Outcome":
        """What several actions have done together, as a success without a message."""
        saved = {part.saved for part in parts} - {None}
        return cls(
            Status.DONE,
            Exit.OK,
            "",
            any(part.changed for part in parts),
            proxies=parts[-1].proxies if parts else {},
            ended=tuple(session for part in parts for session in part.ended),
            left=tuple(session for part in parts for session in part.left),
            pauses=tuple(pause for part in parts for pause in part.pauses),
            saved=all(saved) if saved else None,
        )

    @property
    def paused_for(self) -> float | None:
        """The longest pause, in seconds."""
        return max((pause.seconds for pause in self.pauses), default=None)
