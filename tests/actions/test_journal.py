import json
import os
import shutil
import stat
import time
from pathlib import Path

import pytest

from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.verbs.promote import Promote
from proxydeck.actions.verbs.recover import Recover
from proxydeck.actions.verbs.save import Save
from proxydeck.actions.verbs.undo import Undo
from proxydeck.errors import InputError
from tests.lab import run

SAMPLE = Path(__file__).parents[1] / "samples" / "journal-v1"


async def test_the_entry_is_on_disk_before_the_first_statement(desk):
    seen = []
    desk.sim.before.append(lambda s: None if s.reads_only or seen else seen.extend(desk.journal.entries()))
    await desk.do(Promote("db2"), reason="kernel patch")
    (begun,), (ended,) = seen, desk.journal.entries()
    assert (begun.status, begun.title, begun.reason) == (Status.RUNNING, "promote db2:3306", "kernel patch")
    assert [row.before["weight"] for row in begun.rows if row.before] == ["1000", "900", "800"]
    assert "proxy1:6032: LOAD MYSQL SERVERS TO RUNTIME" in begun.statements
    assert ended.status is Status.DONE
    assert stat.S_IMODE(next(desk.journal.folder.iterdir()).stat().st_mode) == 0o600


async def test_it_is_noted_in_the_proxys_log_in_plain_characters(desk):
    await desk.do(Promote("db2"), reason="it's\nstats_mysql_query_digest_reset")
    first, last = (sql for sql in desk.sim.changes if sql.startswith("LOGENTRY"))
    assert "starts promote db2:3306" in first and first.endswith("it?s?stats?mysql?query?digest?reset")
    assert last.endswith("ends: done")


async def test_nothing_is_sent_when_the_journal_cannot_be_written(desk):
    desk.journal.folder.rmdir()
    desk.journal.folder.write_text("in the way")
    with pytest.raises(InputError, match="journal"):
        await desk.act(Promote("db2"))
    assert desk.sim.changes == []


async def test_a_version_1_entry_opens_and_can_be_undone(desk):
    shutil.copytree(SAMPLE, desk.journal.folder, dirs_exist_ok=True)
    (entry,) = desk.journal.entries()
    assert (entry.title, entry.reason, entry.status) == ("promote db2:3306", "kernel patch", Status.DONE)
    desk.sim.sql("UPDATE mysql_servers SET weight=1001 WHERE hostname='db2'", "LOAD MYSQL SERVERS TO RUNTIME")
    await desk.settle()
    await desk.do(Undo(entry.id[-6:]))
    assert (desk.sim.writers(), desk.weights()["db2"]) == (["db1:3306"], 900)


@pytest.mark.parametrize("complete", [True, False])
@pytest.mark.parametrize("sent", range(1, 6))
async def test_a_version_1_entry_that_was_cut_off_recovers(desk, sent, complete):
    """The first release paused with the new ranks, and left nothing on the proxy but its staged rows."""
    (sample,) = SAMPLE.iterdir()
    entry = sample.read_text().splitlines()[0]
    (desk.journal.folder / sample.name).write_text(entry)
    before = desk.weights()
    desk.sim.sql(*(each.removeprefix("proxy1:6032: ") for each in json.loads(entry)["statements"][:sent]))
    await desk.settle()
    await desk.do(Recover(complete=complete))
    assert (desk.sim.writers(), desk.weights()) == (
        (["db2:3306"], before | {"db2": 1001}) if complete else (["db1:3306"], before)
    )
    assert len(desk.memory()) == 3 and desk.journal.unfinished(desk.sim.proxies) == []


@pytest.mark.parametrize("at", [float("nan"), -1, 1e300, "noon"])
def test_an_entry_with_an_impossible_time_is_skipped_with_a_warning(tmp_path, at):
    (sample,) = SAMPLE.iterdir()
    folder = tmp_path / "proxydeck" / "journal"
    shutil.copytree(SAMPLE, folder)
    (folder / "odd.jsonl").write_text(json.dumps(json.loads(sample.read_text().splitlines()[0]) | {"at": at}))
    result = run("history", "--format", "json", env={"XDG_STATE_HOME": str(tmp_path)})
    assert (result.returncode, len(json.loads(result.stdout)["entries"])) == (0, 1)
    assert "odd.jsonl" in result.stderr and "Traceback" not in result.stderr


