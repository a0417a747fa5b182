"""How an action ended."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.planning.plan import Guard
from proxydeck.errors import Exit
from proxydeck.model.address import Address
from proxydeck.model.sessions import Session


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
