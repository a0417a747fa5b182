from contextlib import closing

import pytest

from tests.doctor.live import Doctor


@pytest.fixture
def doctor(request):
    """For the test's `lab` or `real_lab`."""
    with closing(Doctor(request.getfixturevalue("lab" if "lab" in request.fixturenames else "real_lab"))) as doctor:
        yield doctor
