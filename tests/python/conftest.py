"""Fixtures that every test may use."""

import os
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

from gate8 import _core

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=25,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def data():
    """The folder of public models and data sets that docs/internals/data.md describes."""
    folder = os.environ.get("GATE8_DATA")
    if folder and Path(folder).is_dir():
        return Path(folder)
    message = "GATE8_DATA does not name a folder: see docs/internals/data.md"
    return pytest.fail(message) if os.environ.get("CI") else pytest.skip(message)


@pytest.fixture(params=_core.kernel_sets())
def kernel_set(request):
    """Runs the test once for each kernel set of this CPU; it binds engines built meanwhile."""
    _core.cap_isa(request.param)
    yield request.param
    _core.cap_isa(None)
