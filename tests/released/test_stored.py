"""Every file and record that commit 31da5e7 stored still opens whole: nothing that it wrote is lost in the reading."""

import json
import shutil

import pytest
import tomli

from proxydeck.actions.records import journal, shared_history
from proxydeck.actions.verbs.export.apply import ApplyFile
from proxydeck.actions.verbs.export.export import export_to
from proxydeck.actions.verbs.export.reader import read_export
from proxydeck.actions.verbs.restart import record
from proxydeck.connect.node_names import NodeNames
from proxydeck.model import weight_tags
from proxydeck.model.address import Address
from proxydeck.model.config import read_server
from proxydeck.observe.observer import Observer
from proxydeck.recording import codec, kept
from proxydeck.recording.joined import open_recording
from proxydeck.settings.files import Remarks
from proxydeck.settings.profiles import read_profiles
from proxydeck.storage import state_folder
from proxydeck.themes import loader
from proxydeck.watch.alerts import Alerts
from tests.actions.conftest import desk_at  # noqa: F401
from tests.recording.helpers import documents
from tests.released.runs import STORED


def lost(stored, today, path=""):
    """The places at which `today` lacks what was stored. It may have more keys, and a later version."""
    if isinstance(stored, dict) and isinstance(today, dict):
        names = stored.keys() - {"version", "format"}
        return [place for name in names for place in lost(stored[name], today.get(name), f"{path}.{name}")]
    if isinstance(stored, list) and isinstance(today, list | tuple) and len(stored) == len(today):
        return [place for pair in zip(stored, today, strict=True) for place in lost(*pair, f"{path}[]")]
    return [] if stored == today else [path]


def stored(name):
    return json.loads((STORED / name).read_text())


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines() if line]


@pytest.mark.parametrize(("opened", "file"), [("recording.rec", "recording.rec"), ("watch", "watch/*.rec")])
def test_a_recording(opened, file):
    [path] = STORED.glob(file)
    frames = list(open_recording(STORED / opened).frames())
    written = [{name: line[name] for name in ("at", "proxies", "nodes")} for line in documents(path)[1:]]
    assert len(frames) > 5 and lost(written, list(map(codec.encode, frames, [codec.NOTHING, *frames]))) == []


def test_the_rest_of_a_watch_folder():
    [part] = kept.parts(STORED / "watch")
    events = [json.loads(kept.event_line(event)) for event in part.events()]
    assert events and lost(lines(part.changes), events) == []
    assert kept.read_manifest(STORED / "watch") == ["proxy1:6032"]
    alerts = Alerts(20)
    alerts.resume(remembered := stored("watch/alerts.json"))
    assert remembered["incidents"] and lost(remembered, alerts.open_incidents()) == []


def test_the_journal(tmp_path):
    folder = shutil.copytree(STORED / "journal", tmp_path / "journal")
    entries = journal.Journal(folder).entries()
    assert sorted(entry.id for entry in entries) == sorted(path.stem for path in folder.iterdir()) and entries
    for entry in entries:
        began, *_, ended = lines(folder / f"{entry.id}.jsonl")
        assert lost(began, journal.encode(entry)) == []
        assert (entry.status.value, entry.message) == (ended["status"], ended["message"])


def test_the_shared_history():
    rows = stored("shared-history.json")
    entries, damaged = shared_history.decode((entry_id, "0", body) for _, _, entry_id, _, body in rows)
    assert rows and not damaged
    for entry, (*_, body) in zip(entries, rows, strict=True):
        today = {**vars(entry), "status": entry.status.value, "moves": entry.footprint.moves_nodes}
        written = {name: value for name, value in json.loads(body).items() if name not in ("at", "sent", "nodes")}
        assert lost(written, today) == []


def test_the_record_of_a_restart():
    found = record.decode((STORED / "restart.json").read_bytes(), "the sample")
    assert found.turn and lost(stored("restart.json"), json.loads(record.encode(found))) == []


async def test_an_export(desk_at, tmp_path):  # noqa: F811
    desk, again = desk_at(empty=True), tmp_path / "again.toml"
    await desk.do(ApplyFile.read(STORED / "export.toml"))
    for name, with_secrets in (("export.toml", True), ("export-no-secrets.toml", False)):
        await export_to(again, Observer(desk.sim, desk.clock), desk.journal, with_secrets=with_secrets)
        assert lost(tomli.loads((STORED / name).read_text()), tomli.loads(again.read_text())) == []
    assert read_export(STORED / "export-no-secrets.toml").tables["mysql_users"][0].left_out == {"password"}


def test_the_marks_in_a_servers_comment():
    row = {"hostgroup_id": "100", "hostname": "db1", "port": "3306", "weight": "0"}
    drained, lowered = (read_server({**row, "comment": comment}) for comment in stored("comments.json"))
    assert (weight_tags.restored(drained).weight, weight_tags.restored(drained).comment) == (800, "")
    assert (weight_tags.failback_weight(lowered), weight_tags.without_failback(lowered).comment) == (1000, "rack B")


def test_the_names_of_nodes():
    state_folder().mkdir(parents=True)
    shutil.copy(STORED / "node-names.json", state_folder())
    assert NodeNames(Address("proxy1", 6032)).recall(Address("db1", 3306)) == "galera-a"


def test_settings():
    profiles = read_profiles(STORED / "config.toml", Remarks())
    prod = profiles.named["prod"]
    assert (profiles.default.value, profiles.shared.value("refresh")) == ("staging", 2)
    assert list(profiles.named) == ["staging", "prod"] and len(prod.value("host")) == 2
    names = ("user", "node_user", "read_only", "label", "theme")
    assert [prod.value(name) for name in names] == ["radmin", "dba", True, "PROD", "light"]
    assert [prod.value(name).words[-1] for name in ("password", "node_password")] == ["proxysql/prod", "galera/prod"]


def test_a_theme():
    loader.user_folder().mkdir(parents=True)
    shutil.copy(STORED / "theme.toml", loader.user_folder())
    styles, base = loader.load("theme").styles, loader.load("light").styles
    own = {name: str(style) for name, style in styles.items() if style != base[name]}
    assert own == {"bar": "on #ffd7d7", "accent": "bold red"}
