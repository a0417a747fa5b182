"""The exceptions with which a step ends its action."""

from collections.abc import Awaitable, Sequence

from proxydeck.actions.planning.journal_entry import Status
from proxydeck.errors import DeckError, Exit
from proxydeck.model.address import Address
from proxydeck.model.edits import Guard
from proxydeck.model.sessions import Session


class Halt(Exception):
    """Raised by a step to end the action."""

    def __init__(
        self,
        status: Status,
        message: str,
        exit: Exit = Exit.DIVERGED,
        *,
        guards: Sequence[Guard] = (),
        clients: Sequence[Session] = (),
    ) -> None:
        super().__init__(message)
        self.status = status
        self.exit = exit
        self.guards = tuple(guards)
        self.clients = tuple(clients)

    @classmethod
    def stop(cls, message: str, exit: Exit = Exit.REFUSED) -> "Halt":
        """The step will not go on. That is a refusal with this exit code, unless something has been changed already."""
        return cls(Status.REFUSED, message, exit)

    @classmethod
    def refusal(cls, *guards: Guard, clients: Sequence[Session] = ()) -> "Halt":
        message = " ".join(guard.message for guard in guards)
        return cls(Status.REFUSED, message, Exit.REFUSED, guards=guards, clients=clients)

    @classmethod
    def stale_plan(cls, what: str) -> "Halt":
        return cls.refusal(Guard("state-changed", f"Since the plan was made, {what} Look at a new plan."))


class CutOff(Halt):
    """A proxy has dropped out of the action."""

    def __init__(self, message: str, exit: Exit) -> None:
        super().__init__(Status.REFUSED, message, exit)


class TakenBack(Halt):
    """The action has gone back to where it began, and its message says so."""

    def __init__(self, message: str, exit: Exit = Exit.DIVERGED, clients: Sequence[Session] = ()) -> None:
        super().__init__(Status.ROLLED_BACK, message, exit, clients=clients)


class WriterFailed(Halt):
    """The writer that the action chose takes no writes."""

    def __init__(self, node: Address, why: str) -> None:
        super().__init__(Status.DIVERGED, f"The new writer, {node}, takes no writes: {why}.")
        self.node = node


class Failure(Halt):
    """An error that no step has handled, so anything may be left half done."""

    def __init__(self, message: str) -> None:
        super().__init__(Status.DIVERGED, message)


class Stuck(Failure):
    """A server is not as it should be, and another try will not change that before somebody has looked at it."""


class Overtaken(Halt):
    """The servers have changed as planned, but not within the pause. The proxies' rows have yet to follow."""

    def __init__(self, message: str) -> None:
        super().__init__(Status.DIVERGED, message)


class Bug(Failure):
    def __init__(self, error: Exception) -> None:
        super().__init__(f"proxydeck has had an internal error ({error!r}). Please report it.")


async def halt_of(work: Awaitable[None]) -> Halt | None:
    """Await the work. Returns whatever ended it early as a Halt, or None if it finished."""
    try:
        await work
    except Halt as halt:
        return halt
    except DeckError as error:
        return Failure(str(error))
    except Exception as error:
        return Bug(error)
    return None
