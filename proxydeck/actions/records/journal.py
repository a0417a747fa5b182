"""The record of actions on this machine: one file each, written before the first statement. See docs/journal.md."""

import fcntl
import getpass
import json
import os
import re
import socket
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import IO, Any, TypedDict

from proxydeck.actions.planning.journal_entry import BY_GUARD, Entry, Status
from proxydeck.actions.planning.plan import Plan
from proxydeck.errors import InputError
from proxydeck.model.address import Address
from proxydeck.model.edits import Edit
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables import catalog, schema
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.secrets import HIDDEN, hide
from proxydeck.storage import Damaged, as_type, parsed, privately, state_folder

VERSION = 1
YEAR_9000 = 221_845_392_000
KEPT_DAYS = 90
# This many of the latest entries are kept whatever their age, so a wrong clock cannot take what `undo` needs.
_ALWAYS_KEPT = 50
# One action deletes no more files than this, so that a large old journal does not hold it up.
_PRUNED_AT_ONCE = 200
# The fields of an entry that are stored under their own names.
_PLAIN = ("at", "who", "title", "reason", "proxies", "cluster", "statements", "closes", "origin", "by_command")
_EDITS = ("rows", "reverse", "temporary", "disk", "lasting", "disk_only")
# A password shorter than this is hidden only as a whole word. Stars inside another word would give it away.
_DISTINCTIVE = 8
# The first group of each pattern is kept, and the rest of the match is hidden.
_PATTERNS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"()(?:\*[0-9A-F]{40}|\$A\$[0-9A-F]{3}\$\S+|0x244124[0-9A-F]+)",
        r"""((?:password|passwd|pwd|secret|token|credentials)["']?\s*[=:]\s*)(?!(?:YES|NO)\))(?:"[^"]*"|'[^']*'|\S+)""",
        r"""(identified\s+(?:with\s+\w+\s+)?(?:by|as)\s+(?:password\s+)?)(?:"[^"]*"|'[^']*'|\S+)""",
        r"(://[^:/\s]*:)[^@\s]+(?=@)",
    )
]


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
        by_command=bool(plan.handover and plan.handover.by_command),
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
            except (OSError, Damaged) as error:
                self.unreadable[path] = str(error)
                continue
            if entry and not entry.status.is_open:
                self._ended[path] = entry.proxies
            if entry and concerns(entry.proxies) and (is_wanted or entry.status.is_open):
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
            with suppress(OSError, Damaged):
                # The file was last written when the action ended, or when it was recovered.
                if path.stat().st_mtime < oldest and not _read(path).status.is_open:
                    path.unlink()
                    deleted += 1
            if deleted == _PRUNED_AT_ONCE:
                return

    def _path(self, entry_id: str) -> Path:
        return self.folder / f"{entry_id}.jsonl"


class _Ending(TypedDict):
    status: Status
    message: str
    seconds: float | None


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
        **{name: getattr(entry, name) for name in _PLAIN},
        **{name: encode_edits(getattr(entry, name)) for name in _EDITS},
        "nodes": list(map(asdict, entry.node_edits)),
    }


def decode_edits(rows: object) -> tuple[Edit, ...]:
    edits = as_type(rows, tuple[Edit, ...])
    for edit in edits:
        # These names go into SQL as they are.
        is_key = edit.key and set(edit.key) == set(catalog.KEYS.get(edit.table, edit.key))
        if not is_key or edit.secrets or not all(map(schema.NAME.fullmatch, (edit.table, *edit.key))):
            raise Damaged("it is damaged")
    return edits


def decode(entry_id: str, raw: Mapping[str, Any], status: Status) -> Entry:
    """Make an entry from its JSON form. Raises Damaged."""
    fields = {name: raw[name] for name in (*_PLAIN, "seal_key") if name in raw}
    entry = as_type({**fields, "id": entry_id, "node_edits": raw.get("nodes"), "rows": (), "reverse": ()}, Entry)
    if not 0 <= entry.at < YEAR_9000 or not raw.keys() >= {"rows", "reverse"}:
        raise Damaged("it is damaged")
    edits: dict[str, Any] = {name: decode_edits(raw.get(name, ())) for name in _EDITS}
    origin = raw.get("origin", _origin_in_words(entry.title, entry.reason))
    return replace(entry, **edits, status=status, origin=origin)


def _origin_in_words(title: str, reason: str) -> str:
    """An entry from before origins were stored shows its own in the words that those releases wrote."""
    restart = re.search(r"rolling restart (\w+)\)?$", reason)
    return restart[1] if restart else BY_GUARD * title.startswith("guard: ")


def _has_ended(path: Path) -> bool:
    """Whether the file's last line is an outcome that ends the entry. This is much quicker than reading the entry."""
    _, _, last = path.read_bytes().rstrip().partition(b"\n")
    try:
        return not parsed(last.rpartition(b"\n")[2], _Ending)["status"].is_open
    except Damaged:
        return False


def _read(path: Path) -> Entry:
    with path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            status = Status.UNFINISHED
        except BlockingIOError:
            status = Status.RUNNING
        first, *rest = file.read().split(b"\n")
    entry = decode(path.stem, parsed(first, dict[str, Any], VERSION), status)
    for line in rest:
        # A line that is not JSON was cut short, and the next one says how the action ended.
        try:
            document = parsed(line, object)
        except Damaged:
            continue
        end = as_type(document, _Ending)
        seconds = end["seconds"] if 0 <= (end["seconds"] or 0) < YEAR_9000 - entry.at else None
        entry = replace(entry, status=end["status"], message=end["message"], seconds=seconds)
    return entry


def secrets_of(plan: Plan) -> set[str]:
    """The passwords that the plan writes.

    One that equals the user's name is left out, because stars in place of the name would tell what it is.
    """
    found = set()
    for edit in plan.rows:
        for secret in edit.secrets.values():
            is_list = (edit.key.get("variable_name") or "").endswith("_credentials")
            logins = [login.partition(":") for login in secret.split(";")] if is_list else []
            found |= {secret, *(password for user, _, password in logins if password != user)} - {*edit.key.values()}
    return found - {""}


def without_secrets(text: str, secrets: Iterable[str] = ()) -> str:
    """The text with stars for those secrets, for password hashes, and for whatever is labelled as a password.

    Other people can read an action's free text on the proxies.
    """
    for secret in sorted(secrets, key=len, reverse=True):
        pattern = re.escape(secret)
        text = re.sub(pattern if len(secret) >= _DISTINCTIVE else rf"(?<![\w-]){pattern}(?![\w-])", HIDDEN, text)
    for labelled in _PATTERNS:
        text = labelled.sub(rf"\1{HIDDEN}", text)
    return hide(text)
