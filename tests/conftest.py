from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared_data():
    """Measurement data that is kept beside the checkout, because some of it has no licence."""
    if not SHARED_DATA.is_dir():
        pytest.skip("the measurement data is not beside this checkout")
    return SHARED_DATA
