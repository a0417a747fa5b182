"""Every way in which a rolling restart can stop, and the repeat that follows."""

import asyncio
import json
import shutil

import pytest

from proxydeck.actions.verbs.drain import Drain
from proxydeck.actions.verbs.restart import record
from proxydeck.actions.verbs.undrain import Undrain
from proxydeck.errors import Refused
from tests.lab.host import ROOT

SAMPLE = ROOT / "tests" / "samples" / "restart-v1.json"


class Died(BaseException):
    """Stands for SIGKILL: from then on, no statement of the process arrives."""


async def die(ops, when, *nodes, **request):
    """Run until `when(statement)` is true. Returns False if it never is."""
    dead = []

    def hook(statement):
        if dead or when(statement):
            dead.append(statement)
            raise Died

    proposal = await ops.propose(*nodes, **request)
    ops.sim.before.append(hook)
    try:
        await ops.apply(proposal)
    except Died:
        await asyncio.sleep(0.1)
    ops.sim.before.remove(hook)
    return bool(dead)


async def fail_at_db2(ops):
    ops.hosts.instead["db2"] = lambda _: "failed with status 1"
    outcome = await ops.restart("db3", "db2", exit=5, text="mysqladmin -pSECRET shutdown")
    assert (ops.hosts.commanded, ops.drained) == (["db3", "db2"], ["db2"])
    ops.hosts.commanded.clear()
    return outcome


async def test_another_account_resumes_after_a_failed_command_and_the_next_run_restarts_all(ops, operator_at):
    outcome = await fail_at_db2(ops)
    assert "failed with status 1" in outcome.message and "db2 is drained" in outcome.message
    stored = [path.read_text() for path in ops.desk.journal.folder.rglob("*.json*")]
    assert "SECRET" not in repr([stored, ops.sim.statements, ops.desk.said])
    await operator_at(beside=ops).restart("db3", "db2", text="a corrected command")
    assert (ops.hosts.commanded, ops.drained) == (["db2"], [])
    # The first account's file still says that the run is unfinished.
    await ops.restart("db3", "db2")
    assert ops.hosts.commanded == ["db2", "db3", "db2"]


async def test_the_file_outlasts_a_restart_of_the_proxy(ops):
    await fail_at_db2(ops)
    ops.sim.admin.restart()
    await ops.desk.settle()
    await ops.restart("db3", "db2")
    assert ops.hosts.commanded == ["db2"]


async def test_start_over_restarts_finished_nodes_too(ops):
    await fail_at_db2(ops)
    await ops.restart("db3", "db2", start_over=True)
    assert (ops.hosts.commanded, ops.drained) == (["db2", "db3"], [])


async def test_an_abandoned_run_is_not_resumed(ops, monkeypatch):
    monkeypatch.setattr(record, "RESUMABLE_FOR", 60)
    await fail_at_db2(ops)
    await asyncio.sleep(61)
    assert "node-out" in await ops.guards()
    await ops.desk.do(Undrain("db2"))
    await ops.restart("db3", "db2")
    assert ops.hosts.commanded == ["db3", "db2"]


async def test_a_repeat_cannot_leave_out_the_node_that_is_out(ops):
    await fail_at_db2(ops)
    assert "node-out" in await ops.guards("db1")


async def test_a_drain_by_hand_between_two_runs_stays(ops):
    await fail_at_db2(ops)
    await ops.desk.do(Undrain("db2"))
    await ops.desk.do(Drain("db2"))
    await ops.restart("db3", "db2")
    assert (ops.hosts.commanded, ops.drained) == (["db2"], ["db2"])


async def test_a_command_that_restarts_nothing_is_found_out_and_run_again(ops):
    ops.hosts.instead["db3"] = lambda _: None
    assert "db3 has not restarted" in (await ops.restart(exit=5)).message
    assert (ops.hosts.commanded, ops.drained) == (["db3"], ["db3"])
    await ops.restart("db3")
    assert (ops.hosts.commanded, ops.drained) == (["db3", "db3"], [])


async def test_a_node_that_was_only_out_of_reach_has_not_restarted(ops):
    def cut_off(node):
        node.error = "Cannot connect."
        asyncio.get_running_loop().call_later(3, setattr, node, "error", None)

    ops.hosts.instead["db3"] = cut_off
    assert "db3 has not restarted" in (await ops.restart(exit=5)).message


@pytest.mark.parametrize(("after", "exits"), [(3, [0]), (8, [5, 0])])
async def test_a_command_may_return_before_the_node_stops(ops, after, exits):
    tasks = []
    ops.hosts.instead["db3"] = lambda node: tasks.append(asyncio.ensure_future(ops.hosts.reboot(node, after)))
    for code in exits:
        await ops.restart("db3", exit=code)
    assert (tasks[0].done(), ops.hosts.commanded, ops.drained) == (True, ["db3"], [])


