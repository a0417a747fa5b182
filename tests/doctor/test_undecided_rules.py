"""A pattern that cannot be tested is said to be so, and is never taken for one that does not match."""

from proxydeck.health.examine import report
from proxydeck.observe.observer import Observer
from tests.lab import Clock, simulate


async def test_a_rule_that_reaches_the_match_limit_is_not_examined():
    sim = simulate(clock=Clock())

    async def gaps():
        return [str(gap) for gap in report(await Observer(sim, sim.clock).read()).gaps if "Whether rule" in gap.reason]

    assert await gaps() == []
    slow = r"^(.*)*(.*)*\d"
    sim.sql(
        f"UPDATE mysql_query_rules SET match_digest = '{slow}' WHERE rule_id = 1", "LOAD MYSQL QUERY RULES TO RUNTIME"
    )
    [gap] = await gaps()
    assert gap.startswith("NOT EXAMINED  Whether rule 1 of proxy1:6032")
