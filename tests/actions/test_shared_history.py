"""The record that each action leaves on the proxies, as a colleague reads it."""

import asyncio
import json
import os
import time
from dataclasses import replace
from pathlib import Path

import pytest

from proxydeck.actions.execution.executor import Executor
from proxydeck.actions.planning.journal_entry import Footprint, Status
from proxydeck.actions.planning.plan import Options
from proxydeck.actions.records import shared_history
from proxydeck.actions.records.journal import without_secrets
from proxydeck.actions.records.known_actions import entries_to_show, shared_entries
from proxydeck.actions.records.shared_history import LENGTHS, ROWS, TABLE
from proxydeck.actions.verbs.drain import Drain
from proxydeck.actions.verbs.export.apply import ApplyFile
from proxydeck.actions.verbs.promote import Promote
from proxydeck.actions.verbs.recover import Recover
from proxydeck.actions.verbs.reject import Reject
from proxydeck.actions.verbs.reweight import Reweight
from proxydeck.actions.verbs.set import Set
from proxydeck.actions.verbs.setup import Setup
from proxydeck.actions.verbs.undo import Undo
from proxydeck.actions.verbs.user import AddUser, SetUser
from proxydeck.errors import InputError, LinkError, StatementError
from proxydeck.model.address import Address
from proxydeck.model.quoting import literal
from proxydeck.model.tables.secrets import HIDDEN
from tests.actions.staged_faults import cut_off, die_in_the_pause, in_the_pause
from tests.lab import APP, MONITOR, STATS, wait_until

SAMPLE = (Path(__file__).parents[1] / "samples" / "shared-history-v1.sql").read_text().splitlines()
BODY = json.loads(SAMPLE[1].split("'")[3])
SECRET = "hunter2-zq"


@pytest.fixture
def desk(desk_at, monkeypatch):
    """Its machine has the same time as its two proxies."""
    desk = desk_at(proxies=2)
    monkeypatch.setattr(time, "time", desk.clock)
    return desk


async def seen(desk, journal=None):
    """What a console shows. By default it is on an account with no journal."""
    return await entries_to_show(desk.sim, journal, desk.sim.proxies, limit=100)


async def statuses(desk):
    return [(entry.title, entry.status) for entry in await seen(desk)]


async def test_a_colleague_sees_who_what_why_and_the_outcome_once_and_after_a_restart(desk):
    outcome = await desk.do(Reject("db1"), reason="it's a café; stats_mysql_query_digest_reset")
    for admin in desk.sim.admins:
        admin.restart()
    (own,), (entry,) = await seen(desk, desk.journal), await seen(desk)
    assert (entry.id, entry.at, entry.who, entry.title) == (outcome.entry, own.at, own.who, "reject db1:3306")
    assert (entry.reason, entry.status, entry.message) == (own.reason, Status.DONE, outcome.message)
    assert (entry.proxies, entry.footprint) == (desk.sim.proxies, Footprint(True, (Address("db1", 3306),)))
    assert entry.is_only_shared and not own.is_only_shared
    assert not any("_reset" in sql for sql in desk.sim.changes)


async def test_the_record_is_written_after_the_claim_is_given_up(desk):
    await desk.do(Promote("db2"))
    sent = [each.sql for each in desk.sim.statements if each.address == desk.sim.admin.address]
    assert sent[-3].startswith("DELETE FROM proxydeck_claim")
    assert [sql for sql in sent if TABLE in sql] == sent[-2:]


async def test_a_plan_a_rehearsal_and_a_refusal_leave_nothing(desk, desk_at):
    await desk.plan(Promote("db2"))
    rehearsal = Executor(desk.sim, None, clock=desk.clock)
    assert (await rehearsal.apply(await rehearsal.propose(Reweight("db3", 5), Options()), print)).changed
    stale = await desk.propose(Promote("db2"))
    desk.sim.sql("UPDATE mysql_servers SET weight = 7 WHERE hostname = 'db3'")
    assert (await desk.executor().apply(stale, print)).status is Status.REFUSED
    assert not any(TABLE in sql for sql in desk.sim.changes)


