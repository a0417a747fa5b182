"""The command of --on-change."""

import asyncio
import json
import os
import re
import shutil
from pathlib import Path

import pytest

from proxydeck.commands.record.watch import alert_record
from proxydeck.commands.support.output import json_text
from proxydeck.watch.hook import Hook
from tests.lab import Clock, async_wait_until
from tests.lab.host import ROOT


@pytest.fixture
def clock():
    return Clock()


def has_ended(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except OSError:
        return True


async def test_events_arrive_in_order_and_only_as_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    events = ['"$(touch made)"', "'; touch made; '", "`touch made`"]
    hook = Hook("cat >> events", os.environ, pytest.fail, tmp_path)
    async with hook.running():
        for event in events:
            hook.send(event)
    assert (Path("events").read_text().splitlines(), Path("made").exists()) == (events, False)


async def test_a_command_that_keeps_failing_is_given_up_and_logged_without_its_text(tmp_path, clock):
    log = []
    hook = Hook("exit 7 # the secret address", os.environ, log.append, tmp_path, clock=clock)
    async with hook.running():
        hook.send("x" * 200_000)
        await async_wait_until(lambda: log)
        clock.advance(900)
    assert hook.failures == 1 and log == [
        "alert delayed: the --on-change command ended with exit code 7; trying again in 1 s",
        "alert not delivered: the --on-change command ended with exit code 7",
    ]


async def test_events_wait_in_order_for_a_service_that_is_down_and_outlast_a_restart(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log, command = [], "test -e up && cat >> events"
    stopped = Hook(command, os.environ, pytest.fail, tmp_path)
    stopped.send("opened")
    hook = Hook(command, os.environ, log.append, tmp_path)
    async with hook.running():
        hook.send("cleared")
        await async_wait_until(lambda: log)
        Path("up").touch()
        await async_wait_until(lambda: Path("events").exists() and "cleared" in Path("events").read_text())
    async with Hook(command, os.environ, pytest.fail, tmp_path).running():
        pass
    assert (Path("events").read_text().split(), hook.failures) == (["opened", "cleared"], 0)


async def test_a_command_that_takes_only_critical_events_gets_them_after_a_minute(tmp_path, monkeypatch, clock):
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "tests/samples/watch-v1/undelivered.json", tmp_path)
    hook = Hook("grep critical >> events", os.environ, lambda line: None, tmp_path, clock=clock)
    async with hook.running():
        hook.send("warning")
        hook.send("critical again", is_critical=True)
        clock.advance(60)
    assert (Path("events").read_text().splitlines(), hook.failures) == (
        ['{"severity": "critical"}', "critical again"],
        1,
    )


async def test_a_command_that_hangs_is_killed_with_its_children_and_the_next_event_is_delivered(
    tmp_path, monkeypatch, clock
):
    monkeypatch.chdir(tmp_path)
    log = []
    command = 'read event; if [ "$event" = first ]; then sleep 600 & echo $! > child; wait; else touch second; fi'
    hook = Hook(command, os.environ, log.append, tmp_path, timeout=1, clock=clock)
    async with hook.running():
        hook.send("first")
        hook.send("second")
        clock.advance(900)
    assert Path("second").exists() and "was killed after 1 s" in log[0]
    await async_wait_until(lambda: has_ended(Path("child").read_text().strip()))


async def test_the_events_that_wait_are_bounded(tmp_path):
    hook = Hook("true", os.environ, lambda line: None, tmp_path)
    for _ in range(130):
        hook.send("event")
    assert hook.failures == 30


@pytest.mark.skipif(not (shutil.which("jq") and shutil.which("curl")), reason="needs jq and curl")
async def test_the_webhook_of_the_manual_posts_the_text_as_it_is(night, tmp_path):
    posted = []

    async def chat(reader, writer):
        length = re.search(rb"Content-Length: ([0-9]+)", await reader.readuntil(b"\r\n\r\n"))[1]
        posted.append(json.loads(await reader.readexactly(int(length))))
        writer.write(b"HTTP/1.0 204 No Content\r\n\r\n")
        writer.close()

    night.sim.sql("UPDATE mysql_galera_hostgroups SET comment = '\"$(shop)'", "LOAD MYSQL SERVERS TO RUNTIME")
    await night.kill(0, 30)
    manual, record = (ROOT / "docs/watch.md").read_text(), alert_record(night.alerts[0])
    assert list(json.loads(re.search("```json(.*?)```", manual, re.DOTALL)[1])) == ["schema", *record]
    async with await asyncio.start_server(chat, "127.0.0.1") as server:
        address = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        script = re.search("(#!/bin/sh.*?)```", manual, re.DOTALL)[1]
        hook = Hook(script, {"PATH": os.environ["PATH"], "WEBHOOK_URL": address}, pytest.fail, tmp_path)
        async with hook.running():
            hook.send(json_text(record, one_line=True))
    assert posted == [{"text": f"warning: {night.alerts[0].summary}"}] and '"$(shop): DEGRADED' in posted[0]["text"]
