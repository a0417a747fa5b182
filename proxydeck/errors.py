"""Errors meant for the operator, and the exit codes that they end in."""

from enum import Enum, IntEnum


class Exit(IntEnum):
    OK = 0
    FOUND = 1
    BAD_INPUT = 2
    REFUSED = 3
    UNREACHABLE = 4
    DIVERGED = 5


class LinkCause(str, Enum):
    """Why a server could not be asked. Recordings store these values."""

    # Nothing answered, as opposed to a server that turned us away.
    UNREACHABLE = "unreachable"
    # The host said at once that nothing listens there.
    PORT_CLOSED = "port closed"
    LOGIN_REFUSED = "login refused"
    # Our own settings allow no connection without TLS, so none was tried.
    PLAIN_FORBIDDEN = "plain forbidden"
    OTHER = "other"


class DeckError(Exception):
    """An error for the operator. Its message names the cause and the next step, and never contains a password."""

    exit: Exit
    cause = LinkCause.OTHER


class InputError(DeckError):
    """Bad arguments, settings or input file."""

    exit = Exit.BAD_INPUT


class Refused(DeckError):
    """The action was stopped before anything changed."""

    exit = Exit.REFUSED


class LinkError(DeckError):
    """No connection, no login, or no answer in time. A write that ends this way may still have been applied."""

    exit = Exit.UNREACHABLE

    def __init__(self, message: str, cause: LinkCause = LinkCause.OTHER) -> None:
        super().__init__(message)
        self.cause = cause


class StatementError(DeckError):
    """The server answered a statement with an error. The connection is still good."""

    exit = Exit.UNREACHABLE

    def __init__(self, message: str, code: int = 1045) -> None:
        super().__init__(message)
        self.code = code

    @property
    def is_missing_table(self) -> bool:
        """The admin port gives every error the same code, so SQLite's own words are all that shows this."""
        return "no such table" in str(self)
