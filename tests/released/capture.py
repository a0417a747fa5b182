"""Writes the surface of the first release to tests/samples/released/. It needs Galera.

git worktree add /tmp/release 31d33c6 && make -C /tmp/release .venv/.installed
python -m tests.released.capture /tmp/release
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from tests.lab import Lab, galera
from tests.lab.host import Site
from tests.released import runs

FOLDER = runs.SAMPLES / "released"
SURFACE = FOLDER / "31d33c6.json"
# The release's own Python runs this, after commands.py.
_NAMES = """
import json
from proxydeck.actions.plan import GUARDS
from proxydeck.connect.sources.given import VARIABLES
from proxydeck.connect.sources.layer import PARSERS
from proxydeck.doctor.checks import CHECKS
from proxydeck.errors import Exit
from proxydeck.themes import loader
from proxydeck.tui import keys
from proxydeck.tui.views import VIEWS

shared = [*keys.MOVING, *keys.TABLE, *keys.CHANGING, *keys.GENERAL, *keys.LIVE, *keys.REPLAY]
actions = {key.action: key.keys.split() for key in (*shared, *(key for view in VIEWS for key in view.keys))}
print(json.dumps({
    "commands": commands(),
    "environment": [f"PROXYDECK_{name.upper()}" for name in VARIABLES],
    "settings": list(PARSERS),
    "exit_codes": {code.name: code.value for code in Exit},
    "guards": list(GUARDS),
    "findings": list(CHECKS),
    "themes": loader.BUILT_IN,
    "theme_styles": loader.NAMES,
    "keys": {**actions, **{f"view_{view.name}": [str(n)] for n, view in enumerate(VIEWS, 1)}},
}))
"""


def capture(release, home):
    for name in ("crash", "misconfigured"):
        shutil.copy(release / "proxydeck" / "recording" / "scenarios" / f"{name}.rec.gz", FOLDER)
    python, command = (release / ".venv" / "bin" / name for name in ("python", "proxydeck"))
    program = Path(__file__).with_name("commands.py").read_text() + _NAMES
    surface = json.loads(subprocess.check_output([python, "-c", program], cwd=release))
    surface["runs"] = {line: runs.observe(command, line, home / "offline") for line in runs.OFFLINE}
    with closing(Site()) as site, closing(galera.Galera(site)) as nodes, closing(Lab(nodes)) as lab:
        lab.reset()
        runs.prepare(lab)
        surface["runs"] |= {line: runs.observe(command, line, home / "live", lab.env) for line in runs.LIVE}
    return surface


def _lines(surface):
    """A line for each command and each run, so that the file stays short."""

    def section(value):
        if not isinstance(value, dict):
            return json.dumps(value)
        return "{\n" + ",\n".join(f"  {json.dumps(key)}: {json.dumps(item)}" for key, item in value.items()) + "\n}"

    return "{\n" + ",\n".join(f"{json.dumps(name)}: {section(value)}" for name, value in surface.items()) + "\n}\n"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["HOME"] = folder
        SURFACE.write_text(_lines(capture(Path(sys.argv[1]).resolve(), Path(folder))))
