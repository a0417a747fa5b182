"""`undo` and `recover` delete or load nothing that is somebody else's, and the journal hides no unfinished action."""

import json

import pytest

from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.records.journal import Journal
from proxydeck.actions.verbs.add import Add
from proxydeck.actions.verbs.drain import Drain
from proxydeck.actions.verbs.export.apply import ApplyFile
from proxydeck.actions.verbs.load import Load
from proxydeck.actions.verbs.promote import Promote
from proxydeck.actions.verbs.recover import Recover
from proxydeck.actions.verbs.remove import Remove
from proxydeck.actions.verbs.reweight import Reweight
from proxydeck.actions.verbs.set import Set
from proxydeck.actions.verbs.undo import Undo
from proxydeck.actions.verbs.user import AddUser, SetUser
from proxydeck.errors import InputError

ADD = AddUser("shop", "first secret")


def entry_file(desk):
    return max(desk.journal.folder.glob("*.jsonl"), key=lambda path: json.loads(path.read_text().split("\n")[0])["at"])


def unfinish(path):
    path.write_text(path.read_text().split("\n")[0] + "\n")


async def test_a_parked_rule_that_was_loaded_is_parked_again(desk):
    desk.sim.sql("INSERT INTO mysql_query_rules (rule_id, active, match_digest, timeout) VALUES (77, 0, '^DO', 9)")
    desk.sim.sql("SAVE MYSQL QUERY RULES TO DISK", "UPDATE mysql_query_rules SET active=1 WHERE rule_id=77")
    await desk.do(Load("rules"), save=True)
    await desk.do(Undo())
    found = [
        desk.sim.sql(f"SELECT active FROM {x}mysql_query_rules WHERE rule_id=77") for x in ("disk.", "", "runtime_")
    ]
    assert found == [[("0",)], [("0",)], []]


@pytest.mark.parametrize(
    "change",
    [SetUser("shop", password="second secret"), SetUser("shop", {"default_schema": "x"})],
    ids=["secret", "cell"],
)
async def test_a_user_that_somebody_has_changed_is_not_deleted(desk_at, change):
    desk = desk_at(proxies=2)
    await desk.do(ADD, "app-login")
    assert await desk.guards(Undo()) == set()
    await desk_at(sim=desk.sim).do(change, "app-login")
    assert await desk.guards(Undo()) == {"changed-since"}
    await desk.do(Undo(), "changed-since")
    assert desk.sim.sql("SELECT 1 FROM disk.mysql_users WHERE username='shop'") == []


async def test_without_a_seal_a_password_is_not_taken_to_be_the_same(desk):
    await desk.do(ADD, "app-login")
    [(seal,)] = desk.sim.sql("SELECT seal FROM disk.proxydeck_seals")
    key = desk.journal.entries()[-1].seal_key
    assert seal not in entry_file(desk).read_text()
    assert not any(key in statement.sql for statement in desk.sim.statements)
    desk.sim.sql("DROP TABLE disk.proxydeck_seals")
    [guard] = (await desk.plan(Undo())).guards
    assert guard.name == "changed-since" and "may have been changed" in guard.message


@pytest.mark.parametrize(
    "rows",
    [
        "".join(
            f'[[mysql_users]]\nusername = "app"\npassword = "p"\ndefault_hostgroup = 100\n'
            f"frontend = {n}\nbackend = {1 - n}\n"
            for n in (0, 1)
        ),
        '[[scheduler]]\nid = 2\ninterval_ms = 1000\nfilename = "/bin/true"\narg1 = "--password=p"\n',
    ],
    ids=["a user split in two", "a job renumbered"],
)
async def test_the_only_copy_of_a_secret_is_not_deleted(desk, tmp_path, rows):
    desk.sim.sql(
        "INSERT INTO scheduler (id, interval_ms, filename, arg1) VALUES (1, 1000, '/bin/true', '--password=p')"
    )
    desk.sim.sql("LOAD SCHEDULER TO RUNTIME")
    (file := tmp_path / "moved.toml").write_text(f"format = 1\n{rows}")
    await desk.do(ApplyFile.read(file, prune=True), "app-login", "user-in-use")
    with pytest.raises(InputError, match="would delete the only copy"):
        await desk.plan(Undo())


async def test_a_recovery_does_not_load_a_later_edit_of_its_variable(desk):
    name = "mysql-max_connections"
    await desk.do(Set(name, "500"))
    unfinish(entry_file(desk))
    desk.sim.sql(f"SET {name}=777")
    await desk.do(Recover(complete=False, keep=True))
    value = f"SELECT variable_value FROM {{}}global_variables WHERE variable_name='{name}'"
    found = [desk.sim.sql(value.format(layer))[0][0] for layer in ("disk.", "", "runtime_")]
    assert found == ["10000", "777", "10000"]


async def test_later_actions_hide_neither_an_unfinished_one_nor_those_of_other_proxies(desk):
    await desk.do(Reweight("db3", 5))
    await desk.do(Reweight("db3", 6))
    done = entry_file(desk)
    [cut_off] = set(desk.journal.folder.glob("*.jsonl")) - {done}
    unfinish(cut_off)
    for number in range(60):
        (desk.journal.folder / f"9999{number:04}.jsonl").write_text(done.read_text().replace("proxy1", "elsewhere"))
    journal = Journal(desk.journal.folder)
    for _ in range(2):
        assert [entry.id for entry in journal.unfinished(desk.sim.proxies)] == [cut_off.stem]
        assert [entry.status for entry in journal.entries(desk.sim.proxies, 50)] == [Status.UNFINISHED, Status.DONE]
    assert len(journal.entries(limit=3)) == 4


@pytest.mark.parametrize("action", [Drain("db1"), Drain("db3"), Promote("db2"), Reweight("db3", 5), Add("db3")])
@pytest.mark.parametrize("stored_before", [False, True])
async def test_undo_covers_the_rows_that_proxysql_has_copied_for_each_role(desk, action, stored_before):
    def nodes(layer):
        return desk.sim.sql(f"SELECT DISTINCT hostname, weight, comment FROM {layer}mysql_servers ORDER BY 1")

    if isinstance(action, Add):
        await desk.do(Remove("db3"))
    desk.sim.sql(*["SAVE MYSQL SERVERS FROM RUNTIME", "SAVE MYSQL SERVERS TO DISK"][: 2 * stored_before])
    before = nodes("")
    await desk.do(action)
    await desk.settle()
    desk.sim.sql("SAVE MYSQL SERVERS FROM RUNTIME", "SAVE MYSQL SERVERS TO DISK")
    await desk.do(Undo())
    assert nodes("") == nodes("disk.") == before


async def test_a_copy_gets_the_former_weight_of_the_writer_row_and_not_that_of_a_reader_row(desk):
    desk.sim.sql("INSERT INTO mysql_servers (hostgroup_id, hostname, weight) VALUES (101, 'db3', 7)")
    await desk.do(Reweight("db3", 950), "unloaded-edits")
    await desk.settle()
    desk.sim.sql("SAVE MYSQL SERVERS FROM RUNTIME")
    await desk.do(Undo())
    assert desk.sim.sql("SELECT weight FROM mysql_servers WHERE hostname = 'db3' AND hostgroup_id = 102") == [("800",)]