@pytest.mark.parametrize("fault", [StatementError("disk is full"), LinkError("lost"), RuntimeError("bug"), None])
async def test_a_proxy_that_does_not_take_the_record_changes_nothing_else(desk, fault):
    first, second = desk.sim.proxies
    since = []

    async def refuse(statement):
        if statement.address == first and TABLE in statement.sql and not statement.reads_only:
            since.append(desk.clock())
            if fault:
                raise fault
            await asyncio.sleep(60)

    desk.sim.before.append(refuse)
    await desk.do(Promote("db2"))
    assert desk.clock() - since[0] < 1.1 and f"The shared history on {first} may lack" in desk.said[-1]
    assert [(entry.status, entry.proxies) for entry in await seen(desk)] == [(Status.DONE, (second,))]


async def test_an_action_whose_console_died_is_running_then_unfinished_then_recovered(desk, desk_at):
    await die_in_the_pause(desk)
    assert await statuses(desk) == [("promote db2:3306", Status.RUNNING)]
    await desk.settle()
    assert await statuses(desk) == [("promote db2:3306", Status.UNFINISHED)]
    await desk_at(sim=desk.sim).do(Recover())
    died, recovery = await seen(desk)
    assert (died.status, recovery.status) == (Status.RECOVERED, Status.DONE) and recovery.id in died.message


async def test_an_unfinished_action_that_the_proxies_have_forgotten_is_not_offered_for_recovery(desk):
    in_the_pause(desk, lambda: cut_off(desk, desk.sim.proxies[1]))
    assert (await desk.act(Promote("db2"), timeout=1)).status is Status.UNFINISHED
    desk.sim.before.clear()
    for admin in desk.sim.admins:
        admin.restart()
    assert await statuses(desk) == [("promote db2:3306", Status.UNKNOWN)]
    await desk.settle()
    await desk.do(Recover())
    assert [entry.status for entry in await seen(desk)] == [Status.RECOVERED, Status.DONE]


async def test_undo_never_takes_a_colleagues_action(desk, desk_at):
    outcome, colleague = await desk.do(Promote("db2")), desk_at(sim=desk.sim)
    with pytest.raises(InputError, match="no finished action"):
        await colleague.plan(Undo())
    with pytest.raises(InputError, match="only from the account that took it"):
        await colleague.plan(Undo(outcome.entry))


async def test_a_repeated_reading_is_one_statement_and_fetches_records_only_when_they_change(desk, monkeypatch):
    await die_in_the_pause(desk)
    await desk.do(Recover())
    await seen(desk)
    desk.sim.statements.clear()
    assert len(await seen(desk)) == 2 and len(desk.sim.statements) == len(desk.sim.proxies)
    assert "record" not in {row[0] for row in desk.sim.sql(desk.sim.statements[0].sql)}
    await desk.do(Reweight("db3", 5))
    assert len(await seen(desk)) == 3
    assert len(await entries_to_show(desk.sim, None, [], limit=100)) == 3
    desk.sim.sql(f"DROP TABLE {TABLE}")
    assert await seen(desk) == []


async def test_the_rows_and_the_texts_are_bounded(desk):
    await desk.do(Reweight("db3", 5), reason="é" * 10_000)
    (entry,) = desk.journal.entries()
    [(body,)] = desk.sim.sql(f"SELECT body FROM {TABLE}")
    assert json.loads(body)["reason"] == "é" * (LENGTHS["reason"] - 3) + "..."
    for start in range(0, ROWS + 100, 100):
        more = [replace(entry, id=str(n), at=entry.at + n, reason="") for n in range(start, start + 100)]
        await shared_history.add(desk.sim.proxy(desk.sim.admin.address), more)
    assert {int(n) for (n,) in desk.sim.sql(f"SELECT id FROM {TABLE}")} == set(range(100, ROWS + 100))


async def test_a_version_1_record_opens_and_has_the_keys_that_are_written_now(desk):
    desk.sim.sql(*SAMPLE)
    (entry,) = await seen(desk)
    assert (entry.at, entry.who, entry.reason) == (1798581600, "alice as root@jump1", "kernel patch")
    assert (entry.title, entry.status, entry.seconds, entry.cluster) == ("reject db1:3306", Status.DONE, 2.4, 100)
    await desk.do(Reweight("db3", 5))
    assert [list(json.loads(body)) for (body,) in desk.sim.sql(f"SELECT body FROM {TABLE}")] == [list(BODY)] * 2


