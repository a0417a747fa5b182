"""The rates of query digests, from readings of a simulated proxy's table."""

from proxydeck.model.tables import catalog
from proxydeck.observe import readings
from proxydeck.observe.observer import Observer
from proxydeck.observe.rates import QueryRates
from tests.lab import Clock, simulate


class Digests:
    def __init__(self, limit=500, **options):
        self.sim, self.rates = simulate(clock=Clock(), **options), QueryRates()
        self.observer = Observer(self.sim, self.sim.clock)
        self.observer.wanted = [readings.query_counts(every=0, limit=limit)]
        self.began = int(self.sim.clock())

    async def read(self, **totals):
        """Each digest has its runs, their seconds, and when it was first seen, in seconds from the start."""
        self.sim.clock.advance(2)
        for admin in self.sim.admins:
            rows = (
                {
                    "hostgroup": 101,
                    "digest": name,
                    "digest_text": name,
                    "count_star": times,
                    "sum_time": seconds * 10**6,
                }
                | {"first_seen": self.began + first, "last_seen": int(self.sim.clock())}
                for name, (times, seconds, first) in totals.items()
            )
            admin.store.fill(catalog.DIGESTS, rows)
        self.rates.update(await self.observer.read_proxies(whole=False))
        return self.rates.busiest and [(q.text, round(q.per_second), round(q.load, 1)) for q in self.rates.busiest]


async def test_the_order_is_by_the_present_load_summed_over_the_proxies():
    digests = Digests(proxies=2)
    assert await digests.read(old=(10**6, 9000, -999), idle=(5, 99999, -999)) is None
    now = await digests.read(old=(10**6 + 200, 9001, -999), idle=(5, 99999, -999), new=(4, 8, 3))
    assert now == [("new", 4, 8), ("old", 200, 1)]


async def test_reset_counters_and_a_digest_that_was_over_the_limit_give_no_false_rate():
    digests = Digests(limit=2)
    await digests.read(a=(900, 90, -999), b=(900, 80, -999), c=(900, 70, -999))
    assert digests.rates.left_out == 1
    assert await digests.read(a=(20, 75, 3), c=(910, 72, -999)) == [("a", 10, 37.5)]
    assert ("c", 5, 1) in await digests.read(a=(20, 75, 3), c=(920, 74, -999))


async def test_a_huge_digest_table_is_not_read():
    digests = Digests()
    digests.sim.admin.store.fill(
        "stats_memory_metrics", [{"Variable_Name": "query_digest_memory", "Variable_Value": 10**8}]
    )
    assert await digests.read(a=(1, 1, 0)) is None
    assert not any(f"FROM {catalog.DIGESTS}" in statement.sql for statement in digests.sim.statements)
