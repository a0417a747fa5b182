"""The small files in which `watch` remembers its alerts across a restart."""

import json
import os
from pathlib import Path


def save(path: Path, document: object) -> bool:
    """Replace the file in one step. False if that fails: with a full disk, alerts matter more than their memory."""
    draft = path.with_suffix(".new")
    try:
        draft.touch(0o600)
        draft.write_text(json.dumps(document))
        os.replace(draft, path)
    except OSError:
        return False
    return True
