"""Attention that is spelled out runs as one kernel, and gives what its operators give."""

import numpy as np
import pytest

import opgraph as og
from tests.support import oracle

SCORES = {
    "plain": lambda net, s: s,
    "scaled twice": lambda net, s: net.Scale(0.5 * s, scale=0.7) / 3,
    "biased": lambda net, s: net.Add([s / 2, "bias"]),
    "biased from the left": lambda net, s: net.Add(["bias", s]),
    "masked": lambda net, s: net.Where(["mask", s * 0.3, net.FillLike(s, value=-1e9, scalar=True)]),
    "masked where true": lambda net, s: net.Where(["mask", net.FillLike(s, value=-2.0), s]),
}


def spelled(scores, guard=False, trans_b=True):
    net = og.Net()
    k = "k" if trans_b else net.Transpose(net.Mul(["k", net.FillLike("k", value=0.5, scalar=True)]), axes=[0, 1, 3, 2])
    weights = net.Softmax(scores(net, net.BatchMatMul(["q", k], trans_b=trans_b)), "weights", axis=-1)
    if guard:
        weights = net.Where([net.IsNaN(weights), net.FillLike(weights, scalar=True), weights])
    return net, net.BatchMatMul([weights, "v"])


def kernels(net, outputs, rng, **changed):
    """Those of attention in the plan, once the results are known to be right."""
    shapes = {"q": (2, 3, 9, 4), "k": (2, 1, 5, 4), "v": (3, 5, 6), "bias": (2, 1, 1, 5)}
    feeds = {name: rng.standard_normal(shape) for name, shape in shapes.items()} | {"mask": rng.random((9, 5)) < 0.3}
    feeds = {name: x for name, x in (feeds | changed).items() if any(name in op.inputs for op in net.ops)}
    step = og.Workspace().compile(net, outputs)
    for got, want in zip(step(feeds), oracle.evaluate(net, outputs, feeds), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-12)
    return [word for word in step.explain().split() if word.startswith("attend") or word.endswith("gemm")]


@pytest.mark.parametrize("scores", SCORES)
@pytest.mark.parametrize(("guard", "trans_b"), [(False, True), (True, False)])
def test_both_passes_become_kernels(scores, guard, trans_b, rng):
    net, y = spelled(SCORES[scores], guard, trans_b)
    assert kernels(net, [y], rng) == ["attend"]
    gradients = net.add_gradient_ops(net.Sin(y), ["q", "k", "v"])
    assert kernels(net, [y, *gradients.values()], rng) == ["attend", "attend_back"]


@pytest.mark.parametrize("guard", [False, True])
def test_a_row_that_is_all_hidden_stays_as_it_was(guard, rng):
    net, y = spelled(SCORES["biased"], guard)
    assert kernels(net, [y], rng, bias=np.array([-np.inf, 0]).reshape(2, 1, 1, 1)) == ["attend"]


def test_what_lies_inside_can_still_be_had(rng):
    net, y = spelled(SCORES["biased"])
    assert "attend" not in kernels(net, [y, "weights"], rng)
    gradients = net.add_gradient_ops(net.Sin(y), ["q", "bias", "weights"])
    assert "attend" not in kernels(net, [y, gradients["q"], gradients["bias"]], rng)
    kernels(net, [y, gradients["weights"]], rng)


def test_a_second_reader_of_the_weights_gets_its_share_of_the_gradient(rng):
    net, y = spelled(SCORES["plain"])
    loss = net.SumElements(net.Sin(y)) + net.SumSqrElements("weights")
    assert "attend_back" not in kernels(net, list(net.add_gradient_ops(loss, ["q", "k"]).values()), rng)


def test_second_derivatives(rng):
    net, y = spelled(SCORES["masked"])
    first = net.add_gradient_ops(net.Sin(y), ["q"])["q"]
    assert kernels(net, list(net.add_gradient_ops(net.Sin(first), ["q", "k", "v"]).values()), rng)


def test_a_constant_that_stretches_the_scores(rng):
    net, y = spelled(lambda net, s: s * net.ConstantFill(shape=[4, 1, 1, 1, 1], value=0.5, dtype="float64"))
    assert "attend" not in kernels(net, [y], rng)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_16_bit_operators_stay_as_they_are(dtype, rng):
    """Each must round its result, which the kernel would not."""
    net, y = spelled(SCORES["plain"])
    feeds = {name: rng.standard_normal((3, 4)).astype(dtype) for name in "qkv"}
    (got,), (want,) = og.Workspace().compile(net, [y])(feeds), oracle.evaluate(net, [y], feeds)
    np.testing.assert_array_equal(got, want, strict=True)
