"""Softmax, the norms and cross-entropy each make one pass, and so do their gradients."""

import numpy as np
import pytest

import opgraph as og
from tests.support.plans import steps


def affine(net, size):
    return ["x", net.input("gamma", (size,)), net.input("beta", (size,))]


OPERATORS = {
    "Softmax": lambda net: net.Softmax("x", axis=-1),
    "LogSoftmax": lambda net: net.LogSoftmax("x", axis=1),
    "LayerNorm": lambda net: net.LayerNorm(affine(net, 70), axis=-1),
    "InstanceNorm": lambda net: net.InstanceNorm(affine(net, 6)),
    "GroupNorm": lambda net: net.GroupNorm(affine(net, 6), group=2),
    "masked Softmax": lambda net: net.Softmax(net.Add(["x", net.input("mask", (50, 1, 70))]), axis=-1),
}


def passes(rows):
    """Those that read or write whole tensors, not one number for each feature."""
    return [row for row in rows if "by rows" in row or "50x" in row or "300x" in row]


@pytest.mark.parametrize("name", OPERATORS)
def test_one_pass_forward_and_one_backward(name, rng):
    net = og.Net()
    net.input("x", (50, 6, 70))
    y = OPERATORS[name](net)
    (forward,) = steps(net, [y], rng)
    assert "by rows" in forward
    gradients = net.add_gradient_ops(
        {y: net.input("dy", (50, 6, 70))}, [x for x in net.inputs if x not in ("dy", "mask")]
    )
    assert len(passes(steps(net, [y, *gradients.values()], rng))) <= 2


def test_cross_entropy_and_its_gradient_over_long_rows(rng):
    net, scores, label = og.Net(), rng.standard_normal((5, 100_000), np.float32), np.arange(5)
    _, loss = net.SoftmaxWithLoss(["x", "label"])
    step = og.Workspace().compile(net, [loss, net.add_gradient_ops(loss, ["x"])["x"]])
    value, gradient = step({"x": scores, "label": label})
    wanted = np.exp(scores.astype(float)) / np.exp(scores.astype(float)).sum(1, keepdims=True)
    np.testing.assert_allclose(value, -np.log(wanted.diagonal()).mean(), rtol=2e-7)
    np.testing.assert_allclose(gradient, (wanted - np.eye(5, 100_000)) / 5, rtol=1e-6)
    assert step.explain().count("100000") == 1


def test_what_lies_between_takes_no_memory():
    net = og.Net()
    plan = og.Workspace(threads=2).compile(net, [net.Softmax(net.input("x", (4096, 1024)))]).explain()
    assert float(plan.split(" MiB")[0].split()[-1]) < 0.1
