"""The verb that docs/architecture.md gives as an example works as it is written there."""

import re
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Annotated

import typer
from typer.testing import CliRunner

from proxydeck.actions.intent import Intent, NodeName, UserInput
from proxydeck.actions.planning.draft import plan_change
from proxydeck.actions.planning.plan import Context, Plan
from proxydeck.actions.verbs.reweight import parse_weight
from proxydeck.commands import main
from proxydeck.connect import live
from proxydeck.frozen import frozen
from proxydeck.model.config import Server, read_server
from proxydeck.model.edits import Change
from proxydeck.topology import operations_of
from tests.lab import simulate
from tests.lab.host import ROOT

CLASSES = (Change, Context, Intent, Plan, Sequence, Server, UserInput)
FUNCTIONS = (frozen, operations_of, parse_weight, plan_change, read_server)


def test_the_example_becomes_a_command(monkeypatch):
    module = ModuleType("proxydeck.actions.verbs.limit")
    vars(module).update(
        {each.__name__: each for each in (*CLASSES, *FUNCTIONS)}, Annotated=Annotated, NodeName=NodeName
    )
    monkeypatch.setitem(sys.modules, module.__name__, module)
    exec(re.search(r"```python\n(@frozen.*?)```", (ROOT / "docs/architecture.md").read_text(), re.S)[1], vars(module))
    sim, app = simulate(), typer.Typer(cls=main.PasswordSafeGroup)
    monkeypatch.setattr(live, "LiveNetwork", lambda settings: sim)
    app.callback()(lambda: None)
    main._add(app, "limit", "", "verbs.limit.Limit", ["db1 200"])
    result = CliRunner().invoke(app, ["limit", "db3", "200", "--yes", "-h", "proxy1"])
    assert result.exit_code == 0, result
    assert sim.sql("SELECT max_connections FROM disk.mysql_servers WHERE hostname = 'db3'") == [("200",)]