async def test_a_node_that_stays_down_is_waited_for_again(ops):
    ops.hosts.instead["db3"] = lambda node: node.kill()
    for _ in range(2):
        assert "db3 has not come back" in (await ops.restart("db3", "db2", exit=5)).message
    ops.sim.nodes[2].start()
    await ops.restart("db3", "db2")
    assert (ops.hosts.commanded, ops.drained) == (["db3", "db2"], [])


async def test_a_failed_command_is_run_again_on_a_node_that_it_left_down(ops):
    ops.hosts.instead["db3"] = lambda node: node.kill() or "failed with status 1"
    await ops.restart("db3", exit=5)
    await ops.desk.settle()
    await ops.restart("db3")
    assert (ops.hosts.commanded, ops.drained) == (["db3", "db3"], [])


@pytest.mark.parametrize("values", [{"wsrep_local_state": 1}, {"wsrep_cluster_size": 1}], ids=["joining", "alone"])
async def test_a_node_that_does_not_rejoin_stays_drained(ops, values):
    async def reboot(node):
        await ops.hosts.reboot(node)
        node.set(**values)

    ops.hosts.instead["db3"] = reboot
    assert "db3 has not rejoined" in (await ops.restart(exit=5)).message
    assert (ops.hosts.commanded, ops.drained) == (["db3"], ["db3"])


@pytest.mark.parametrize("is_running", [True, None], ids=["here", "elsewhere"])
async def test_the_command_of_a_killed_run_is_not_run_beside_it(ops, is_running):
    ops.hosts.instead["db3"] = lambda _: None
    assert await die(ops, lambda _: ops.hosts.commanded, "db3")
    ops.hosts.is_running = is_running
    proposal = await ops.propose("db3")
    outcome = await ops.apply(proposal)
    assert ([g.name for g in (*proposal.plan.guards, *outcome.guards)], outcome.exit) == (["command-running"], 3)
    await ops.hosts.reboot(ops.sim.nodes[2])
    await ops.restart("db3", overrides=["command-running"])
    assert (ops.hosts.commanded, ops.drained) == (["db3"], [])


def at_write(number):
    writes = []
    return lambda statement: not statement.reads_only and not writes.append(1) and len(writes) == number


# The run makes some 65 writes. These fall in the drain, around the command, and in the undrain.
@pytest.mark.parametrize(
    ("how", "number"),
    [*(("killed", n) for n in (13, 18, 21, 31, 33, 36, 49, 54)), *(("interrupted", n) for n in (15, 30, 50))],
)
async def test_a_repeat_finishes_the_writers_turn_wherever_it_was_cut_off(ops, operator_at, number, how):
    before, repeater = ops.desk.memory(), ops
    if how == "killed":
        assert await die(ops, at_write(number), "db1", failback=True)
        if number % 4 == 1:
            repeater = operator_at(beside=ops)
            assert "claimed" in await repeater.guards("db1")
            await asyncio.sleep(16)
    else:
        due = at_write(number)
        ops.sim.before.append(lambda statement: due(statement) and ops.stop.set())
        assert (await ops.apply(await ops.propose("db1", failback=True))).exit in (3, 5)
    await repeater.restart("db1", failback=True)
    assert (ops.hosts.commanded, ops.sim.writers(), ops.desk.memory()) == (["db1"], ["db1:3306"], before)


async def test_a_run_that_has_lost_its_lock_stops(ops):
    async def reboot(node):
        ops.sim.sql("UPDATE proxydeck_restart SET token = 'other'")
        await ops.hosts.reboot(node)

    ops.hosts.instead["db3"] = reboot
    assert "has taken over" in (await ops.restart(exit=5)).message
    assert ops.hosts.commanded == ["db3"]


async def test_version_1_of_the_record_is_resumed_and_a_later_one_is_refused(ops):
    await ops.restart("db3")
    (file,) = ops.folder.glob("*.json")
    ops.sim.sql("DROP TABLE proxydeck_restart")
    shutil.copy(SAMPLE, file)
    assert record.encode(record.decode(SAMPLE.read_text(), SAMPLE)) == json.dumps(json.loads(SAMPLE.read_text()))
    proposal = await ops.propose()
    assert [node.host for node in proposal.preview.pending(proposal.record)] == ["db2", "db1"]
    file.write_text('{"version": 1, "nodes": 7}')
    assert (await ops.propose()).record.done == ()
    file.write_text('{"version": 2}')
    with pytest.raises(Refused, match="later release"):
        await ops.propose()


async def test_the_time_for_a_node_to_stop_is_not_added_to_its_time_to_come_back(ops):
    ops.hosts.instead["db3"] = lambda node: node.kill()
    await ops.restart("db3", exit=5, sync_timeout=3)
    began = ops.desk.clock()
    assert "db3 has not come back" in (await ops.restart("db3", exit=5, sync_timeout=3, stop_timeout=600)).message
    assert 3 <= ops.desk.clock() - began < 60


async def test_a_node_that_was_down_from_the_start_is_not_drained_in_vain(ops):
    ops.sim.nodes[2].kill()
    assert "db3" in (await ops.restart("db3", exit=3, overrides=["node-out"])).message
    assert (ops.hosts.commanded, ops.drained) == ([], [])
