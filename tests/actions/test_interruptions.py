"""A fault at every statement of every verb, and two consoles at once."""

import asyncio
import itertools
import os
import shutil
from pathlib import Path

import pytest

from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.planning.lasting import SaveOwn
from proxydeck.actions.planning.plan import Options
from proxydeck.actions.planning.rule_order import Place
from proxydeck.actions.verbs.accept import Accept
from proxydeck.actions.verbs.add import Add
from proxydeck.actions.verbs.drain import Drain
from proxydeck.actions.verbs.export.apply import ApplyFile
from proxydeck.actions.verbs.keep_writer import KeepWriter
from proxydeck.actions.verbs.kill import Kill
from proxydeck.actions.verbs.load import Load
from proxydeck.actions.verbs.promote import Promote
from proxydeck.actions.verbs.recover import Recover
from proxydeck.actions.verbs.reject import Reject
from proxydeck.actions.verbs.remove import Remove
from proxydeck.actions.verbs.reweight import Reweight
from proxydeck.actions.verbs.rule import AddRule, MoveRule
from proxydeck.actions.verbs.save import Save
from proxydeck.actions.verbs.set import Set, SetOnServer
from proxydeck.actions.verbs.setup import Setup
from proxydeck.actions.verbs.undo import Undo
from proxydeck.actions.verbs.undrain import Undrain
from proxydeck.actions.verbs.user import SetUser
from proxydeck.errors import LinkError
from proxydeck.observe.observer import Observer
from tests.actions.staged_faults import Killed, die
from tests.lab import topologies
from tests.lab.simulated import Simulation

EDIT = "UPDATE mysql_servers SET weight=2000 WHERE hostname='db3'"


async def lose_the_writer(desk):
    desk.sim.nodes[0].set(wsrep_desync="ON")
    await desk.settle()


async def edit_memory(desk):
    desk.sim.sql(EDIT)


async def forget_the_cluster(desk):
    tables = ("mysql_servers", "mysql_galera_hostgroups", "mysql_query_rules")
    desk.sim.sql(*(f"DELETE FROM {table}" for table in tables))
    desk.sim.sql("LOAD MYSQL SERVERS TO RUNTIME", "LOAD MYSQL QUERY RULES TO RUNTIME")


# Each verb, and what has to happen first for it to have work to do.
VERBS = {
    "promote": (Promote("db2"), None),
    "drain": (Drain("db1"), None),
    "undrain": (Undrain("db1", failback=True), lambda desk: desk.do(Drain("db1"))),
    "reweight": (Reweight("db3", 950), None),
    "reject": (Reject("db1"), None),
    "accept": (Accept("db1"), lambda desk: desk.do(Reject("db1"))),
    "hold": (KeepWriter(), lose_the_writer),
    "load": (Load("servers"), edit_memory),
    "save": (Save("servers"), edit_memory),
    "add": (Add("db3:3306"), lambda desk: desk.do(Remove("db3"))),
    "remove": (Remove("db1"), None),
    "set-definition": (Set("writer_is_also_reader", "1"), None),
    "set-variable": (Set("mysql-max_connections", "77"), None),
    "set-node": (Set("read_only", "on", "db1"), None),
    "rule-add": (AddRule({"match_digest": "^SHOW", "timeout": "5"}, Place(before=2)), None),
    "setup": (Setup(("db1",), split=True), forget_the_cluster),
    "undo": (Undo(), lambda desk: desk.do(Promote("db2"))),
}


def under(topology):
    async def arrange(desk):
        topologies.rearrange(desk.sim, topology)
        await desk.settle()

    return arrange


FURTHER_VERBS = {
    "group-promote": (Promote("db2"), under(topologies.group)),
    "group-drain": (Drain("db1"), under(topologies.group)),
    "replication-drain": (Drain("db2"), under(topologies.replication)),
    "checker-drain": (Drain("db1"), under(topologies.checker)),
    "plain-remove": (Remove("db3"), under(topologies.plain)),
    "set-server": (SetOnServer("db2", {"max_connections": "77"}), None),
    "rule-move": (MoveRule(2, Place(9)), None),
    "user-set": (SetUser("app", {"max_connections": "77"}), None),
    "apply": (ApplyFile.read(Path(__file__).parents[1] / "samples" / "a-new-writer.toml"), None),
}
KILLED = CUT_AND_SIGNALLED = [*VERBS, *FURTHER_VERBS]
# To keep within its time, CI takes a part of the verbs and of the moments.
IN_CI = bool(os.environ.get("CI"))
if IN_CI:
    KILLED = [*VERBS, "group-promote"]
    CUT_AND_SIGNALLED = ["promote", "reject", "load", "remove", "set-variable", "rule-add", "setup"]


def is_change(statement):
    """A renewal of the claim comes with every reading, and counts as part of it."""
    return not (statement.reads_only or statement.sql.startswith("UPDATE proxydeck_claim"))


