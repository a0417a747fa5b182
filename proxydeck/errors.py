"""Errors meant for the operator, and the exit codes that they end in."""

from enum import IntEnum


class Exit(IntEnum):
    OK = 0
    FOUND = 1
    BAD_INPUT = 2
    REFUSED = 3
    UNREACHABLE = 4
    DIVERGED = 5


class DeckError(Exception):
    """An error for the operator. Its message names the cause and the next step, and never contains a password."""

    exit: Exit


class InputError(DeckError):
    """Bad arguments, settings or input file."""

    exit = Exit.BAD_INPUT


class Refused(DeckError):
    """The action was stopped before anything changed."""

    exit = Exit.REFUSED


class LinkError(DeckError):
    """No connection, no login, or no answer in time. A write that ends this way may still have been applied."""

    exit = Exit.UNREACHABLE


class StatementError(DeckError):
    """The server answered a statement with an error. The connection is still good."""

    exit = Exit.UNREACHABLE

    def __init__(self, message: str, code: int = 1045) -> None:
        super().__init__(message)
        self.code = code


def is_unreachable(message: str) -> bool:
    """Whether a LinkError's message says that no server answered, rather than that one turned us away."""
    return message.startswith("Cannot connect to ") or " did not answer" in message or message.endswith(" was lost.")
