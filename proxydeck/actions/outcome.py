"""How an action ended."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum

from proxydeck.actions.plan import Guard
from proxydeck.errors import Exit
from proxydeck.model.address import Address
from proxydeck.model.sessions import Session


class Status(str, Enum):
    DONE = "done"
    UNCHANGED = "unchanged"
    REFUSED = "refused"
    # Begun, then taken back.
    ROLLED_BACK = "rolled back"
    # Carried out, but what was read back is not what was planned.
    DIVERGED = "diverged"
    # Cut off between two statements: `recover` deals with it.
    UNFINISHED = "unfinished"
    # Only in the journal.
    RUNNING = "running"
    RECOVERED = "recovered"

    def __str__(self) -> str:
        return self.value


@dataclass(frozen=True)
class Outcome:
    status: Status
    exit: Exit
    # What holds now and, unless all is well, what to do.
    message: str
    # Whether anything is left different from before.
    changed: bool = False
    # As read back from the first proxy that answers.
    writers: tuple[Address, ...] = ()
    # Each proxy's state in a few words.
    proxies: Mapping[Address, str] = field(default_factory=dict)
    # The longest time for which new transactions were held.
    held: float | None = None
    entry: str | None = None
    # The sessions that --kill-after ended.
    ended: tuple[Session, ...] = ()
    # Guards that objected only once the action had started.
    guards: tuple[Guard, ...] = ()
    # The sessions that were in the way.
    clients: tuple[Session, ...] = ()
    # The sessions that --leave-pinned left on the old writer.
    left: tuple[Session, ...] = ()


class Halt(Exception):
    """Raised by a step to end the action."""

    def __init__(
        self,
        status: Status,
        message: str,
        exit: Exit = Exit.DIVERGED,
        *,
        guard: Guard | None = None,
        clients: tuple[Session, ...] = (),
    ) -> None:
        super().__init__(message)
        self.status = status
        self.exit = exit
        self.guards = (guard,) if guard else ()
        self.clients = clients

    @classmethod
    def refusal(cls, guard: Guard, clients: tuple[Session, ...] = ()) -> "Halt":
        return cls(Status.REFUSED, guard.message, Exit.REFUSED, guard=guard, clients=clients)

    @classmethod
    def stale_plan(cls, what: str) -> "Halt":
        return cls.refusal(Guard("state-changed", f"Since the plan was made, {what} Look at a new plan."))


class CutOff(Halt):
    """A proxy has dropped out of the action."""

    def __init__(self, message: str, exit: Exit) -> None:
        super().__init__(Status.REFUSED, message, exit)


class WriterFailed(Halt):
    """The writer that the action chose takes no writes."""

    def __init__(self, node: Address, why: str) -> None:
        super().__init__(Status.DIVERGED, f"The new writer, {node}, takes no writes: {why}.")
        self.node = node


class Failure(Halt):
    """An error that no step has dealt with, so that it may have left anything half done."""

    def __init__(self, message: str) -> None:
        super().__init__(Status.DIVERGED, message)


class Bug(Failure):
    def __init__(self, error: Exception) -> None:
        super().__init__(f"proxydeck has met a fault of its own ({error!r}). Please report it.")