def state(desk):
    tables = ("mysql_galera_hostgroups", "mysql_query_rules", "global_variables WHERE variable_name LIKE '%max_conn%'")
    others = [sorted(desk.sim.sql(f"SELECT * FROM {layer}{table}")) for table in tables for layer in ("", "runtime_")]
    others += (desk.sim.sql(f"SELECT max_connections FROM {layer}mysql_users") for layer in ("", "runtime_"))
    nodes = {str(node): (node.values.get("wsrep_reject_queries"), node.values["read_only"]) for node in desk.sim.nodes}
    return desk.memory(), desk.sim.layout(), others, nodes


class Trial:
    """One verb, run again and again from the same starting point."""

    # Short, because an action waits this long for a proxy that has stopped answering.
    timeout = 2

    async def prepare(self, desk_at, verb):
        self.intent, first = (VERBS | FURTHER_VERBS)[verb]
        self.verb = verb
        self.origin = desk_at()
        if first:
            await first(self.origin)
        observer, nodes = Observer(self.origin.sim, self.origin.clock), self.origin.sim.sim_nodes
        self._desk_at, self._frame = desk_at, (await observer.read(also=nodes)).frame
        self.before = state(self.origin)
        desk, proposal = await self.begin()
        assert (await desk.console.apply(proposal, print)).status is Status.DONE
        self.after, self.statements = state(desk), list(desk.sim.statements)
        return self

    def moments(self, also=lambda statement: False):
        """The numbers of the statements that change something, and of the first in each run of reads."""
        reads = [not is_change(statement) for statement in self.statements]
        return [n for n, each in enumerate(self.statements) if also(each) or not (reads[n] and reads[n - 1])]

    async def begin(self):
        desk = self._desk_at(sim=Simulation(self._frame, self.origin.clock))
        # `undo` needs the origin's journal.
        for entry in self.origin.journal.folder.iterdir():
            shutil.copy(entry, desk.journal.folder)
        desk.console = desk.executor()
        proposal = await desk.console.propose(self.intent, Options(timeout=self.timeout))
        desk.sim.statements.clear()
        return desk, proposal


def at_statement(hooks, number, fault):
    """From that statement on, for as long as the hook is in place."""
    count = itertools.count()
    hooks.append(lambda _: fault() if next(count) >= number else None)


def die_after_change(sim, number):
    count = itertools.count()

    def watch(statement):
        if is_change(statement) and next(count) == number:
            sim.before.append(lambda _: die())
            die()

    sim.after.append(watch)


async def check_recovery(trial, desk, complete):
    """`--complete` must give the action's result, and `--revert` its start. With neither, it must say which it gave."""
    desk.sim.before.clear()
    desk.sim.after.clear()
    await desk.settle()
    # The sandbox runs no script, so under the checker only `recover` ends a pause.
    assert len(desk.sim.writers()) == (1 if desk.sim.layout() else 0) or trial.verb == "checker-drain"
    if not desk.journal.unfinished(desk.sim.proxies):
        assert state(desk) in (trial.before, trial.after)
        return
    assert any("proxydeck recover" in note for note in (await desk.plan(Save("users"))).notes)
    # Reverting a set-up takes away the only writer there ever was.
    await desk.do(Recover(complete=complete), *([] if trial.before[1] else ["last-writer"]))
    assert desk.journal.unfinished(desk.sim.proxies) == []
    completed = desk.journal.entries()[-1].title.startswith("recover --complete")
    assert complete in (None, completed)
    assert state(desk) == (trial.after if completed else trial.before)


@pytest.mark.parametrize("verb", KILLED)
async def test_sigkill_after_every_statement_that_changes_anything(desk_at, verb):
    trial = await Trial().prepare(desk_at, verb)
    for number in range(sum(map(is_change, trial.statements))):
        for complete in [number % 2 == 0] if IN_CI and verb != "promote" else [True, False]:
            desk, proposal = await trial.begin()
            die_after_change(desk.sim, number)
            with pytest.raises(Killed):
                await desk.console.apply(proposal, print)
            assert desk.journal.entries()[-1].title == proposal.plan.title
            await check_recovery(trial, desk, complete)


@pytest.mark.parametrize("verb", CUT_AND_SIGNALLED)
async def test_a_lost_connection_at_every_statement(desk_at, verb):
    def cut():
        raise LinkError("The connection was lost.")

    trial = await Trial().prepare(desk_at, verb)
    every_read = verb == "promote" or not IN_CI
    for number in trial.moments(also=lambda statement: every_read):
        desk, proposal = await trial.begin()
        # The statement itself may or may not have arrived, and none after it does.
        if number % 2:
            at_statement(desk.sim.after, number, cut)
        at_statement(desk.sim.before, number + number % 2, cut)
        outcome = await desk.console.apply(proposal, print)
        if not outcome.changed:
            assert state(desk) == trial.before
        await check_recovery(trial, desk, (None, True, False)[number % 3])
        if outcome.exit == 0:
            assert state(desk) == trial.after


