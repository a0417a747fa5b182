"""A running statement against its own earlier runs, as a proxy's digests have counted them."""

import pytest

from proxydeck.model.client_counts import DISCARDED, PREPARES, Pace, WaitsFor
from proxydeck.model.frame import Table
from proxydeck.model.tables import catalog
from proxydeck.observe import failing_statements, usual_times
from proxydeck.observe.observer import Observer
from proxydeck.observe.usual_times import UsualTimes
from proxydeck.rules.digest_text import digest_text, shape
from tests.lab import Clock, simulate

UPDATE = "UPDATE carts SET note = 'secret' WHERE id IN (1, 2, 3, 4, 5) AND gone IS NULL"
RUNNING = ("hostgroup", "srv_host", "srv_port", "user", "command", "info", "total", "long_waiting", "time_ms")
RUNNING += ("session",)
DIGESTS = ("username", "hostgroup", "digest", "digest_text", "count_star", "sum_time", "max_time")
DIGESTS += ("sum_rows_affected",)


@pytest.mark.parametrize("comment", ["", "/* a */ /* b */ ", "-- name: Cart\n", "# don't\n", "(\t"])
def test_a_statement_has_the_shape_of_its_digest(comment):
    assert shape(comment + UPDATE) == shape(digest_text(UPDATE, {})) == "update carts set note where id in and gone is"


@pytest.fixture(autouse=True)
def readings_take_no_time(monkeypatch):
    monkeypatch.setattr(usual_times, "_TIME_SHARE", 1000)


class Proxy:
    """It answers every reading of the digests with one statement's counters."""

    def __init__(self):
        self.clock, self.readings = Clock(), 0
        self.usual = UsualTimes(self, self.clock)
        self.runs, self.microseconds, self.silent = 1000, 2_000_000, 0
        # How many of all UPDATEs have ended within 5 ms.
        self.quick = 0
        self.rows, self.prepares, self.discards = 1000, 0, 0

    async def query(self, sql):
        now = int(self.clock())
        if "stats_memory_metrics" in sql:
            self.readings += 1
            return Table(("reason",))
        if "cnt_5ms" in sql and not sql.startswith("SELECT 0,"):
            spread = "UPDATE", self.runs, 0, 0, 0, self.quick, 0, 0, 0
            return Table(tuple("abcdefghi"), (tuple(map(str, spread)),))
        row = "app", 100, "0x1", digest_text(UPDATE, {}), self.runs, self.microseconds, 2000, self.rows
        row += now - 99, now - self.silent
        counts = Table((*DIGESTS, "first_seen", "last_seen"), (tuple(map(str, row)),))
        read = Table(("read_at", "total"), ((str(1000 * now), "1"),))
        return Table() if sql.startswith("SELECT 0,") else read if "read_at" in sql else counts

    async def look(self, statement=None, seconds=3, slow=0, session=1, after=1):
        self.clock.advance(after)
        row = 100, "db1", 3306, "app", "Query", statement, 1, int(seconds >= 1.5), int(1000 * seconds), session
        running = Table(RUNNING, (tuple(map(str, row)),) * bool(statement))
        proxy = (await Observer(simulate()).read()).proxy
        counters = {"statements": self.runs, "slow_statements": slow}
        counters |= {PREPARES: self.prepares, DISCARDED: self.discards}
        rises = {"statements": slow, "slow_statements": slow, DISCARDED: bool(self.discards)}
        tables = await self.usual.compare(proxy, running, counters, rises)
        return proxy.with_tables(tables)


