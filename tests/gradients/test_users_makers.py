import numpy as np
import pytest

import opgraph as og
from tests.support.nets import evaluate

X = np.arange(6.0).reshape(2, 3)


def doubling(maker):
    schema = og.operator("Doubling", inputs={"x": ""}, outputs={"y": ""})
    schema.shape(lambda args, x: x)
    schema.kernel()(lambda x, y: np.multiply(x, 2, out=y))
    schema.gradient(maker)


def gradient_beside_another(shape, sparse=False):
    """A wrong gradient would broadcast with the other one."""
    net = og.Net()
    if shape:
        net.input("x", shape, "float64")
    losses = [net.Doubling("x"), net.Gather(["x", net.GivenTensorInt64Fill(shape=[1], values=[0])])]
    grad = net.add_gradient_ops(losses, "x", sparse=sparse)["x"]
    return evaluate(net, grad, {"x": X})


def rows(g, *indices, dtype="int64"):
    return g.op("GivenTensorFill", [], shape=[len(indices)], values=indices, dtype=dtype)


@pytest.mark.parametrize("shape", [(2, 3), ("n", "m"), None])
@pytest.mark.parametrize(
    "maker",
    [
        lambda g: [g.op("SumElements", [g.output_grad(0)])],
        lambda g: [g.op("ReduceSum", [g.output_grad(0)], axes=[0], keepdims=True)],
        lambda g: [g.op("Transpose", [g.output_grad(0)])],
        lambda g: [g.op("Cast", [g.output_grad(0)], to="float32")],
        lambda g: [(rows(g, 0), g.output_grad(0))],
        lambda g: [(rows(g, 0, 1), g.op("ReduceSum", [g.output_grad(0)], axes=[1], keepdims=True))],
    ],
)
@pytest.mark.parametrize("sparse", [False, True])
def test_a_gradient_that_does_not_fit_its_input_is_refused(maker, shape, sparse):
    doubling(maker)
    with pytest.raises(og.ShapeError, match="gradient of Doubling's input 'x'"):
        gradient_beside_another(shape, sparse)


@pytest.mark.parametrize("shape", [(2, 3), ("n", "m"), None])
@pytest.mark.parametrize("maker", [lambda g: [2 * g.output_grad(0)], lambda g: [(rows(g, 0, 1), 2 * g.output_grad(0))]])
def test_one_that_fits_passes(maker, shape):
    doubling(maker)
    assert gradient_beside_another(shape)[0].tolist() == [[3, 3, 3], [2, 2, 2]]


@pytest.mark.parametrize("result", [2.0, X, ("a", "b", "c")])
def test_a_maker_must_return_blobs(result):
    doubling(lambda g: [result])
    with pytest.raises(og.GradientError, match="a gradient is a blob"):
        gradient_beside_another(None)


def test_a_maker_sees_the_shapes_of_the_values_around_its_operator():
    seen = []

    def maker(g):
        dy = g.output_grad(0)
        seen.append([blob.shape for blob in (g.input(0), g.output(0), dy, g.op("Transpose", [dy]))])
        return [dy * g.input(0).ndim]

    doubling(maker)
    net = og.Net()
    h = net.Doubling(net.Sin(net.input("x", ("n", 3)), "h"), "h")
    net.add_gradient_ops({net.SumElements(h, "h"): "seed"})
    og.testing.check_gradient("Doubling", X)
    assert seen == [[("n", 3)] * 3 + [(3, "n")], [(2, 3)] * 3 + [(3, 2)]]


def sine(port, maker=lambda g: [g.output_grad(0) * g.output(1)]):
    schema = og.operator("Sine", inputs={"x": ""}, outputs={"y": "", "cos": port})
    schema.shape(lambda args, x: (x, x))
    schema.kernel()(lambda x, y, cos: (np.sin(x, out=y), np.cos(x, out=cos)))
    schema.gradient(maker)


@pytest.mark.parametrize("optional", [False, True])
def test_the_checkers_pass_over_a_saved_output(optional):
    sine(og.Port("", optional=optional, differentiable=False))
    og.testing.check_operator("Sine", X, outputs=2, expected=(np.sin(X), np.cos(X)))
    sine(og.Port("", optional=optional, differentiable=False), lambda g: [g.output_grad(0) * g.output(0)])
    with pytest.raises(og.Error, match="finite differences"):
        og.testing.check_gradient("Sine", X, outputs=2)


def curvature():
    net = og.Net()
    slope = net.add_gradient_ops(net.Sine("x"))["x"]
    return evaluate(net, [net.add_gradient_ops(slope)["x"]], {"x": X})[0]


@pytest.mark.parametrize(
    ("differentiable", "message"), [(False, "Sine's output 'cos'"), (True, r"never reads `g.output_grad\(1\)`")]
)
def test_a_second_order_that_would_miss_a_saved_output_is_refused(differentiable, message):
    sine(og.Port("", optional=True, differentiable=differentiable))
    with pytest.raises(og.GradientError, match=message):
        curvature()


def test_a_saved_output_with_a_gradient_gives_the_second_order():
    sine(og.Port("", optional=True), lambda g: [g.output_grad(0) * g.output(1) - g.output_grad(1) * g.output(0)])
    np.testing.assert_allclose(curvature(), -np.sin(X))


def test_the_second_order_by_another_blob_needs_no_gradient_of_a_saved_output():
    sine(og.Port("", optional=True, differentiable=False))
    net = og.Net()
    slope = net.add_gradient_ops(net.Sine("x") * "w", "x")["x"]
    (mixed,) = evaluate(net, [net.add_gradient_ops(slope, "w")["w"]], {"x": X, "w": X})
    np.testing.assert_allclose(mixed, np.cos(X))
