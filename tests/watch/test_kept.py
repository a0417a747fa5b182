"""The rolling recording, and those who read it."""

import json
import random
import shutil
import stat
import time
from contextlib import closing
from dataclasses import replace

import pytest

from proxydeck.errors import InputError, Refused
from proxydeck.model.address import Address
from proxydeck.model.events import Event
from proxydeck.model.frame import Table
from proxydeck.observe.history import History
from proxydeck.observe.incidents import incidents
from proxydeck.recording import kept
from proxydeck.recording.joined import JoinedRecording, past_before
from proxydeck.recording.player import Player
from proxydeck.recording.rolling import Keep, RollingRecording
from proxydeck.settings.values import Settings
from proxydeck.tui.feeds.base import Worker
from proxydeck.tui.feeds.live import LiveFeed, Simulated
from proxydeck.watch.alerts import Alerts
from tests.lab import DBA
from tests.lab.host import ROOT
from tests.recording.helpers import invoke, with_tables

SAMPLE = ROOT / "tests/samples/watch-v1"


def size_of(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


async def seen_by_a_new_reader(night):
    history, present = History(), await night.observer.read()
    past_before(present, kept.find_folder(night.sim.proxies), history, 10)
    history.update(present)
    return list(history.events)


@pytest.mark.parametrize(
    ("given", "days", "size"),
    [([], 7, 200e6), (["30"], 30, 200e6), (["12h", "1 GB"], 0.5, 1e9), (["2.5D,50mb"], 2.5, 50e6)],
)
def test_keep_takes_a_time_and_a_size(given, days, size):
    assert Keep.parse(given) == (days * 86400, size)


@pytest.mark.parametrize("given", ["", "0", "-1d", "5m", "1e9", "nan", "0.1MB", "a week"])
def test_keep_refuses_the_rest(given):
    with pytest.raises(InputError, match="--keep"):
        Keep.parse([given])


async def test_the_folder_stays_within_its_size_and_keeps_the_newest(night_of):
    night = await night_of(keep=Keep(size=1e6))
    frame, noise, sizes = night.history.latest.frame, random.Random(0), []
    for second in range(1, 200):
        table = Table(("noise",), ((noise.randbytes(10_000).hex(),),))
        night.recording.add(replace(with_tables(frame, noise=table), at=frame.at + second), [])
        sizes.append(size_of(night.folder))
    assert min(sizes[100:]) > 0.7e6 and max(sizes) <= 1e6
    recording = JoinedRecording(night.folder)
    assert recording.end == frame.at + 199 and recording.start > frame.at + 100


async def test_nothing_older_than_the_time_is_kept(night_of):
    night = await night_of(keep=Keep(seconds=3600))
    frame = night.history.latest.frame
    for minute in range(2, 150, 2):
        night.recording.add(replace(frame, at=frame.at + 60 * minute), [])
        age = frame.at + 60 * minute - kept.parts(night.folder)[0].start
        assert min(60 * minute, 2800) <= age <= 3600


async def test_a_second_watch_of_the_same_proxies_is_refused(night):
    with pytest.raises(Refused, match="Another `proxydeck watch`"):
        RollingRecording(night.folder, night.sim.proxies, Keep())


async def test_what_is_kept_is_private_unless_it_is_shared(night):
    def modes():
        return {stat.S_IMODE(path.stat().st_mode) for path in (night.folder, *night.folder.iterdir())}

    await night.kill(2, 30)
    assert modes() == {0o700, 0o600}
    night.stop()
    with closing(RollingRecording(night.folder, night.sim.proxies, Keep(), share=True)):
        assert modes() == {0o750, 0o640}


async def test_recording_and_alerts_outlast_a_folder_that_cannot_be_written(night):
    shutil.rmtree(night.folder)
    night.folder.write_text("in the way")
    await night.kill(0, 60)
    assert night.told == [("opened", "warning")] and not night.keeper.is_working
    night.folder.unlink()
    await night.passes(30)
    assert [line.split(":")[0] for line in night.log] == ["not recording", "recording again"]
    assert any(event.has_new_writer for event in JoinedRecording(night.folder).events())


@pytest.mark.parametrize("away", [5, 200])
async def test_each_change_is_told_once_across_restarts(night, away):
    await night.passes(10)
    await night.kill(0, 30)
    seen = list(night.history.events)
    night.stop()
    night.clock.advance(away)
    await night.start()
    await night.passes(10)
    events = await seen_by_a_new_reader(night)
    assert events[: len(seen)] == seen
    assert [event.what[:18] for event in events[len(seen) :]] == ["not watched for 3m"] * (away > 30)


async def test_a_failover_while_watch_was_down_is_inferred(night):
    await night.passes(20)
    night.stop()
    night.clock.advance(20)
    night.sim.catch_up()
    night.sim.nodes[0].kill()
    night.clock.advance(60)
    await night.start()
    changes = [event.what for event in await seen_by_a_new_reader(night) if event.has_new_writer]
    assert changes == ["writer db1:3306 -> db2:3306 (inferred)"]


def test_a_symptom_whose_end_was_not_watched_is_neither_open_nor_given_a_length():
    stalled, later = Event(0, "service", "STALLED", cluster=1, bad=True), Event(900, "move", "later", cluster=1)
    first, _, last = incidents([stalled, Event(5, "unwatched", "not watched"), later])
    assert (first.has_open_symptom, first.symptom_seconds, last.steps) == (False, None, [later])


async def test_the_folder_is_found_by_any_of_its_proxies_and_in_the_folder_of_the_service(
    night_of, monkeypatch, tmp_path
):
    night = await night_of(proxies=2)
    assert kept.find_folder(night.sim.proxies[1:]) == night.folder
    assert kept.find_folder([Address("proxy3", 6032)]) is None
    monkeypatch.setattr(kept, "SERVICE_FOLDER", night.folder.parent)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    assert kept.find_folder(night.sim.proxies) == night.folder


async def test_a_replay_moves_across_the_parts_and_past_a_damaged_one(night_of):
    night = await night_of(keep=Keep(seconds=3600))
    await night.kill(0, 30)
    await night.passes(720, step=120)
    await night.revive(0, 30)
    first, middle, _ = kept.parts(night.folder)
    middle.recording.write_bytes(b"damaged")
    with first.changes.open("a") as changes:
        changes.write('{"at": "noon"}\n[]\n{"at": 1, "kind": "writer", "what": ""}\n{"at": 18')
    assert JoinedRecording(night.folder).events() == list(night.history.events)
    player = Player(JoinedRecording(night.folder))
    player.seek(player.end)
    assert [event.writers[1][0].host for event in player.history.events if event.has_new_writer] == ["db2", "db1"]
    while player.previous_change():
        pass
    assert player.position < middle.start and player.next_change()


@pytest.mark.parametrize("away", [2, 7300])
async def test_a_new_console_opens_with_the_story(night_of, console, away):
    night = await night_of(now=time.time() - 3 * 3600)
    await night.passes(10)
    await night.kill(0, 30)
    await night.revive(0, 30)
    night.clock.advance(away)
    settings = Settings(proxies=tuple(night.sim.proxies), node_login=DBA)
    feed = LiveFeed(settings, Simulated(night.sim, night.clock, Worker(threaded=False)))
    deck = await console(settings=settings, feed=feed, size=(140, 30))
    await deck.press("h")
    await deck.sees("writer db1:3306 -> db2:3306", "no usable writer for")
    assert "inferred" not in deck.text
    assert ("not watched for 2h" in deck.text) == (away > 30)


def test_the_folder_of_version_1_opens(capsys):
    assert invoke("log", "--changes", "--from", SAMPLE, "--format", "json") == 0
    replayed = [change["what"] for change in json.loads(capsys.readouterr().out)["changes"]]
    assert "writer db1:3306 -> db2:3306" in replayed
    assert [event.what for event in JoinedRecording(SAMPLE).events()] == replayed
    alerts, stored = Alerts(20), json.loads((SAMPLE / "alerts.json").read_text())
    alerts.resume(stored)
    assert alerts.open_incidents() == stored and stored["incidents"]


async def test_a_folder_of_a_later_release_is_left_alone(night):
    night.stop()
    (night.folder / kept.MANIFEST).write_text(later := '{"version": 2}')
    with pytest.raises(InputError, match="Upgrade proxydeck"):
        await night.start()
    assert (night.folder / kept.MANIFEST).read_text() == later
    assert kept.find_folder(night.sim.proxies) is None
