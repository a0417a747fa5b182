"""The scenarios that ship: what they hold, and that every action can be tried on them."""

import gzip
import itertools
import re
from dataclasses import replace

import pytest

from proxydeck.actions.execution.executor import Executor
from proxydeck.actions.planning.plan import Options
from proxydeck.actions.verbs.drain import Drain
from proxydeck.actions.verbs.promote import Promote
from proxydeck.actions.verbs.reject import Reject
from proxydeck.health.examine import report
from proxydeck.health.finding import Severity
from proxydeck.observe.observer import Observer
from proxydeck.recording import demos
from proxydeck.recording.player import Player, fork
from proxydeck.topology import interpret
from tests.lab import PASSWORDS
from tests.lab.scenarios import SCENARIOS
from tests.recording.helpers import invoke
from tests.virtual_time import VirtualTime

OF_GALERA = ("reject", "accept", "keep-writer", "set")
VERBS = [
    *(["promote", "db3"], ["drain", "db1"], ["undrain", "db1"], ["reweight", "db3", "5"], ["reject", "db2"]),
    *(["accept", "db2"], ["keep-writer"], ["load", "servers"], ["save", "servers"], ["set", "max_writers", "2"]),
    ["remove", "db3"],
]
each_scenario = pytest.mark.parametrize("name", demos.NAMES)


@each_scenario
def test_it_is_small_introduced_and_free_of_the_lab(name):
    recording = demos.open_demo(name)
    assert (recording.header.title, recording.header.intro) == SCENARIOS[name][:2]
    assert all(len(line) <= 78 for line in recording.header.intro)
    assert recording.path.stat().st_size < 60_000 and not recording.cut_short
    text = gzip.decompress(recording.path.read_bytes()).decode()
    assert re.findall("|".join([*PASSWORDS, r"127\.0\.", "/tmp", "/home", "/opt", "proxydeck-lab"]), text) == []


def test_the_default_loses_its_writer_within_ten_seconds():
    player = Player(demos.open_demo())
    assert not player.history.events
    player.advance(10)
    assert any(event.kind == "writer" for event in player.history.events)


def test_the_doctor_finds_only_its_version_in_the_healthy_one_and_plenty_in_the_misconfigured_one():
    frames = list(demos.open_demo("healthy").frames())[::10]
    assert {f.code for frame in frames for f in report(interpret(frame)).findings} == {"known-vulnerability"}
    findings = report(interpret(demos.open_demo("misconfigured").first)).findings
    assert len({finding.code for finding in findings if finding.severity is not Severity.INFO}) >= 6


def test_the_pinned_one_names_the_drivers_statement():
    findings = {finding.code: finding for finding in report(interpret(demos.open_demo("pinned").first)).findings}
    assert findings["driver-pins"].fixable and "8 sessions of app from app1" in findings["driver-pins"].message


@each_scenario
def test_every_verb_can_be_planned_in_the_thick_of_it(name, capsys):
    for verb in (verb for verb in VERBS if name != "replicas" or verb[0] not in OF_GALERA):
        assert invoke(*verb, "--dry-run", "--from", demos.path_of(name), "--at", "15s") in (0, 3)
        assert verb[0] in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "verb"),
    [case for case in itertools.product(demos.NAMES, [Promote, Drain, Reject]) if case != ("replicas", Reject)],
)
async def test_a_rehearsal_comes_to_a_verified_end(name, verb, monkeypatch):
    VirtualTime(monkeypatch)
    player = Player(demos.open_demo(name))
    player.seek(player.end)
    [writer] = player.snapshot.clusters[0].writers
    sandbox, clock = fork(player.snapshot.frame)
    executor = Executor(sandbox, None, clock=clock)
    intent, options = verb("db3" if verb is Promote else writer.host), Options()
    if name == "pinned":
        assert [guard.name for guard in (await executor.propose(intent, options)).plan.guards] == ["pinned-sessions"]
        options = Options(kill_after=0)
    proposal = await executor.propose(intent, options)
    outcome = await executor.apply(proposal, lambda line: None)
    assert (outcome.exit, outcome.changed) == (0, True), outcome.message
    after = (await Observer(sandbox, clock).read()).clusters[0].writers
    assert after == proposal.plan.predicted_writers != (writer,)
    assert player.snapshot.clusters[0].writers == (writer,)


@pytest.mark.parametrize("node_login", [True, False])
def test_the_quorum_one_is_told_as_lost_quorum_and_never_as_dead_nodes(node_login):
    frames = (frame if node_login else replace(frame, nodes=()) for frame in demos.open_demo("quorum").frames())
    codes = [{finding.code for finding in report(interpret(frame)).findings} for frame in frames]
    assert sum("no-quorum" in each for each in codes) > 20
    assert not any("all-nodes-down" in each for each in codes[15:])
