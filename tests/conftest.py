import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from pulseid.runtime import processes

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A port looks free until its service has started, so each worker draws from a range of its own,
# below the one that `pulseid up` draws from.
_FIRST_PORT = 10_000 + 1_000 * (int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]) % 10)
processes._PORTS = range(_FIRST_PORT, _FIRST_PORT + 1_000)

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared_data():
    """Measurement data that is kept beside the checkout, because some of it has no licence."""
    if not SHARED_DATA.is_dir():
        pytest.skip("the measurement data is not beside this checkout")
    return SHARED_DATA
