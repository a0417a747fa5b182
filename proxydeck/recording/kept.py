"""The folder in which `watch` keeps the past of a set of proxies. See docs/recording-format.md."""

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from proxydeck.errors import InputError, LinkCause
from proxydeck.model.address import Address
from proxydeck.model.events import Event
from proxydeck.recording import format
from proxydeck.storage import state_folder

VERSION = 1
# Where the systemd unit of the manual keeps its folders. Every account looks here too.
SERVICE_FOLDER = Path("/var/lib/proxydeck/watch")
MANIFEST = "watch.json"
_PART_NAME = re.compile(r"[0-9]{1,13}\.rec")


class KeptPart(NamedTuple):
    """A recording of up to an hour, and beside it the changes that were seen in that time."""

    recording: Path

    @classmethod
    def starting_at(cls, folder: Path, at: float) -> "KeptPart":
        return cls(folder / f"{int(at * 1000)}.rec")

    @property
    def start(self) -> float:
        return int(self.recording.stem) / 1000

    @property
    def changes(self) -> Path:
        return self.recording.with_suffix(".changes")

    def events(self) -> Iterator[Event]:
        """A line that is damaged, or still being written, is left out."""
        with contextlib.suppress(OSError), self.changes.open("rb") as lines:
            for line in lines:
                with contextlib.suppress(ValueError, LookupError, TypeError):
                    yield _read_event(format.load(line))


def own_folder(proxies: Collection[Address]) -> Path:
    """Where this account keeps the past of these proxies."""
    names = sorted(map(str, proxies))
    label = re.sub(r"[^A-Za-z0-9.]+", "-", names[0]).strip("-.")[:40]
    return state_folder() / "watch" / f"{label}-{hashlib.sha256(json.dumps(names).encode()).hexdigest()[:8]}"


def find_folder(proxies: Collection[Address]) -> Path | None:
    """The folder that was written last, of those that can be read and have any of these proxies."""
    wanted = set(map(str, proxies))
    found: list[tuple[float, Path]] = []
    for root in (state_folder() / "watch", SERVICE_FOLDER):
        with contextlib.suppress(OSError):
            for folder in root.iterdir():
                with contextlib.suppress(InputError, OSError):
                    if wanted.intersection(read_manifest(folder)):
                        found += ((part.recording.stat().st_mtime, folder) for part in parts(folder)[-1:])
    return max(found)[1] if found else None


def parts(folder: Path) -> list[KeptPart]:
    """Oldest first."""
    found = (KeptPart(folder / name) for name in os.listdir(folder) if _PART_NAME.fullmatch(name))
    return sorted(found, key=lambda part: part.start)


def manifest(proxies: Collection[Address]) -> bytes:
    return format.dump({"version": VERSION, "proxies": list(map(str, proxies))})


def read_manifest(folder: Path) -> list[str]:
    """The proxies whose past is in the folder."""
    try:
        document = format.load((folder / MANIFEST).read_bytes())
        if format.expect(document["version"], int, "the version") > VERSION:
            raise InputError(f"A later release of proxydeck wrote {folder}. Upgrade proxydeck.")
        return list(map(format.text, document["proxies"]))
    except PermissionError:
        raise InputError(f"Cannot read {folder}: Permission denied. Join its group, or use `watch --share`.") from None
    except (OSError, ValueError, LookupError, TypeError):
        raise InputError(
            f"{folder} is not a folder that `proxydeck watch` kept. Give the path of a recording."
        ) from None


def event_line(event: Event) -> bytes:
    return format.dump({name: value for name, value in event._asdict().items() if value not in (None, "", ())})


def _read_event(document: dict[str, Any]) -> Event:
    def address(pair: Any) -> Address:
        return Address(format.text(pair[0]), format.expect(pair[1], int, "a port"))

    event = Event(
        format.moment(document["at"]),
        format.text(document["kind"]),
        format.text(document["what"]),
        format.text(document.get("why", "")),
        format.expect(document["cluster"], int, "a hostgroup") if "cluster" in document else None,
        address(document["node"]) if "node" in document else None,
        document.get("bad") is True,
        format.moment(document["gap"]) if "gap" in document else None,
        tuple(tuple(map(address, writers)) for writers in document.get("writers", ())),
        address(document["proxy"]) if "proxy" in document else None,
        LinkCause(document["cause"]) if "cause" in document else None,
        document.get("is_retry") is True,
    )
    if event.kind in ("writer", "inferred") and len(event.writers) != 2:
        raise format.Malformed("a change of writer has no writers")
    return event
