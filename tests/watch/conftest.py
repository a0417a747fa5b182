import pytest

from tests.tui.conftest import console  # noqa: F401
from tests.watch.night import Night


@pytest.fixture
def night_of():
    """Starts a `Night` with the options given."""
    nights = []

    async def start(**options):
        nights.append(Night(**options))
        return await nights[-1].start()

    yield start
    for night in nights:
        night.stop()


@pytest.fixture
async def night(night_of):
    return await night_of()
