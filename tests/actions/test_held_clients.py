"""How long a switch holds clients: pauses that are given up early, lead-ins, and long transactions."""

import asyncio
import itertools

import pytest

from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.verbs.promote import Promote
from proxydeck.actions.verbs.recover import Recover
from proxydeck.errors import StatementError
from proxydeck.model.edits import edited
from proxydeck.rules import lead_in_rules
from tests.actions.test_interruptions import Killed, die
from tests.actions.test_sessions import settings
from tests.actions.test_set_aside import UNLOADED
from tests.lab import config
from tests.lab.client_port import ClientPort, through_rules

LOAD_RULES = "LOAD MYSQL QUERY RULES"
WRITE = "UPDATE hot SET n = 1"
RULE_COLUMNS = "rule_id flagIN flagOUT username digest match_digest match_pattern replace_pattern apply delay".split()  # noqa: SIM905
# Each step of a request is a pause in seconds, or a connection with its statement.
TWO_CONNECTIONS = (("a", "BEGIN"), 0.1, ("b", WRITE), 0.05, ("a", "COMMIT"))
NESTED = (("a", "BEGIN"), 0.1, ("b", "BEGIN"), ("b", "COMMIT"), 0.05, ("a", "COMMIT"))
QUICK = (("a", WRITE), 0.05)


class Workers:
    """Clients that wait as they would in ProxySQL: for a rule's delay, and for a connection during a pause."""

    def __init__(self, desk):
        self.desk, self.tasks, self.longest_wait = desk, [], 0

    async def start(self, request, count=4, apart=0.04):
        for _ in range(count):
            self.tasks.append(asyncio.ensure_future(self._work(request)))
            await asyncio.sleep(apart)

    async def _work(self, request):
        admin = self.desk.sim.admin
        clients = {name: ClientPort(admin).connect("app", admin.now()) for name in "ab"}
        while True:
            waited = 0
            for step in request:
                if isinstance(step, tuple):
                    waited += await self._send(admin, clients[step[0]], step[1])
                    self.longest_wait = max(self.longest_wait, waited)
                else:
                    await asyncio.sleep(step)

    async def _send(self, admin, client, statement):
        rows = admin.sql(f"SELECT {', '.join(RULE_COLUMNS)} FROM runtime_mysql_query_rules")
        _, rule = through_rules([dict(zip(RULE_COLUMNS, row, strict=True)) for row in rows], "app", statement)
        began = client.last_used = admin.now()
        client.command = "Delay"
        await asyncio.sleep(int(rule.get("delay") or 0) / 1000)
        client.command = "Sleep"
        while True:
            try:
                ClientPort(admin).run(client, statement, admin.now())
                client.waiting = False
                return admin.now() - began
            except StatementError:
                client.waiting, client.hostgroup, client.last_used = True, config.WRITER, began
                await asyncio.sleep(0.02)

    def stop(self):
        for task in self.tasks:
            task.cancel()


@pytest.fixture
def desk(desk_at):
    return desk_at(variables={"mysql-auto_increment_delay_multiplex": 0})


@pytest.fixture
async def workers(desk):
    yield (started := Workers(desk))
    started.stop()


def rule_loads(desk):
    return [each for each in desk.sim.statements if each.sql.startswith(LOAD_RULES)]


@pytest.mark.parametrize("request_", [TWO_CONNECTIONS, NESTED], ids=["autocommit", "nested"])
async def test_requests_with_two_connections_get_their_switch_and_none_waits_long(desk, workers, request_):
    await workers.start(request_)
    desk.sim.sql(*UNLOADED)
    before = settings(desk)
    outcome = await desk.do(Promote("db2"))
    assert (desk.sim.writers(), settings(desk)) == (["db2:3306"], before)
    assert outcome.pauses[0].seconds < 0.5 and workers.longest_wait < 1.5
    assert f"paused {len(outcome.pauses)} times, for {sum(p.seconds for p in outcome.pauses) * 1000:.0f} ms" in (
        outcome.message
    )


async def test_requests_with_one_connection_get_one_pause_and_no_rule(desk, workers):
    await workers.start((("a", "BEGIN"), 0.15, ("a", "COMMIT")))
    assert (len((await desk.do(Promote("db2"))).pauses), rule_loads(desk)) == (1, [])


