"""The names that scripts and settings files use. This runs on a release's code as well as on today's."""

import re

from proxydeck.actions.planning.plan import GUARDS
from proxydeck.errors import Exit
from proxydeck.health.checks import all_checks
from proxydeck.settings.parsing import PARSERS
from proxydeck.settings.precedence import VARIABLES
from proxydeck.themes import loader
from proxydeck.watch.metrics import HELP
from tests.lab.host import ROOT


def names():
    manual = "".join(page.read_text() for page in sorted((ROOT / "docs").glob("*.md")))
    return {
        "variables_in_the_manual": sorted(set(re.findall("PROXYDECK_[A-Z_]+", manual))),
        "environment": [f"PROXYDECK_{name.upper()}" for name in VARIABLES],
        "settings": list(PARSERS),
        "exit_codes": [f"{code.value} {code.name}" for code in Exit],
        "guards": list(GUARDS),
        "findings": list(all_checks()),
        "metrics": list(HELP),
        "themes": list(loader.BUILT_IN),
        "theme_styles": list(loader.NAMES),
    }
