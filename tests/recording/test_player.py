"""Moving about in a recording, with the history that playing up to there would have given."""

import time

import pytest

from proxydeck.errors import InputError
from proxydeck.observe.history import History
from proxydeck.recording import player as player_module
from proxydeck.recording.player import Player, fork
from proxydeck.recording.reader import Segments
from proxydeck.recording.times import parse_time
from proxydeck.topology import interpret
from tests.recording.helpers import write


@pytest.fixture
def player(path, incident, short_segments):
    return Player(write(path, incident))


def told(history):
    [cluster] = history.latest.clusters
    return {
        "events": list(history.events),
        "since": {member.address: history.role_since(cluster, member.address) for member in cluster.members},
        "vacant": history.without_writer_since(cluster),
        "rates": (history.rates.pool, history.rates.trends),
        "checks": history.checks,
    }


def test_playing_follows_the_speed_and_stops_at_the_end(player, incident):
    assert (player.advance(0.5), player.advance(0.5), player.snapshot.frame) == (False, True, incident[1])
    player.speed = 8
    assert player.advance(1) and player.snapshot.frame == incident[9]
    player.playing = False
    assert not player.advance(5) and player.position == incident[9].at
    player.playing = True
    player.advance(1000)
    assert (player.playing, player.position, player.snapshot.frame) == (False, player.end, incident[-1])


def test_stepping_pauses_and_stops_at_both_ends(player, incident):
    for frames, index in ((17, 17), (-2, 15), (1, 16), (-99, 0), (999, 199), (-1, 198)):
        player.step(frames)
        assert (player.snapshot.frame, player.position, player.playing) == (incident[index], incident[index].at, False)


def test_the_history_after_any_seek_is_that_of_playing_up_to_there(player, incident):
    history, expected = History(), {}
    for index, frame in enumerate(incident):
        history.update(interpret(frame))
        if index in (3, 31, 112, 198):
            player.seek(frame.at + 1)
            player.seek(frame.at - 1)
            player.seek(frame.at)
            expected[index] = len(history.events)
            assert told(player.history) == told(history), index
    assert expected[3] == 0 < expected[31] < expected[112] < expected[198]


def test_with_too_many_changes_to_replay_a_role_is_known_only_to_have_lasted(player, incident, monkeypatch):
    monkeypatch.setattr(player_module, "_CHANGES", 1)
    player.seek(player.end)
    player.step(-1)
    [cluster] = player.snapshot.clusters
    since, seen = player.history.role_since(cluster, cluster.writers[0])
    assert not seen and since >= incident[60].at
    assert "read_only is on" in player.history.events[-1].why


def test_jumping_between_changes(player, incident):
    history = History()
    eventful = [frame.at for frame in incident if history.update(interpret(frame))]
    forwards = [player.position for _ in iter(player.next_change, False)]
    backwards = [player.position for _ in iter(player.previous_change, False)]
    assert len(eventful) > 4
    assert (forwards, backwards) == (eventful, eventful[-2::-1])


def test_quiet_segments_are_not_read_on_the_way_to_a_change(player, incident, monkeypatch):
    read, lines = [], Segments.lines
    monkeypatch.setattr(Segments, "lines", lambda self, segment: read.append(segment) or lines(self, segment))
    assert next(player.recording.changes(incident[85].at)).at == incident[155].at
    assert len(read) == 2


def test_a_fork_goes_on_from_the_frame_at_real_speed(player, monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: 50.0)
    player.seek(player.start + 40.5)
    _, clock = fork(player.snapshot.frame)
    monkeypatch.setattr(time, "monotonic", lambda: 53.0)
    assert clock() == player.snapshot.at + 3


def test_times_as_people_type_them():
    start = time.mktime((2026, 3, 1, 23, 50, 0, 0, 0, -1))
    cases = {
        **{"start": 0, "end": 3600, "90": 90, "1m30s": 90, "+5m": 400, "-30s": 70},
        **{"23:55": 300.999, "0:10:05": 1205.999, "00:10:05.5": 1205.5, "2026-03-02 00:00:01": 601.999},
    }
    assert {text: round(parse_time(text, start, start + 3600, start + 100) - start, 3) for text in cases} == cases
    assert parse_time("-1m", start, start + 3600) == start + 3540
    for text in ("", "soon", "25:00", "nan", "9" * 400, "0001-01-01"):
        with pytest.raises(InputError, match=r"is not a time|outside"):
            parse_time(text, start, start + 3600)
    with pytest.raises(InputError, match=r"outside the recording\. Give a time from 2026-03-01 23:50:00"):
        parse_time("12:00", start, start + 3600)
