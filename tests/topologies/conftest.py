import pytest

from tests.actions.conftest import desk, desk_at  # noqa: F401
from tests.lab import topologies


@pytest.fixture
def arranged(desk_at):  # noqa: F811
    """Makes a Desk whose proxy has one of the set-ups in tests/lab/topologies.py."""

    async def arrange(topology, *statements, proxies=1, pxc=False, **options):
        made = desk_at(proxies=proxies, pxc=pxc)
        topologies.rearrange(made.sim, topology, **options)
        made.sim.sql(*statements, "LOAD MYSQL SERVERS TO RUNTIME")
        await made.settle()
        return made

    return arrange