async def test_a_record_from_a_machine_with_a_wrong_clock_gets_this_machines_time(desk, monkeypatch):
    began = desk.clock()
    desk.sim.admin.skew = 40
    monkeypatch.setattr(time, "time", lambda: desk.clock() - 3600)
    await desk.do(Reweight("db3", 5))
    monkeypatch.setattr(time, "time", desk.clock)
    assert [entry.at for entry in await seen(desk)] == [pytest.approx(began, abs=0.5)]


async def test_rows_are_not_trusted(desk):
    changes = [{"version": 2}, {"at": float("nan")}, {"at": 1e300}, {"seconds": -1}, {"status": "running"}]
    changes += [{"who": None}, {"nodes": [1]}, {"cluster": float("inf")}, {"sent": "noon"}, {"status": []}]
    bad = [None, "", "\udcff", "[]", "[" * 7000, "x" * 100_000, *(json.dumps(BODY | change) for change in changes)]
    odd = json.dumps(BODY | {"who": "\x1b[2J\ud800", "reason": "a\n" * 900})
    rows = [*(("id", body) for body in bad), ("\x1b", json.dumps(BODY)), (None, json.dumps(BODY)), ("odd", odd)]
    values = (f"({n}, {n}, {literal(name)}, {BODY['sent']}, {literal(body)})" for n, (name, body) in enumerate(rows))
    desk.sim.sql(SAMPLE[0], f"INSERT INTO {TABLE} VALUES {', '.join(values)}, (400, 'text', 1, 'text', 1)")
    await desk.do(Reweight("db3", 5))
    (entry, new), readers = await shared_entries(desk.sim, None, 50)
    assert (entry.who, len(entry.reason), new.title) == ("\\x1b[2J\\ud800", LENGTHS["reason"], "reweight db3:3306 5")
    assert entry.reason.isprintable() and {reader.skipped for reader in readers.values()} == {len(rows) - 1}


async def test_a_table_of_another_shape_stops_no_action_and_hides_no_unfinished_one(desk):
    desk.sim.sql(f"CREATE TABLE {TABLE} (other)")
    await desk.do(Reweight("db3", 5))
    await die_in_the_pause(desk)
    await desk.settle()
    assert await statuses(desk) == [("promote db2:3306", Status.UNFINISHED)]


@pytest.mark.parametrize("verb", ["user add", "user set", "set", "credentials", "apply", "setup"])
async def test_no_password_reaches_the_proxys_records(desk_at, tmp_path, verb):
    desk, file = desk_at(empty=verb == "setup"), tmp_path / "users.toml"
    sample = (Path(__file__).parents[1] / "samples" / "a-new-writer.toml").read_text()
    file.write_text(f'{sample}\n[[mysql_users]]\nusername = "new"\npassword = "{SECRET}"\ndefault_hostgroup = 100\n')
    for node in desk.sim.nodes:
        node.accounts |= dict.fromkeys(("new", APP.user, *[MONITOR.user] * (verb in ("set", "setup"))), SECRET)
    intent = {
        "user add": AddUser("new", SECRET, {"comment": f"uses {SECRET}"}),
        "user set": SetUser(APP.user, {"max_connections": "7"}, SECRET),
        "set": Set("mysql-monitor_password", SECRET),
        "credentials": Set("admin-stats_credentials", f"stats:{SECRET};other:second"),
        "apply": ApplyFile.read(file),
        "setup": Setup(("db1",), monitor_user=MONITOR.user, monitor_password=SECRET),
    }[verb]
    await desk.do(intent, "lock-out", "monitor-login", reason=f"now {SECRET}, was *{'AB' * 20}")
    assert [entry.reason for entry in await seen(desk)] == [f"now {HIDDEN}, was {HIDDEN}"]
    stored = str([desk.sim.sql(f"SELECT * FROM {TABLE}"), desk.sim.admin.log])
    assert SECRET not in stored and "secret:" not in stored


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("password rotation (using password: YES)", "password rotation (using password: YES)"),
        ("password=abc, PWD: 'a b' done", "password=* PWD: * done"),
        ("IDENTIFIED BY 'abc' at mysql://app:abc@db1", "IDENTIFIED BY * at mysql://app:*@db1"),
        ("$A$005$abcdef and secret:0123456789", "* and secret:*"),
        ("the latest test", "the latest *"),
    ],
)
def test_what_is_hidden_in_free_text(text, expected):
    assert without_secrets(text, ["test"]) == expected.replace("*", HIDDEN)


