"""A write carries the claim as its condition, so the proxy itself refuses it once another console has the claim."""

from proxydeck.actions.records.claim import ClaimedProxy

WRITE = "UPDATE mysql_servers SET weight = 7 WHERE hostname = 'db3'"


async def test_a_write_does_nothing_once_another_console_has_taken_the_claim(desk):
    [address] = desk.sim.proxies
    first, second = (ClaimedProxy(address, desk.sim.proxy(address), token, desk.clock, list) for token in "ab")
    assert await first.take("first") and not await second.take("second")
    assert await second.take("second", dead=["a"])
    # The first console has renewed its claim a moment ago, so it has no reason to look again.
    assert (await first.write(WRITE), await first.is_true("1"), desk.weights()["db3"]) == (0, False, 800)
    assert (await second.write(WRITE), desk.weights()["db3"]) == (1, 7)
