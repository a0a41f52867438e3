import random

import numpy as np
import pytest

import opgraph as og
from tests.support import random_nets
from tests.support.random_nets import rounding


@pytest.mark.parametrize("seed", range(50))
def test_a_compiled_step_equals_the_oracle(seed):
    random_nets.trial_of(seed).run()


@pytest.mark.parametrize("seed", range(20))
def test_the_reference_engine_equals_the_oracle(seed):
    random_nets.check(random.Random(seed), bypass="all")


@pytest.mark.parametrize(
    ("dtype", "precision", "error"),
    [
        ("float64", "float32", 1e-13),
        ("float32", "float32", 1e-4),
        ("float32", "bfloat16", 1e-4),
        ("float16", "float32", 2e-3),
        ("bfloat16", "float32", 1e-2),
    ],
)
def test_the_tolerance_refuses_a_small_error(rng, dtype, precision, error):
    net = og.Net()
    net.Tanh(net.FC([net.input("x", (8, 17), dtype), net.input("w", (5, 17), dtype)]), "y")
    feeds = {str(blob): rng.normal(0, 0.5, spec.shape).astype(dtype) for blob, spec in net.inputs.items()}
    (y,), oracle = og.Workspace(precision=precision).compile(net, ["y"])(feeds), rounding.RoundingOracle(precision)
    rounding.assert_close({"y": y}, oracle, net, feeds)
    with pytest.raises(AssertionError, match="y is off by"):
        rounding.assert_close({"y": (y * np.float64(1 + error)).astype(dtype)}, oracle, net, feeds)
