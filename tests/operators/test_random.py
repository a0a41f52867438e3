import numpy as np
import pytest

import opgraph as og
from tests.nets import evaluate


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("name", "args", "mean", "variance", "kurtosis"),
    [
        ("UniformFill", {"min": -1, "max": 3}, 1, 16 / 12, 1.8),
        ("GaussianFill", {"mean": 1, "std": 2}, 1, 4, 3),
        ("XavierFill", {}, 0, 1 / 1000, 1.8),
        ("MSRAFill", {}, 0, 2 / 4000, 3),
    ],
)
def test_distribution(name, args, mean, variance, kurtosis, dtype):
    net = og.Net()
    (x,) = evaluate(net, [net.add(name, shape=[400, 100, 10], dtype=dtype, **args)], seed=0)
    z = (x.ravel().astype("f8") - mean) / variance**0.5
    assert [z.mean(), z.var(), (z[1:] * z[:-1]).mean()] == pytest.approx([0, 1, 0], abs=0.01)
    assert (z**4).mean() == pytest.approx(kurtosis, abs=0.05)


def test_each_operator_and_each_step_draws_anew_but_not_each_thread_count():
    net = og.Net()
    outputs = [net.UniformFill(shape=[300_000]) for _ in range(2)]
    one, many = (og.Workspace(seed=5, threads=threads).compile(net, outputs) for threads in (1, 5))
    draws = [*one(), *one()]
    np.testing.assert_array_equal(draws, [*many(), *many()])
    np.testing.assert_allclose(np.corrcoef(draws), np.eye(4), atol=0.01)
