"""`snapshot`, `record`, `replay`, `demo`, and --from with --at."""

import gzip
import json
import resource
import signal
import subprocess
import sys
from contextlib import suppress
from types import SimpleNamespace

import pytest

from proxydeck.errors import InputError, LinkError
from proxydeck.model.tables import catalog
from proxydeck.recording import demos
from proxydeck.recording.reader import Recording
from tests.lab import PASSWORDS, Clock, run, simulate, wait_until
from tests.lab.host import ROOT
from tests.recording.helpers import film, invoke, write

CRASH = demos.path_of("crash")
# An event loop wakes itself through a socket pair, which is not a connection to anything.
WITHOUT_NETWORK = """
import socket, sys
from tests.recording.helpers import invoke

def watch(event, arguments):
    if event.startswith("socket.") and event != "socket.gethostname":
        if event != "socket.__new__" or arguments[1] != socket.AF_UNIX:
            raise SystemExit(f"{event} {arguments}")

sys.addaudithook(watch)
for command in sys.argv[2:]:
    print(command, invoke(*command.split(), "--from", sys.argv[1]), file=sys.stderr)
"""


def frames_in(path):
    with suppress(InputError):
        return list(Recording(path).frames())
    return []


def test_a_recording_is_read_with_no_socket(tmp_path):
    commands = ["status", "hostgroups", "log", "log --changes", "doctor", "diff", "sessions", "rules"]
    commands += ["promote db2 --dry-run", "reject db3 --dry-run", f"snapshot {tmp_path}/a", f"record {tmp_path}/b"]
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_NETWORK, CRASH, *commands], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert {f"{command} 0" for command in commands} <= set(done.stderr.splitlines())


def test_at_picks_the_moment(capsys):
    writers = []
    for at in (["--at", "start"], ["--at", "20s"], []):
        invoke("status", "--format", "json", "--from", CRASH, *at)
        writers += json.loads(capsys.readouterr().out)["clusters"][0]["writers"]
    assert writers == ["db1:3306", "db2:3306", "db1:3306"]
    with pytest.raises(InputError, match="Add --from"):
        invoke("status", "--at", "20s")


async def test_a_moment_at_which_no_proxy_answered_is_not_shown_as_healthy(path):
    sim = simulate(clock=Clock())
    write(path, await film(sim, 5, {3: sim.admin.kill}))
    with pytest.raises(LinkError, match=r"no proxy answered.*add --at") as raised:
        invoke("status", "--check", "--from", path)
    assert invoke("status", "--check", "--from", path, "--at", str(raised.value).split("'")[-2]) == 0


def test_the_log_tells_the_story(path, incident, short_segments, capsys):
    write(path, incident)
    invoke("log", "--changes", "--from", path)
    lines = [line[21:] for line in capsys.readouterr().out.splitlines()]
    assert lines[:2] == [
        "start: cluster 100 is HEALTHY, writer db1:3306, 3 of 3 nodes serving",
        "db1:3306 stopped answering  (connection refused)",
    ]
    assert [line for line in lines if line.startswith("writer")] == [
        "writer db1:3306 -> db2:3306  (db1:3306: cannot connect; no usable writer for 10.0 s)",
        "writer db2:3306 -> db1:3306  (db1:3306 is back and outranks the writer)",
    ]
    assert lines[-1].endswith("no usable writer for 10.0 s in all, in 1 gap")


def test_part_of_a_recording_is_copied_and_never_onto_itself(path, tmp_path, incident):
    write(path, incident)
    invoke("record", tmp_path / "part", "--from", path, "--at", "30s", "--duration", "10")
    assert frames_in(tmp_path / "part") == incident[30:41]
    with pytest.raises(InputError, match="is the recording being read"):
        invoke("record", path, "--from", path, "--redact", "--overwrite")


def test_a_bad_file_is_exit_2(path):
    path.write_text("hello")
    done = run("replay", path)
    assert (done.returncode, done.stdout) == (2, "")
    assert "is not a proxydeck recording" in done.stderr


def test_replay_and_demo_hand_a_player_to_the_console(monkeypatch, capsys):
    opened = []
    launch = SimpleNamespace(open_replay=lambda player, settings, demo: opened.append((player, demo)))
    monkeypatch.setitem(sys.modules, "proxydeck.tui.launch", launch)
    invoke("demo")
    invoke("replay", CRASH, "--at", "20s")
    assert [(round(p.position - p.start), p.playing, demo) for p, demo in opened] == [
        (0, True, True),
        (20, False, False),
    ]
    invoke("demo", "--list", "--format", "json")
    assert tuple(each["name"] for each in json.loads(capsys.readouterr().out)["scenarios"]) == demos.NAMES
    with pytest.raises(InputError, match="Choose from: crash, healthy"):
        invoke("demo", "../x")


def test_a_snapshot_holds_what_the_views_need_and_no_password(lab, path):
    assert lab.run("snapshot", path).returncode == 0
    [frame] = frames_in(path)
    assert set(catalog.ON_REQUEST) <= set(frame.proxies[0].tables) and len(frame.nodes) == 3
    assert not any(password.encode() in gzip.decompress(path.read_bytes()) for password in PASSWORDS)
    with pytest.raises(InputError, match="already exists"):
        invoke("snapshot", path)


def test_record_rides_out_the_proxy_and_ends_in_every_way(labs, tmp_path, home):
    lab = labs["real"] or labs["sandbox"]
    lab.reset()
    relay = lab.relay()
    env = {"PROXYDECK_HOST": relay.address.host, "PROXYDECK_PORT": str(relay.address.port)}
    (home / ".config/proxydeck").mkdir(parents=True)
    (home / ".config/proxydeck/config.toml").write_text("version = 1\nrefresh = 0.2\n")
    paths = {how: tmp_path / how.name for how in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL)}
    running = {how: lab.spawn("record", path, env=env) for how, path in paths.items()}
    timed = lab.spawn("record", tmp_path / "timed", "--duration", "0.5", env=env)
    full = lab.spawn("record", tmp_path / "full", env=env)

    def all_show(answering):
        return all((f := frames_in(path)) and (f[-1].proxies[0].error is None) == answering for path in paths.values())

    try:
        wait_until(lambda: all_show(True) and frames_in(tmp_path / "full"))
        assert timed.wait(30) == 0 and frames_in(tmp_path / "timed")
        resource.prlimit(full.pid, resource.RLIMIT_FSIZE, ((tmp_path / "full").stat().st_size + 300,) * 2)
        relay.cut(stay_down=True)
        wait_until(lambda: all_show(False))
        unreachable = lab.run("record", tmp_path / "never", env=env)
        assert (unreachable.returncode, (tmp_path / "never").exists()) == (4, False)
        relay.restore()
        wait_until(lambda: all_show(True))
        for how, process in running.items():
            process.send_signal(how)
            killed = how == signal.SIGKILL
            assert (process.wait(30), Recording(paths[how]).cut_short) == (-how if killed else 0, killed)
        assert full.wait(30) == 2
        assert f"keeps the frames so far: {len(frames_in(tmp_path / 'full'))}" in full.stderr.read()
    finally:
        lab.release()