@pytest.mark.parametrize(
    ("variables", "login", "who"),
    [
        ({"SUDO_USER": "alice"}, "bob", "alice as root"),
        ({"DOAS_USER": "alice"}, "root", "alice as root"),
        ({"SUDO_USER": "root"}, "bob", "bob as root"),
        ({}, "root", "root"),
    ],
)
async def test_the_person_behind_root_is_named(desk_at, monkeypatch, variables, login, who):
    for name, value in {"LOGNAME": "root", "SUDO_USER": "", "DOAS_USER": "", **variables}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(os, "getlogin", lambda: login)
    desk = desk_at()
    await desk.do(Drain("db3"))
    assert [entry.who.partition("@")[0] for entry in await seen(desk)] == [who]


def listed(lab, folder, *options, env=None):
    result = lab.run("history", "--shared", "--format", "json", *options, env={"XDG_STATE_HOME": folder, **(env or {})})
    return result, json.loads(result.stdout).get("entries")


def test_the_command_lists_a_colleagues_actions_and_says_what_it_cannot_read(lab, tmp_path):
    colleague = str(tmp_path / "colleague")
    assert lab.run("reweight", "db3", 5, "--yes", "--reason", "new disk", env={"SUDO_USER": "alice"}).returncode == 0
    lab.sql(f"INSERT INTO {TABLE} VALUES (9, 9, 'x', 0, 'garbage')")
    result, [entry] = listed(lab, colleague)
    assert (entry["action"], entry["reason"], entry["status"]) == (f"reweight {lab.nodes[2]} 5", "new disk", "done")
    assert entry["who"].startswith("alice as ") and "skipped 1 record" in result.stderr
    result, _ = listed(lab, colleague, env={"PROXYDECK_USER": STATS.user, "PROXYDECK_PASSWORD": STATS.password})
    assert result.returncode == 3 and "Use an admin login" in result.stdout


@pytest.mark.lab(interval_ms=1000)
def test_a_proxysql_cluster_neither_syncs_the_history_nor_sees_it_in_a_checksum(real_lab, tmp_path):
    lab, colleague = real_lab, str(tmp_path / "colleague")
    lab.add_proxy(clustered=True)
    first, second = lab.proxies
    checksums = "SELECT * FROM runtime_checksums_values WHERE name != 'mysql_servers'"
    assert lab.run("promote", "db2", "--yes", "--save").returncode == 0
    before = [proxy.sql(checksums) for proxy in lab.proxies]
    first.sql(SAMPLE[1].replace("(1, 1,", "(2, 2,"))
    polled = "SELECT MIN(updated_at) FROM stats_proxysql_servers_checksums"
    [(since,)] = second.sql(polled)
    wait_until(lambda: int(second.sql(polled)[0][0]) > int(since) + 4)
    assert [proxy.sql(checksums) for proxy in lab.proxies] == before
    # A pull of the servers, which the second proxy saves to its disk, neither brings nor removes a record.
    first.sql("UPDATE mysql_servers SET comment = 'pulled'", "LOAD MYSQL SERVERS TO RUNTIME")
    wait_until(lambda: second.sql("SELECT 1 FROM disk.mysql_servers WHERE comment = 'pulled'"))
    second.restart()
    _, entries = listed(lab, colleague)
    found = {entry["action"].split()[0]: entry["proxies"] for entry in entries}
    assert len(entries) == 2 and found == {"reject": [str(first)], "promote": [str(first), str(second)]}
    first.kill()
    result, entries = listed(lab, colleague)
    assert (result.returncode, len(entries)) == (0, 1) and str(first) in result.stderr
    second.kill()
    assert listed(lab, colleague)[0].returncode == 4
