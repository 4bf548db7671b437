import os
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

import gdcore

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def reference_data():
    """The folder of public data sets, which the project may not ship."""
    folder = os.environ.get("GDCORE_REFERENCE_DATA")
    if not folder:
        pytest.skip("GDCORE_REFERENCE_DATA is not set")
    return Path(folder)


@pytest.fixture(params=gdcore.build_info()["available_isas"])
def isa(request, monkeypatch):
    """Runs a test on each build of the kernels that this processor has."""
    for name in ("f32", "f64"):
        monkeypatch.setattr(gdcore._native, name, import_module(f"gdcore._native.{request.param}_{name}"))
    return request.param


@pytest.fixture(params=[np.float32, np.float64])
def dtype(request):
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)
