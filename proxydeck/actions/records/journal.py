"""The record of actions on this machine: one file each, written before the first statement. See docs/journal.md."""

import fcntl
import getpass
import json
import os
import re
import socket
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from proxydeck.actions.planning.journal_entry import BY_GUARD, Entry, Status
from proxydeck.actions.planning.plan import Plan
from proxydeck.actions.records.secret_text import secrets_of, without_secrets
from proxydeck.errors import InputError
from proxydeck.model.address import Address
from proxydeck.model.edits import Edit, NodeEdit
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables import catalog, schema
from proxydeck.model.tables.catalog import Layer
from proxydeck.storage import privately, state_folder

VERSION = 1
# What reading an entry raises when it is not what the journal wrote.
DAMAGE = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)
YEAR_9000 = 221_845_392_000
KEPT_DAYS = 90
# This many of the latest entries are kept whatever their age, so a wrong clock cannot take what `undo` needs.
_ALWAYS_KEPT = 50
# One action deletes no more files than this, so that a large old journal does not hold it up.
_PRUNED_AT_ONCE = 200
_OPEN = (Status.UNFINISHED, Status.RUNNING)


def new_entry(plan: Plan, reason: str, snapshot: Snapshot, origin: str = "") -> Entry:
    """The entry for a plan that is about to be carried out."""
    at = time.time()
    name = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime(at))}-{os.urandom(3).hex()}"
    statements = tuple(f"{statement.server}: {statement.shown}" for statement in plan.statements)
    proxies = {proxy.address: proxy for proxy in snapshot.proxies}
    stored = (replace(edit, after=edit.current(proxies[edit.proxy], Layer.DISK)) for edit in plan.rows)
    title, reason = (without_secrets(text, secrets_of(plan)) for text in (plan.title, reason))
    return Entry(
        name, at, _who(), title, reason, tuple(proxies), plan.cluster, statements,
        plan.rows, plan.node_edits, plan.reverse, temporary=(*plan.leftovers, *plan.temporary),
        disk=tuple(edit for edit in stored if edit.before != edit.after),
        closes=plan.recovery.entry.id if plan.recovery else None, lasting=plan.lasting,
        disk_only=plan.disk_only, seal_key=os.urandom(16).hex(), origin=origin,
    )  # fmt: skip


class Journal:
    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder or state_folder() / "journal"
        # The files that `entries` could not read, with the reason.
        self.unreadable: dict[Path, str] = {}
        # The proxies of each entry that is known to have ended, so that a long-running command reads it only once.
        self._ended: dict[Path, Collection[Address]] = {}

    def entries(self, proxies: Collection[Address] | None = None, limit: int = 500) -> list[Entry]:
        """The latest entries, oldest first; with `proxies`, those that concern any of them.

        An entry that has not ended is always among them, however many have followed it.
        """
        found: list[Entry] = []

        def concerns(own: Collection[Address]) -> bool:
            return proxies is None or not set(proxies).isdisjoint(own)

        for path in sorted(self.folder.glob("*.jsonl"), reverse=True):
            is_wanted = len(found) < limit
            if path in self._ended and not (is_wanted and concerns(self._ended[path])):
                continue
            try:
                entry = _read(path) if is_wanted or not _has_ended(path) else None
            except (OSError, *DAMAGE) as error:
                self.unreadable[path] = str(error) if isinstance(error, OSError | _Newer) else "it is damaged"
                continue
            if entry and entry.status not in _OPEN:
                self._ended[path] = entry.proxies
            if entry and concerns(entry.proxies) and (is_wanted or entry.status in _OPEN):
                found.append(entry)
        return sorted(found, key=lambda entry: (entry.at, entry.id))

    def unfinished(self, proxies: Collection[Address]) -> list[Entry]:
        return [entry for entry in self.entries(proxies, limit=0) if entry.status is Status.UNFINISHED]

    @contextmanager
    def running(self, entry: Entry) -> Iterator[None]:
        """Write the entry to disk, and lock it while the action runs.

        If an open entry is not locked, its action has died.
        """
        path = self._path(entry.id)
        draft = path.with_suffix(".new")
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            file = open(draft, "x", opener=privately)  # noqa: SIM115
            fcntl.flock(file, fcntl.LOCK_EX)
            _append(file, {**encode(entry), "seal_key": entry.seal_key})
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
        """Add the outcome to an entry. An entry that another account began is not in this journal, and is skipped."""
        if not self._path(entry_id).exists():
            return
        with self._path(entry_id).open("a") as file:
            # The outcome must start on a new line, even if the last write was cut short.
            file.write("\n")
            _append(file, {"at": time.time(), "status": status.value, "message": message, "seconds": seconds})

    def prune(self) -> None:
        """Delete the entries that ended more than KEPT_DAYS ago.

        An entry that is unfinished or running stays, and so does a file that cannot be read, which may be either.
        """
        oldest, deleted = time.time() - KEPT_DAYS * 86400, 0
        for path in sorted(self.folder.glob("*.jsonl"))[:-_ALWAYS_KEPT]:
            with suppress(OSError, *DAMAGE):
                # The file was last written when the action ended, or when it was recovered.
                if path.stat().st_mtime < oldest and _read(path).status not in _OPEN:
                    path.unlink()
                    deleted += 1
            if deleted == _PRUNED_AT_ONCE:
                return

    def _path(self, entry_id: str) -> Path:
        return self.folder / f"{entry_id}.jsonl"