@pytest.mark.parametrize("content", ["", "not json", "[]", '{"version": 1}', '{"version": 2}', "\udcff"])
async def test_a_damaged_or_newer_file_is_passed_over(desk, content):
    await desk.do(Promote("db2"))
    (desk.journal.folder / "other.jsonl").write_text(content, errors="surrogateescape")
    assert [entry.title for entry in desk.journal.entries()] == ["promote db2:3306"]
    assert ["newer" in why for why in desk.journal.unreadable.values()] == ["2" in content]


async def test_undo_does_not_pass_over_a_damaged_entry_that_may_be_the_latest(desk):
    first, second = [(await desk.do(Promote(node))).entry for node in ("db2", "db3")]
    (desk.journal.folder / f"{second}.jsonl").write_text('{"version": 1, "at"')
    with pytest.raises(InputError, match="The latest action may be"):
        await desk.act(Undo())
    with pytest.raises(InputError, match="only if its file there is whole"):
        await desk.act(Undo(second[-6:]))
    assert (await desk.act(Undo(first), "changed-since")).exit == 0


async def test_an_outcome_cut_short_leaves_the_entry_unfinished(desk):
    await desk.do(Promote("db2"))
    (path,) = desk.journal.folder.iterdir()
    path.write_text(path.read_text()[:-20])
    assert json.loads(path.read_text().splitlines()[0])["version"] == 1
    assert len(desk.journal.unfinished(desk.sim.proxies)) == 1


async def test_an_entry_is_not_applied_to_another_cluster_behind_the_same_address(desk, desk_at):
    await desk.do(Promote("db2"))
    elsewhere = desk_at(nodes=["x1", "x2"])
    elsewhere.journal = desk.journal
    with pytest.raises(InputError, match="no finished action"):
        await elsewhere.plan(Undo())


async def test_undo_says_what_it_cannot_do(desk):
    with pytest.raises(InputError, match="no finished action"):
        await desk.plan(Undo())
    await desk.do(Promote("db2"), trial=True)
    await desk.do(Save("servers"))
    with pytest.raises(InputError, match="cannot be undone"):
        await desk.plan(Undo())
    with pytest.raises(InputError, match="No journal entry"):
        await desk.plan(Undo("zzz"))


async def test_an_action_prunes_old_entries_but_none_that_is_unfinished_unreadable_or_among_the_latest(desk):
    (sample,) = SAMPLE.iterdir()
    whole = sample.read_text()
    begun = whole.splitlines()[0].replace("proxy1", "elsewhere")
    gave_up = f"{begun}\n{json.dumps({'at': 0, 'status': 'unfinished', 'message': '', 'seconds': 1})}"
    files = {"0-old": (whole, 91), "0-recent": (whole, 89), "0-died": (begun, 900), "0-gave-up": (gave_up, 900)}
    files |= {"0-newer": ('{"version": 2}', 900), **{f"1-{n:02}": (whole, 900) for n in range(50)}}
    for name, (text, days) in files.items():
        (path := desk.journal.folder / f"{name}.jsonl").write_text(text)
        os.utime(path, (time.time() - days * 86400,) * 2)
    await desk.do(Promote("db2"))
    assert set(files) - {path.stem for path in desk.journal.folder.iterdir()} == {"0-old", "1-00"}
    await desk.do(Undo())
    assert desk.sim.writers() == ["db1:3306"]


async def test_recover_does_not_say_that_all_is_finished_beside_an_entry_that_it_cannot_read(desk):
    await desk.do(Promote("db2"))
    assert (await desk.plan(Recover())).notes == ("No action on these proxies is unfinished.",)
    (desk.journal.folder / "torn.jsonl").write_text('{"version": 1, "at"')
    assert "torn.jsonl cannot be read" in (await desk.plan(Recover())).notes[0]