@pytest.mark.parametrize(
    ("statement", "microseconds", "silent", "pace"),
    [
        (UPDATE, 2_000_000, 0, Pace.OVERDUE),
        (UPDATE, 2_000_000, 9, Pace.STOPPED),
        (UPDATE, 2_000_000_000, 9, Pace.USUAL),
        ("UPDATE reports SET a = 1", 2_000_000, 0, Pace.NEW),
        ("SELECT GET_LOCK('a', 60)", 2_000_000, 0, Pace.USUAL),
    ],
)
async def test_the_pace_of_a_long_statement(statement, microseconds, silent, pace):
    proxy = Proxy()
    proxy.microseconds, proxy.silent = microseconds, silent
    seen = await proxy.look(f"-- a\n{statement}")
    [group] = seen.waiting_clients
    assert (group.pace, group.waits_for is WaitsFor.WRITE) == (pace, statement.startswith("UPDATE"))
    assert "secret" not in str(seen.table(catalog.WAITING_CLIENTS))


async def test_the_digests_are_left_alone_while_all_is_well_and_seldom_read_for_a_report():
    proxy = Proxy()
    for cart in range(10):
        await proxy.look(f"{UPDATE} AND cart = {cart}", seconds=0)
    assert proxy.readings == 0
    for _ in range(20):
        await proxy.look("SELECT report()")
    assert proxy.readings == 1


@pytest.mark.parametrize(("each", "slowed"), [(400_000, [(0.4, 0.002)]), (15_000, [])])
async def test_a_statement_whose_runs_have_become_far_slower(each, slowed):
    proxy = Proxy()
    await proxy.look(slow=4)
    proxy.runs, proxy.microseconds = proxy.runs + 4, proxy.microseconds + 4 * each
    assert [(s.mean, s.usual) for s in (await proxy.look(slow=4)).slowed_statements] == slowed


@pytest.mark.parametrize(("each", "pace"), [(2_000_000, Pace.STOPPED), (2_000, Pace.OVERDUE)])
async def test_an_overdue_run_is_no_exception_if_the_last_one_was_as_late(each, pace):
    proxy = Proxy()
    await proxy.look(UPDATE, slow=1)
    proxy.runs, proxy.microseconds = proxy.runs + 1, proxy.microseconds + each
    assert [group.pace for group in (await proxy.look(UPDATE, slow=1)).waiting_clients] == [pace]


async def test_an_error_that_returns_is_traced_anew(monkeypatch):
    proxy, statements = Proxy(), iter(["first", "second"])
    monkeypatch.setattr(
        failing_statements, "failing_statement", lambda *_: ("app", "1146", "100", "0x1", next(statements))
    )
    columns = ("username", "errno", "hostgroup", "hostname", "port", "count_star", "first_seen", "last_seen")

    async def named(*, is_failing):
        proxy.clock.advance(40)
        seen = (await Observer(simulate()).read()).proxy
        row = "app", 1146, 100, "db1", 3306, 9, int(seen.now) - 9, int(seen.now)
        seen = seen.with_tables({catalog.RECENT_ERRORS: Table(columns, (tuple(map(str, row)),) * is_failing)})
        tables = await proxy.usual.compare(seen, Table(), {}, {})
        return [row[-1] for row in tables[catalog.FAILING_STATEMENTS].rows]

    found = [await named(is_failing=each) for each in (True, True, False, True)]
    assert found == [["first"], ["first"], [], ["second"]]


async def test_a_statement_that_is_always_running_costs_one_reading():
    proxy = Proxy()
    proxy.runs, proxy.microseconds = 100_000, 200_000_000
    for _ in range(60):
        proxy.runs, proxy.microseconds = proxy.runs + 1000, proxy.microseconds + 2_000_000
        assert not (await proxy.look(UPDATE, seconds=0)).waiting_clients
    assert proxy.readings == 1


@pytest.mark.parametrize(("silent", "paces"), [(9, [Pace.STOPPED]), (0, [])])
async def test_a_statement_that_never_ends_is_found_although_its_age_stays_0(silent, paces):
    proxy = Proxy()
    proxy.silent = silent
    await proxy.look(UPDATE, seconds=0)
    assert [group.pace for group in (await proxy.look(UPDATE, seconds=0)).waiting_clients] == paces


