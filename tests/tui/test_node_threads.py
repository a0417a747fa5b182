"""Enter on a node shows its own process list."""

from proxydeck.model.tables import catalog
from tests.doctor.world import table_of
from tests.lab import simulate


async def test_each_thread_has_its_state_and_those_that_wait_come_first(console):
    sim = simulate()
    columns = "id", "user", "cli_host", "command", "time_ms", "info", "state"
    threads = [
        (7, "reports", "10.0.0.9", "Query", 90_000, "SELECT SUM(n) FROM t", "Sending data"),
        (8, "app", "proxy1", "Query", 12_000, "COMMIT", "Waiting for someone to free space"),
        (9, "app", "proxy1", "Sleep", 1000, None, ""),
    ]
    sim.nodes[0].sessions.tables[catalog.NODE_SESSIONS] = table_of(columns, threads)
    deck = await console(sim)
    await deck.press("enter")
    await deck.sees("Its own threads 2 at work", "Waiting for someone to free space", "Sending data")
    assert deck.text.index("free space") < deck.text.index("Sending data")
