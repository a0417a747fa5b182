"""The recordings that ship with proxydeck. `python -m tests.lab.scenarios` makes them."""

from pathlib import Path

from proxydeck.errors import InputError
from proxydeck.model.text import listing
from proxydeck.recording.reader import Recording

FOLDER = Path(__file__).with_name("scenarios")
NAMES = ("crash", "healthy", "maintenance", "donor", "misconfigured", "pinned", "locks", "quorum", "replicas")
DEFAULT = NAMES[0]


def path_of(name: str) -> Path:
    return FOLDER / f"{name}.rec.gz"


def open_demo(name: str = DEFAULT) -> Recording:
    """Open a shipped recording. Its header has the title and two lines of introduction."""
    if name not in NAMES:
        raise InputError(f"There is no scenario {name!r}. Choose from: {listing(NAMES)}.")
    return Recording(path_of(name))
