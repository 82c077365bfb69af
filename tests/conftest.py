import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from cogstream.stream.lsl import confine_discovery

confine_discovery()
os.environ["MNE_LOGGING_LEVEL"] = "ERROR"
settings.register_profile("seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of real recordings."""
    if "COGSTREAM_TEST_DATA" not in os.environ:
        pytest.skip("COGSTREAM_TEST_DATA is not set")
    return Path(os.environ["COGSTREAM_TEST_DATA"])
