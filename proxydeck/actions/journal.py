"""The record of actions on this machine: one file each, written before the first statement. See docs/journal.md."""

import fcntl
import getpass
import json
import os
import socket
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

from proxydeck.actions.edits import SERVERS_TABLE, Edit, NodeEdit
from proxydeck.actions.outcome import Status
from proxydeck.actions.plan import Plan
from proxydeck.errors import InputError
from proxydeck.model import catalog
from proxydeck.model.address import Address
from proxydeck.model.catalog import Layer
from proxydeck.model.snapshot import Snapshot

VERSION = 1


@dataclass(frozen=True)
class Entry:
    id: str
    at: float
    who: str
    title: str
    reason: str
    proxies: tuple[Address, ...]
    cluster: int | None
    statements: tuple[str, ...]
    rows: tuple[Edit, ...]
    node_edits: tuple[NodeEdit, ...]
    reverse: tuple[Edit, ...]
    status: Status = Status.UNFINISHED
    message: str = ""
    seconds: float | None = None
    temporary: tuple[Edit, ...] = ()

    @property
    def reminder(self) -> str:
        return f"`{self.title}` ({self.id}) is unfinished. `proxydeck recover` completes or reverts it."

    def concerns(self, snapshot: Snapshot) -> bool:
        """False if the servers that it found are all unknown here: the address, a tunnel's perhaps, led elsewhere."""
        found = {edit.node for edit in self.rows if edit.table == SERVERS_TABLE and edit.before and edit.after}
        known = {row.address for proxy in snapshot.proxies for layer in Layer for row in proxy.servers(layer)}
        return not found or not found.isdisjoint(known)

    @classmethod
    def of(cls, plan: Plan, reason: str, proxies: Collection[Address]) -> "Entry":
        at = time.time()
        name = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime(at))}-{os.urandom(3).hex()}"
        statements = tuple(f"{statement.server}: {statement.shown}" for statement in plan.statements)
        return cls(
            name, at, _who(), plan.title, reason, tuple(proxies), plan.cluster, statements,
            plan.rows, plan.node_edits, plan.reverse, temporary=(*plan.leftovers, *plan.temporary),
        )  # fmt: skip


class Journal:
    def __init__(self, folder: Path | None = None) -> None:
        state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
        self.folder = folder or Path(state) / "proxydeck" / "journal"
        # Files that `entries` had to pass over, with the reason.
        self.unreadable: dict[Path, str] = {}

    def entries(self, proxies: Collection[Address] | None = None, limit: int = 500) -> list[Entry]:
        """The latest entries, oldest first; with `proxies`, those that concern any of them."""
        found = []
        for path in sorted(self.folder.glob("*.jsonl"))[-limit:]:
            try:
                found.append(_read(path))
            except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
                self.unreadable[path] = str(error) if isinstance(error, OSError | _Newer) else "it is damaged"
        found.sort(key=lambda entry: entry.at)
        return [entry for entry in found if proxies is None or not set(proxies).isdisjoint(entry.proxies)]

    def unfinished(self, proxies: Collection[Address]) -> list[Entry]:
        return [entry for entry in self.entries(proxies, limit=50) if entry.status is Status.UNFINISHED]

    @contextmanager
    def running(self, entry: Entry) -> Iterator[None]:
        """Put the entry on disk, and lock it while the action runs: an open entry that is not locked has died."""
        path = self._path(entry.id)
        draft = path.with_suffix(".new")
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            file = open(draft, "x", opener=lambda name, flags: os.open(name, flags, 0o600))  # noqa: SIM115
            fcntl.flock(file, fcntl.LOCK_EX)
            _append(file, _encode(entry))
            draft.rename(path)
            folder = os.open(self.folder, os.O_RDONLY)
            os.fsync(folder)
            os.close(folder)
        except OSError as error:
            raise InputError(
                f"Nothing was changed, because the journal in {self.folder} cannot be written: {error.strerror}. "
                "Free some space or fix its permissions, or set XDG_STATE_HOME to another folder."
            ) from None
        with file:
            yield

    def close(self, entry_id: str, status: Status, message: str, seconds: float | None = None) -> None:
        with self._path(entry_id).open("a") as file:
            # On a line of its own even if the last write was cut short.
            file.write("\n")
            _append(file, {"at": time.time(), "status": status.value, "message": message, "seconds": seconds})

    def _path(self, entry_id: str) -> Path:
        return self.folder / f"{entry_id}.jsonl"


class _Newer(ValueError):
    pass


def _who() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = str(os.getuid())
    sudo = os.environ.get("SUDO_USER")
    return f"{f'{sudo} as ' if sudo and sudo != user else ''}{user}@{socket.gethostname()}"


def _append(file: IO[str], line: dict[str, Any]) -> None:
    file.write(json.dumps(line) + "\n")
    file.flush()
    os.fsync(file.fileno())


def _encode(entry: Entry) -> dict[str, Any]:
    def edits(rows: tuple[Edit, ...]) -> list[dict[str, Any]]:
        return [{"proxy": e.proxy, "table": e.table, "key": e.key, "before": e.before, "after": e.after} for e in rows]

    return {
        "version": VERSION,
        "at": entry.at,
        "who": entry.who,
        "title": entry.title,
        "reason": entry.reason,
        "proxies": entry.proxies,
        "cluster": entry.cluster,
        "statements": entry.statements,
        "rows": edits(entry.rows),
        "nodes": [
            {"node": e.node, "variable": e.variable, "before": e.before, "after": e.after} for e in entry.node_edits
        ],
        "reverse": edits(entry.reverse),
        "temporary": edits(entry.temporary),
    }


def _edit(raw: dict[str, Any]) -> Edit:
    if set(raw["key"]) != set(catalog.KEYS[raw["table"]]):
        raise ValueError("not a key")
    return Edit(Address(*raw["proxy"]), raw["table"], raw["key"], raw["before"], raw["after"])


def _read(path: Path) -> Entry:
    with path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            status = Status.UNFINISHED
        except BlockingIOError:
            status = Status.RUNNING
        first, *rest = file.read().splitlines()
    raw = json.loads(first)
    if raw["version"] > VERSION:
        raise _Newer("a newer proxydeck wrote it")
    entry = Entry(
        path.stem,
        float(raw["at"]),
        str(raw["who"]),
        str(raw["title"]),
        str(raw["reason"]),
        tuple(Address(*proxy) for proxy in raw["proxies"]),
        raw["cluster"],
        tuple(raw["statements"]),
        tuple(map(_edit, raw["rows"])),
        tuple(NodeEdit(Address(*e["node"]), e["variable"], e["before"], e["after"]) for e in raw["nodes"]),
        tuple(map(_edit, raw["reverse"])),
        status,
        temporary=tuple(map(_edit, raw.get("temporary", ()))),
    )
    for line in rest:
        try:
            end = json.loads(line)
        except ValueError:
            continue
        entry = replace(entry, status=Status(end["status"]), message=str(end["message"]), seconds=end["seconds"])
    return entry