async def test_a_long_transaction_is_waited_for_without_holding_the_others(desk, workers):
    await workers.start((("a", "BEGIN"), 8, ("a", "COMMIT"), 100), count=1, apart=2)
    await workers.start(QUICK, count=1)
    await desk.do(Promote("db2"))
    assert workers.longest_wait < 0.3 and rule_loads(desk) == []


@pytest.mark.parametrize("seconds", [1, 3])
async def test_transactions_that_always_overlap_get_their_switch(desk, workers, seconds):
    await workers.start((("a", "BEGIN"), seconds, ("a", "COMMIT")), count=3, apart=seconds / 3)
    await workers.start(QUICK, count=1)
    await desk.do(Promote("db2"))
    assert workers.longest_wait < max(1.5, seconds + 0.1)


async def test_if_no_lead_in_helps_the_result_says_why_and_advises_no_kill(desk, workers):
    await workers.start((("a", "BEGIN"), *[0.1, ("b", WRITE), ("a", WRITE)] * 40, ("a", "COMMIT")), apart=1)
    before = settings(desk)
    outcome = await desk.act(Promote("db2"))
    assert (outcome.status, desk.sim.writers(), settings(desk)) == (Status.ROLLED_BACK, ["db1:3306"], before)
    assert "while they wait for another" in outcome.message and "--kill-after" not in outcome.message
    assert outcome.paused_for < 1.5


@pytest.mark.parametrize(
    ("words", "number"),
    [
        ("SET variable_value='50'", 1),
        ("[proxydeck:temporary]", 1),
        (LOAD_RULES, 1),
        ("LOAD MYSQL SERVERS", 3),
        (LOAD_RULES, 2),
    ],
    ids=["threads", "rule written", "rule loaded", "paused", "rule unloaded"],
)
async def test_after_a_death_in_a_lead_in_any_account_restores_all(desk_at, desk, workers, words, number):
    await workers.start(TWO_CONNECTIONS)
    desk.sim.sql(*UNLOADED)
    before, count = settings(desk), itertools.count(1)

    def arm(statement):
        if words in statement.sql and next(count) == number:
            desk.sim.before.append(lambda _: die())

    desk.sim.after.append(arm)
    with pytest.raises(Killed):
        await desk.act(Promote("db2"))
    desk.sim.before.clear()
    desk.sim.after.clear()
    workers.stop()
    desk.sim.admin.sessions.clients.clear()
    assert settings(desk) != before
    await desk.settle()
    await desk_at(sim=desk.sim).do(Recover())
    assert settings(desk) == before


@pytest.mark.parametrize(
    ("statement", "expected"),
    [("SELECT a FROM t", ("100", None)), ("SELECT secret FROM t", (None, "no")), (WRITE, (None, None))],
)
async def test_while_sessions_keep_their_connections_reads_go_to_the_writer_and_other_rules_hold(
    desk, statement, expected
):
    desk.sim.sql(
        "INSERT INTO mysql_query_rules (rule_id, active, match_digest, error_msg, apply) "
        "VALUES (-5, 1, 'secret', 'no', 1)",
        "LOAD MYSQL QUERY RULES TO RUNTIME",
    )
    [proxy] = (await desk.snapshot()).answering
    rules = edited(proxy, lead_in_rules.keeping(proxy, ["app"], {101: 100})).records("mysql_query_rules")
    _, result = through_rules(list(rules), "app", statement)
    assert (result["multiplex"], result.get("destination_hostgroup"), result.get("error_msg")) == ("0", *expected)


async def test_clients_are_not_held_for_long_while_the_new_writer_catches_up(desk, workers):
    await workers.start(QUICK, count=1)
    db1, db2, _ = desk.sim.nodes
    db1.set(wsrep_last_committed=10**9)
    asyncio.get_running_loop().call_later(9, lambda: db2.set(wsrep_last_committed=10**9))
    outcome = await desk.do(Promote("db2"))
    assert len(outcome.pauses) > 1 and workers.longest_wait < 1.5
