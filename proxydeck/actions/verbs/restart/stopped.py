"""The exception that ends a rolling restart early."""

from collections.abc import Sequence

from proxydeck.actions.planning.plan import Guard
from proxydeck.errors import Exit
from proxydeck.model.sessions import Session


class Stopped(Exception):
    """`exit` is the exit code if the run has changed nothing so far."""

    def __init__(
        self, message: str, guards: Sequence[Guard] = (), clients: Sequence[Session] = (), exit: Exit = Exit.REFUSED
    ) -> None:
        super().__init__(message)
        self.guards = tuple(guards)
        self.clients = tuple(clients)
        self.exit = exit

    @classmethod
    def by(cls, *guards: Guard) -> "Stopped":
        return cls(" ".join(guard.message for guard in guards), guards)
