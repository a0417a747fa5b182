"""proxydeck's own folders, as the XDG Base Directory Specification places them."""

import os
from collections.abc import Mapping
from pathlib import Path


def state_folder() -> Path:
    return _folder(os.environ.get("XDG_STATE_HOME"), Path.home() / ".local" / "state")


def config_folder(environ: Mapping[str, str], home: Path) -> Path:
    return _folder(environ.get("XDG_CONFIG_HOME"), home / ".config")


def _folder(given: str | None, default: Path) -> Path:
    """A relative path is ignored, as the specification says. It would move with the working folder."""
    return (Path(given) if given and os.path.isabs(given) else default) / "proxydeck"
