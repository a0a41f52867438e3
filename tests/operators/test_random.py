import types

import numpy as np
import pytest

import opgraph as og
from opgraph.compiler import lowering
from tests.support.nets import evaluate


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


@pytest.fixture
def differing(monkeypatch):
    """A function that runs a net as two ranks with one seed, and names the blobs on which they differ."""

    def run(net, blobs=(), feeds=None):
        first, second = workspaces = og.Workspace(seed=3), og.Workspace(seed=3)
        for rank, ws in enumerate(workspaces):
            world = types.SimpleNamespace(rank=rank)
            monkeypatch.setattr(lowering, "mpi", types.SimpleNamespace(current_world=lambda world=world: world))
            ws.update(blobs)
            ws.run(net.init)
            ws.run(net, feeds)
        return {blob for blob in first if not np.array_equal(first[blob], second[blob])}

    return run


@pytest.mark.parametrize("fill", ["UniformFill", "GaussianFill", "XavierFill", "MSRAFill"])
def test_every_rank_fills_the_same_parameters(fill, differing):
    net = og.Net()
    net.param("declared", (4, 4), fill)
    net.add(fill, [], "by_hand", shape=[4, 4])
    net.add(fill, "loaded", "loaded")
    net.Mul([net.add(fill, shape=[4, 4]), "loaded"], "scaled")
    refilled = net.param("refilled", (4, 4), "ConstantFill")
    net.Add([refilled, net.add(fill, refilled)], refilled)
    net.FC([net.input("x", (2, 4)), refilled], "y")
    assert differing(net, {"loaded": np.ones((4, 4), "f4")}, {"x": np.ones((2, 4))}) == set()


def test_each_rank_draws_its_own_noise(differing):
    net = og.Net()
    x, w = net.input("x", (64,)), net.param("w", (64,))
    net.Dropout(x, "dropped")
    net.GaussianFill(x, "jitter")
    net.Mul([net.UniformFill([], "latent", shape=[64]), w], "generated")
    net.GaussianFill([], "asked", shape=[64], per_rank=True)
    net.GaussianFill(x, "common", per_rank=False)
    net.Add(["undeclared", net.GaussianFill("undeclared", "noise")], "noisy")
    found = differing(net, feeds={"x": np.ones(64), "undeclared": np.ones(64, "f4")})
    assert found == {"dropped", "jitter", "latent", "generated", "asked", "noise", "noisy"}
