"""`kill`, and the bound on the process list, on the sandbox."""

import pytest

from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.verbs.kill import Kill, parse_id
from proxydeck.errors import Exit, InputError, Refused
from proxydeck.model.tables import catalog
from proxydeck.observe import readings
from proxydeck.observe.observer import Observer
from proxydeck.rules import routing


def ids(desk):
    return [[int(row[0]) for row in a.sql(f"SELECT SessionID FROM {catalog.SESSIONS}")] for a in desk.sim.admins]


async def test_kill_ends_one_session_on_one_proxy(desk_at):
    desk = desk_at(proxies=2)
    for proxy in (0, 0, 1, 1):
        desk.sim.pin(desk.sim.nodes[0], proxy=proxy)
    with pytest.raises(InputError, match="Give --proxy"):
        await desk.plan(Kill(1))
    await desk.do(Kill(1, "proxy2"))
    assert ids(desk) == [[1, 2], [2]]
    assert [entry.title for entry in desk.journal.entries()] == ["kill 1 --proxy proxy2:6032"]
    assert (await desk.do(Kill(1, "proxy2"))).status is Status.UNCHANGED
    with pytest.raises(InputError, match="no session 9"):
        await desk.plan(Kill(9, "proxy2"))


async def test_an_id_that_is_now_another_clients_is_left_alone(desk):
    session = desk.sim.pin(desk.sim.nodes[0])
    with pytest.raises(Refused, match="not 192"):
        await desk.plan(Kill(session, client="192.0.2.1:5"))
    proposal = await desk.propose(Kill(session))
    # A restart ends every session, and numbers the next from 1 again.
    desk.sim.admin.restart()
    assert desk.sim.pin(desk.sim.nodes[0], user="billing") == session
    outcome = await desk.executor().apply(proposal, desk.said.append)
    assert (outcome.exit, ids(desk)) == (Exit.REFUSED, [[session]])


async def test_read_only_mode_kills_nothing(desk):
    session, desk.read_only = desk.sim.pin(desk.sim.nodes[0]), True
    assert ((await desk.act(Kill(session))).exit, ids(desk)) == (Exit.REFUSED, [[session]])


@pytest.mark.parametrize("text", ["", "-1", "1; SHUTDOWN", "٣", str(2**32 + 1)])
def test_what_is_not_an_id(text):
    with pytest.raises(InputError):
        parse_id(text)


async def test_of_100_000_sessions_only_the_top_ones_are_read(desk, monkeypatch):
    # The simulated pool would write its own few sessions over these.
    monkeypatch.setattr(desk.sim.admin.sessions, "write", lambda now: None)
    desk.sim.sql(
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 100000) "
        f"INSERT INTO {catalog.SESSIONS} (SessionID, user, time_ms, srv_host, srv_port) "
        "SELECT i, CASE i WHEN 7 THEN 'rare' ELSE 'app' END, i, CASE i WHEN 5 THEN 'db1' END, 3306 FROM n"
    )
    observer = Observer(desk.sim, desk.clock)

    async def read(**only):
        observer.wanted = [readings.sessions(**only)]
        proxies = (await observer.read_proxies()).answering
        found = [each.session.id for each in routing.sessions(proxies)]
        return found, routing.session_total(proxies, len(found))

    assert await read() == ([5, *range(100_000, 99_001, -1)], 100_000)
    assert await read(user="rare") == ([7], 1)
