"""`operators/test_right_by_default.py` on a real GPU, or from `test_without_gpu.py` under the simulator."""

import numba
import pytest

import opgraph as og
from tests.operators.test_right_by_default import *  # noqa: F403

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("needs_device")]


@pytest.fixture
def ws():
    return og.Workspace("cuda", seed=0)


@pytest.fixture
def long():
    return 3000 if numba.config.ENABLE_CUDASIM else 400_000
