"""How far a rolling restart has come. docs/runbooks.md describes the stored form."""

import json
from dataclasses import asdict, dataclass
from enum import Enum
from typing import NamedTuple

from proxydeck.errors import Refused
from proxydeck.model.address import Address
from proxydeck.storage import Damaged, Newer, parsed

VERSION = 1
# A run that has made no progress for this many seconds is not resumed.
RESUMABLE_FOR = 24 * 3600


class TurnStage(str, Enum):
    # The command has yet to run, or has failed.
    DRAINING = "draining"
    # The command has been started, and nobody has seen it end.
    RUNNING = "running"
    # The command has ended, and the node has not yet been seen to restart.
    RAN = "ran"
    RESTARTED = "restarted"


class CommandProcess(NamedTuple):
    host: str
    pid: int


@dataclass(frozen=True)
class Turn:
    """The node that the run has taken out."""

    node: Address
    stage: TurnStage
    # False if somebody else had drained the node, which then stays drained.
    undrain: bool
    # The latest second in which the server can have started before the command, on the node's clock.
    started: int | None = None
    process: CommandProcess | None = None


@dataclass(frozen=True)
class RestartRecord:
    id: str
    # When the run began, and when this record last changed.
    began: float
    at: float
    # A salted hash, which shows whether a repeat has another command.
    command: str
    nodes: tuple[Address, ...]
    # The writers when the run began, for --failback.
    writers: tuple[Address, ...]
    done: tuple[Address, ...] = ()
    turn: Turn | None = None
    finished: bool = False

    def is_resumable(self, now: float) -> bool:
        return not self.finished and bool(self.done or self.turn) and now - self.at < RESUMABLE_FOR


def encode(record: RestartRecord) -> str:
    return json.dumps({"version": VERSION, **asdict(record)})


def decode(text: str | bytes, where: object) -> RestartRecord | None:
    """The record, or None if there is none or it is damaged. Raises Refused if a later release wrote it."""
    try:
        return parsed(text, RestartRecord, VERSION)
    except Newer:
        raise Refused(
            f"A later release of proxydeck wrote the record of the last rolling restart ({where}). "
            "Use that release. Nothing was changed."
        ) from None
    except Damaged:
        return None