@pytest.mark.parametrize(("quick", "slow", "usual"), [(950, 4, [0.005]), (500, 4, []), (950, 1, [])])
async def test_an_earlier_incident_does_not_hide_the_next(quick, slow, usual):
    proxy = Proxy()
    proxy.quick, proxy.microseconds = quick, 500_000_000
    await proxy.look(slow=10)
    proxy.runs, proxy.microseconds = proxy.runs + 4, proxy.microseconds + 4 * 400_000
    assert [each.usual for each in (await proxy.look(slow=10 + slow)).slowed_statements] == usual


@pytest.mark.parametrize(
    ("sessions", "runs", "paces"),
    [((1, 1, 2, 2, 3), 1, [Pace.STOPPED]), ((1, 2, 3), 1, []), ((1,) * 5, 1, []), ((1, 2, 3, 4, 5), 500, [])],
)
async def test_one_attempt_after_another_is_found_unless_its_runs_explain_that(sessions, runs, paces):
    proxy = Proxy()
    for session in (1, *sessions):
        proxy.runs, proxy.microseconds = proxy.runs + runs, proxy.microseconds + 2000 * runs
        seen = await proxy.look(UPDATE, seconds=0, session=session)
    assert [group.pace for group in seen.waiting_clients] == paces


async def test_an_age_that_proxysql_gives_is_not_made_longer():
    proxy = Proxy()
    proxy.silent = 9
    for _ in range(6):
        seen = await proxy.look(UPDATE, seconds=3)
    assert [(group.pace, group.seconds) for group in seen.waiting_clients] == [(Pace.STOPPED, 3)]


@pytest.mark.parametrize(
    ("each_second", "age", "broken_off"),
    [
        ({"discards": 1}, 0, 1),
        ({"discards": 1, "runs": 1, "prepares": 1}, 0, 1),
        # Other clients' runs of it end, and are too short to be the one that was seen.
        ({"discards": 1, "runs": 5, "rows": 5, "microseconds": 10_000}, 0.3, 2),
        ({"discards": 1, "runs": 2, "prepares": 1, "rows": 1}, 0, 0),
        ({"discards": 1, "runs": 1}, 0, 0),
        ({}, 0, 0),
    ],
)
async def test_runs_that_the_digests_never_count_were_broken_off(each_second, age, broken_off):
    proxy = Proxy()
    for session in (1, None, 2, None, 3, None):
        for name, rise in each_second.items():
            setattr(proxy, name, getattr(proxy, name) + rise)
        seen = await proxy.look(session and UPDATE, seconds=age, session=session)
    assert sum(group.broken_off for group in seen.waiting_clients) >= broken_off
    assert [group.pace for group in seen.waiting_clients] == [Pace.STOPPED] * bool(broken_off)


@pytest.mark.parametrize(
    ("silent", "discards", "runs", "broken_off"), [(9, 1, 0, 1), (0, 1, 0, 0), (9, 0, 0, 0), (9, 1, 1, 0)]
)
async def test_one_broken_off_run_is_enough_if_the_statement_has_stopped(silent, discards, runs, broken_off):
    proxy = Proxy()
    proxy.silent = silent
    await proxy.look(UPDATE, seconds=0.2)
    proxy.discards, proxy.runs, proxy.microseconds = discards, proxy.runs + runs, proxy.microseconds + 200_000 * runs
    proxy.silent *= not runs
    assert sum(group.broken_off for group in (await proxy.look()).waiting_clients) == broken_off


@pytest.mark.parametrize("may_read_again", [True, False])
async def test_a_burst_of_a_statement_that_was_silent_is_no_stop(monkeypatch, may_read_again):
    monkeypatch.setattr(usual_times, "_TIME_SHARE", 1000 if may_read_again else 1e-9)
    proxy = Proxy()
    proxy.silent = 9
    await proxy.look(UPDATE, seconds=0)
    await proxy.look(UPDATE, seconds=0)
    proxy.runs, proxy.silent = proxy.runs + 1, 0
    assert not (await proxy.look(UPDATE, seconds=0, after=0.3)).waiting_clients
    assert proxy.readings == 1 + may_read_again
