"""The exceptions with which a step ends its action."""

from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.planning.plan import Guard
from proxydeck.errors import Exit
from proxydeck.model.address import Address
from proxydeck.model.sessions import Session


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
    """An error that no step has handled, so anything may be left half done."""

    def __init__(self, message: str) -> None:
        super().__init__(Status.DIVERGED, message)


class Bug(Failure):
    def __init__(self, error: Exception) -> None:
        super().__init__(f"proxydeck has had an internal error ({error!r}). Please report it.")