class _Newer(ValueError):
    pass


def _who() -> str:
    """`user@host`, or `person as user@host` if somebody has become that user through sudo, doas or su."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = str(os.getuid())
    people = [os.environ.get("SUDO_USER"), os.environ.get("DOAS_USER")]
    # `sudo su -` clears the environment, but the system still knows who logged in.
    with suppress(OSError):
        people.append(os.getlogin())
    person = next((name for name in people if name and name not in (user, "root")), None)
    return f"{f'{person} as ' if person else ''}{user}@{socket.gethostname()}"


def _append(file: IO[str], line: dict[str, Any]) -> None:
    file.write(json.dumps(line) + "\n")
    file.flush()
    os.fsync(file.fileno())


def encode_edits(edits: Iterable[Edit]) -> list[dict[str, Any]]:
    return [{"proxy": e.proxy, "table": e.table, "key": e.key, "before": e.before, "after": e.after} for e in edits]


def encode(entry: Entry) -> dict[str, Any]:
    return {
        "version": VERSION,
        "at": entry.at,
        "who": entry.who,
        "title": entry.title,
        "reason": entry.reason,
        "proxies": entry.proxies,
        "cluster": entry.cluster,
        "statements": entry.statements,
        "rows": encode_edits(entry.rows),
        "nodes": [
            {"node": e.node, "variable": e.variable, "before": e.before, "after": e.after} for e in entry.node_edits
        ],
        "reverse": encode_edits(entry.reverse),
        "temporary": encode_edits(entry.temporary),
        "disk": encode_edits(entry.disk),
        "closes": entry.closes,
        "lasting": encode_edits(entry.lasting),
        "disk_only": encode_edits(entry.disk_only),
        "origin": entry.origin,
    }


def decode_edits(rows: Iterable[dict[str, Any]]) -> tuple[Edit, ...]:
    return tuple(map(_edit, rows))


def _edit(raw: dict[str, Any]) -> Edit:
    key, before, after = (raw[name] and _record(raw[name]) for name in ("key", "before", "after"))
    names = (raw["table"], *key)
    if not key or set(key) != set(catalog.KEYS.get(raw["table"], key)) or not all(map(schema.NAME.fullmatch, names)):
        raise ValueError("not a key")
    return Edit(_address(raw["proxy"]), raw["table"], key, before, after)


def _record(raw: dict[str, Any]) -> dict[str, str | None]:
    return {column: None if cell is None else str(cell) for column, cell in raw.items()}


def _address(raw: list[Any]) -> Address:
    host, port = raw
    return Address(str(host), int(port))


def decode(entry_id: str, raw: dict[str, Any], status: Status) -> Entry:
    """Make an entry from its JSON form. Raises one of DAMAGE if `raw` is not a valid entry."""
    if raw["version"] > VERSION:
        raise _Newer("a newer proxydeck wrote it")
    if not 0 <= raw["at"] < YEAR_9000:
        raise ValueError("not a time")
    nodes = ((_address(e["node"]), str(e["variable"]), str(e["before"]), str(e["after"])) for e in raw["nodes"])
    return Entry(
        entry_id,
        float(raw["at"]),
        str(raw["who"]),
        str(raw["title"]),
        str(raw["reason"]),
        tuple(map(_address, raw["proxies"])),
        None if raw["cluster"] is None else int(raw["cluster"]),
        tuple(map(str, raw["statements"])),
        decode_edits(raw["rows"]),
        tuple(NodeEdit(*values) for values in nodes),
        decode_edits(raw["reverse"]),
        status,
        temporary=decode_edits(raw.get("temporary", ())),
        disk=decode_edits(raw.get("disk", ())),
        closes=str(raw["closes"]) if raw.get("closes") else None,
        lasting=decode_edits(raw.get("lasting", ())),
        disk_only=decode_edits(raw.get("disk_only", ())),
        seal_key=str(raw.get("seal_key", "")),
        origin=str(raw["origin"]) if "origin" in raw else _origin_in_words(raw["title"], raw["reason"]),
    )


def _origin_in_words(title: str, reason: str) -> str:
    """An entry from before origins were stored shows its own in the words that those releases wrote."""
    restart = re.search(r"rolling restart (\w+)\)?$", reason)
    return restart[1] if restart else BY_GUARD * title.startswith("guard: ")


def _has_ended(path: Path) -> bool:
    """Whether the file's last line is an outcome that ends the entry. This is much quicker than reading the entry."""
    _, _, last = path.read_bytes().rstrip().partition(b"\n")
    try:
        return Status(json.loads(last.rpartition(b"\n")[2])["status"]) not in _OPEN
    except DAMAGE:
        return False


def _read(path: Path) -> Entry:
    with path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            status = Status.UNFINISHED
        except BlockingIOError:
            status = Status.RUNNING
        first, *rest = file.read().splitlines()
    entry = decode(path.stem, json.loads(first), status)
    for line in rest:
        try:
            end = json.loads(line)
        except ValueError:
            continue
        seconds = end["seconds"] if 0 <= (end["seconds"] or 0) < YEAR_9000 - entry.at else None
        entry = replace(entry, status=Status(end["status"]), message=str(end["message"]), seconds=seconds)
    return entry
