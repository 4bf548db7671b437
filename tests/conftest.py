import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def reference_data():
    """The folder of public data sets, which the project may not ship."""
    folder = os.environ.get("GDCORE_REFERENCE_DATA")
    if not folder:
        pytest.skip("GDCORE_REFERENCE_DATA is not set")
    return Path(folder)