@pytest.mark.parametrize("verb", CUT_AND_SIGNALLED)
async def test_a_signal_at_every_statement_finishes_or_takes_back_the_step(desk_at, verb):
    trial, endings = await Trial().prepare(desk_at, verb), set()
    for number in trial.moments():
        desk, proposal = await trial.begin()
        stop = asyncio.Event()
        at_statement(desk.sim.before, number, stop.set)
        outcome = await desk.console.apply(proposal, print, stop)
        assert desk.journal.unfinished(desk.sim.proxies) == []
        endings.add((outcome.exit, outcome.changed))
        if outcome.exit == 5:
            # What has been done goes to disk in any case, so that step is never among those that are left.
            *_, last = (step for step in proposal.plan.steps if not isinstance(step, SaveOwn))
            left = outcome.message.partition("Steps not finished: ")[2]
            assert left.endswith(f"{last.title}.") if left else outcome.saved is not None, outcome.message
            # These make one change after another. Repeating them makes the rest.
            if verb in ("remove", "plain-remove", "setup", "apply"):
                await desk.do(trial.intent)
        assert state(desk) == (trial.after if outcome.changed else trial.before)
    unverified = {(5, True)} if len(proposal.plan.steps) > 1 else set()
    assert endings == {(3, False), (0, True), *unverified}


async def test_a_signal_before_the_save_says_that_it_was_not_made(desk):
    stop = asyncio.Event()
    desk.sim.sql("UPDATE disk.mysql_servers SET comment='old'")
    desk.after_each_load(stop.set)
    outcome = await desk.act(Reweight("db3", 5), stop=stop, save=True)
    assert outcome.exit == 5 and "Copy servers from memory to disk" in outcome.message
    # The action's own change is in force, so it lasts. The rest of the module is not saved.
    assert desk.sim.sql("SELECT weight, comment FROM disk.mysql_servers WHERE hostname='db3'") == [("5", "old")]


@pytest.mark.parametrize("arrives", [False, True])
@pytest.mark.parametrize("fault", [Killed, LinkError])
async def test_a_fault_at_every_statement_of_kill(desk_at, fault, arrives):
    def strike():
        raise fault("The connection was lost.")

    for number in itertools.count():
        desk = desk_at()
        session, bystander = (str(desk.sim.pin(desk.sim.nodes[0])) for _ in range(2))
        before, console = state(desk), desk.executor()
        proposal = await console.propose(Kill(int(session)), Options())
        desk.sim.statements.clear()
        if arrives:
            at_statement(desk.sim.after, number, strike)
        at_statement(desk.sim.before, number + arrives, strike)
        try:
            outcome = await console.apply(proposal, print)
        except Killed:
            outcome = None
        desk.sim.before.clear()
        desk.sim.after.clear()
        left = {row[0] for row in desk.sim.sql("SELECT SessionID FROM stats_mysql_processlist")}
        assert bystander in left and state(desk) == before
        if outcome and outcome.exit == 0:
            assert session not in left and number > 10
            break
        assert session in left or outcome is None or outcome.changed
        await desk.do(Recover())
        assert desk.journal.unfinished(desk.sim.proxies) == []


async def test_a_signal_in_a_long_pause_takes_it_back_at_once(desk):
    desk.sim.pin(desk.sim.nodes[0], flags=0)
    before, stop = state(desk), asyncio.Event()
    asyncio.get_running_loop().call_later(1, stop.set)
    outcome = await desk.act(Promote("db2"), stop=stop)
    assert (outcome.status, state(desk)) == (Status.ROLLED_BACK, before)
    assert outcome.paused_for < 1.1


async def test_a_live_consoles_claim_does_not_expire(desk, desk_at):
    desk.sim.pin(desk.sim.nodes[2], hostgroup=101)
    waiting = asyncio.ensure_future(desk.act(Drain("db3"), timeout=100))
    await asyncio.sleep(60)
    assert await desk_at(sim=desk.sim).guards(Promote("db2")) == {"claimed"}
    assert [entry.status for entry in desk.journal.entries()] == [Status.RUNNING]
    await waiting


@pytest.mark.parametrize("proxies", [1, 2])
async def test_of_two_consoles_at_once_one_wins(desk_at, proxies):
    first = desk_at(proxies=proxies)
    second = desk_at(sim=first.sim)
    outcomes = await asyncio.gather(first.act(Promote("db2")), second.act(Promote("db3")))
    winner, loser = sorted(outcomes, key=lambda outcome: outcome.exit)
    assert (winner.exit, loser.exit, [guard.name for guard in loser.guards]) == (0, 3, ["claimed"])
    assert first.sim.writers() == [str(winner.writers[0])]
