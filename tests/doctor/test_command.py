"""`proxydeck doctor` as a script sees it."""

import json
from contextlib import closing
from pathlib import Path

import pytest

from proxydeck.recording.recorder import Recorder
from tests.doctor.world import World
from tests.lab import MONITOR, PASSWORDS, STATS, run


async def record(world, folder):
    path = Path(folder, "doctor.rec")
    with closing(Recorder(path)) as recorder:
        recorder.add((await world.snapshot()).frame)
    return path


@pytest.fixture
async def broken(tmp_path):
    """A recording with a critical finding, a warning and two notes, made without a node login."""
    world = World(weights=(5, 5, 5))
    world.sim.node_login = False
    world.define("writer_is_also_reader = 0")
    return await record(world, tmp_path)


def test_a_critical_finding_exits_1_in_every_format(broken):
    table, as_json, tsv = (run("doctor", "--from", broken, "--format", form) for form in ("table", "json", "tsv"))
    assert {done.returncode for done in (table, as_json, tsv)} == {1}

    assert table.stdout.startswith("CRITICAL  empty-reader-hostgroup\n  Reader hostgroup 101 has no usable node")
    assert "\nNOT EXAMINED  The nodes were not asked" in table.stdout
    assert table.stdout.endswith("\n1 critical, 1 warning, 2 info.\n")

    document = json.loads(as_json.stdout)
    tie = document["findings"][1]
    assert document["schema"] == 1 and "quorum-at-risk" in document["not_examined"][-1]["codes"]
    assert {key: tie[key] for key in tie.keys() - {"message", "cost", "fix"}} == {
        **{"code": "weight-tie", "severity": "warning", "node": None},
        **{"writer_hostgroup": 100, "proxies": ["proxy1:6032"], "fixable": True},
    }

    header, *rows = (line.split("\t") for line in tsv.stdout.splitlines())
    assert set(header) == set(tie) and dict(zip(header, rows[1], strict=True))["fix"] == tie["fix"]
    assert "NOT EXAMINED" in tsv.stderr


def test_silenced_findings_are_counted_and_do_not_fail(broken, home):
    settings = home / ".config" / "proxydeck" / "config.toml"
    settings.parent.mkdir(parents=True)
    settings.write_text('silence = ["empty-reader-hostgroup", "wieght-tie"]')
    done = run("doctor", "--from", broken)
    assert done.returncode == 0 and "CRITICAL" not in done.stdout
    assert done.stdout.endswith("1 warning, 2 info; 1 silenced (empty-reader-hostgroup).\n")
    assert "'wieght-tie', which is not a finding. Did you mean weight-tie?" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "code", "says"),
    [
        ("--fix weight-tie --dry-run", 0, "weight 5 -> 502"),
        ("--fix no-writer --dry-run", 0, "Nothing to do"),
        ("--fix plain-load-unsafe --dry-run", 2, "Use `proxydeck load servers`"),
        ("--fix weight-ties", 2, "Did you mean weight-tie?"),
        ("--yes", 2, "--yes goes with --fix"),
        ("--cluster 7", 2, "No cluster is called '7'"),
    ],
)
def test_arguments(broken, arguments, code, says):
    done = run("doctor", "--from", broken, *arguments.split())
    assert done.returncode == code and says in done.stdout + done.stderr


async def test_text_from_servers_stays_text(tmp_path):
    world = World()
    world.load("INSERT INTO mysql_users (username) VALUES ('a\x1b[2J\tb')")
    done = run("doctor", "--from", await record(world, tmp_path))
    assert "user a\\x1b[2J\\tb" in done.stdout and "\x1b" not in done.stdout


@pytest.mark.lab(weights=(1000, 1000, 800))
def test_a_fix_asks_first_and_can_be_repeated(lab):
    fix = ("doctor", "--fix", "weight-tie", "--save", "--format", "json")
    assert lab.run(*fix).returncode == 3
    assert [json.loads(lab.run(*fix, "--yes").stdout)["changed"] for _ in range(2)] == [True, False]
    done = lab.run("doctor")
    assert done.returncode == 0 and "WARNING" not in done.stdout and "NOT EXAMINED" not in done.stdout
    assert not any(password in done.stdout + done.stderr for password in PASSWORDS)


def test_the_stats_user_gets_no_clean_bill(real_lab):
    real_lab.sql(f"SET admin-stats_credentials = 'watcher:{STATS.password}'", "LOAD ADMIN VARIABLES TO RUNTIME")
    done = real_lab.run("doctor", env={"PROXYDECK_USER": "watcher", "PROXYDECK_PASSWORD": STATS.password})
    assert "it needs an admin login" in done.stdout
    # The one finding is about the proxy's version.
    assert done.stdout.endswith("1 info in what could be examined.\n")


def test_setup_on_an_empty_proxy_leaves_no_warning(real_lab):
    real_lab.empty()
    monitor = ("--monitor-user", MONITOR.user, f"--monitor-password={MONITOR.password}")
    done = real_lab.run("setup", real_lab.nodes[0], *monitor, "--yes", "--save")
    assert done.returncode == 0, done.stderr
    findings = json.loads(real_lab.run("doctor", "--format", "json").stdout)["findings"]
    assert [finding for finding in findings if finding["severity"] != "info"] == []
