"""Writes tests/samples/released/ with the code of the release, in whose checkout it runs. It needs Galera.

git worktree add ../release 31da5e7 && cp tests/released/*.py ../release/tests/released/
make -C ../release test ARGS=tests/released/capture.py && cp -r ../release/tests/samples/released tests/samples/
"""

import json
import re
import shutil

import pytest

from proxydeck.actions.records import journal
from proxydeck.actions.verbs.drain import Drain
from proxydeck.actions.verbs.export.export import export_to
from proxydeck.actions.verbs.promote import Promote
from proxydeck.actions.verbs.rule import AddRule
from proxydeck.connect.node_names import NodeNames
from proxydeck.model import weight_tags
from proxydeck.observe.observer import Observer
from proxydeck.storage import state_folder
from proxydeck.tui import keys
from proxydeck.tui.screens.catalog import TAB_SCREENS, view_class
from tests.lab.host import ROOT
from tests.lab.lab import COMMAND
from tests.recording.helpers import film, write
from tests.released import runs
from tests.released.commands import commands
from tests.released.names import names
from tests.released.runs import STORED, SURFACE
from tests.restart.conftest import desk_at, operator_at, ops  # noqa: F401
from tests.watch.night import Night


@pytest.mark.parametrize("lab", ["sandbox"], indirect=True)
def test_capture_the_surface(lab, tmp_path):
    shutil.copy(ROOT / "proxydeck/recording/scenarios/locks.rec.gz", runs.FOLDER)
    bindings = (each for view in map(view_class, TAB_SCREENS) for each in (*view.OWN_BINDINGS, *keys.SHARED))
    surface = {"commands": commands(), **names(), "keys": {each.id: each.key.split(",") for each in bindings}}
    surface["runs"] = {line: runs.observe(COMMAND, line, tmp_path / "offline") for line in runs.OFFLINE}
    runs.prepare(lab)
    surface["runs"] |= {line: runs.observe(COMMAND, line, tmp_path / "live", lab.env) for line in runs.LIVE}
    SURFACE.write_text(_lines(surface))


async def test_capture_what_is_stored(ops, monkeypatch):  # noqa: F811
    monkeypatch.setattr(journal, "_who", lambda: "dba@jump1")
    desk, sim = ops.desk, ops.sim
    STORED.mkdir()
    # Users write these two themselves, so the manual's examples stand for them.
    for page, name in (("settings.md", "config.toml"), ("themes.md", "theme.toml")):
        (STORED / name).write_text(re.search("```toml\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)[1])

    await desk.act(AddRule({"match_digest": r"^SELECT .* FROM `reports`", "cache_ttl": "5000"}), reason="slow report")
    await desk.act(Promote("db2"), reason="kernel patch")
    await desk.act(Drain("db3"))
    shutil.copytree(desk.journal.folder, STORED / "journal", ignore=shutil.ignore_patterns("*.lock"))
    _write("shared-history.json", sim.admin.sql("SELECT * FROM disk.proxydeck_history"))

    observer = Observer(sim, desk.clock)
    rows = (await observer.read()).proxy.servers_in([100])
    comments = [row.comment for row in rows if row.comment]
    _write("comments.json", [*comments, weight_tags.awaiting_failback(rows[0]._replace(comment="rack B")).comment])
    await export_to(STORED / "export.toml", observer, desk.journal, with_secrets=True)
    await export_to(STORED / "export-no-secrets.toml", observer, desk.journal, with_secrets=False)

    ops.hosts.instead["db1"] = lambda node: "ended with exit code 1"
    await ops.restart("db1", overrides=["node-out", "last-reader"], exit=5)
    shutil.copy(next(ops.folder.glob("*.json")), STORED / "restart.json")

    NodeNames(sim.proxies[0]).remember(sim.nodes[0].address, "galera-a")
    shutil.copy(state_folder() / "node-names.json", STORED)

    night = await Night().start()
    await night.kill(0, 40)
    night.stop()
    shutil.copytree(night.folder, STORED / "watch")
    write(STORED / "recording.rec", await film(night.sim, 12, {2: night.sim.nodes[0].start}))


def _write(name, document):
    (STORED / name).write_text(json.dumps(document, indent=1) + "\n")


def _lines(surface):
    """A line for each command and each run, so that the file stays short."""

    def section(value):
        if not isinstance(value, dict):
            return json.dumps(value)
        return "{\n" + ",\n".join(f"  {json.dumps(key)}: {json.dumps(item)}" for key, item in value.items()) + "\n}"

    return "{\n" + ",\n".join(f"{json.dumps(name)}: {section(value)}" for name, value in surface.items()) + "\n}\n"
