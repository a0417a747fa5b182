import asyncio

import pytest

from proxydeck.recording import recorder
from tests.lab import Clock, simulate
from tests.recording.helpers import film


@pytest.fixture(scope="session")
def incident():
    """200 frames: db1 dies at 20 s and returns at 60 s, and db3 is read-only from 150 s."""
    sim = simulate(clock=Clock(), interval_ms=5000)
    db1, _, db3 = sim.nodes
    loop = asyncio.new_event_loop()
    try:
        return loop.run_until_complete(
            film(sim, 200, {20: db1.kill, 60: db1.start, 150: lambda: db3.set(read_only="ON")})
        )
    finally:
        loop.close()


@pytest.fixture
def short_segments(monkeypatch):
    monkeypatch.setattr(recorder, "SEGMENT_FRAMES", 16)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "test.rec"
