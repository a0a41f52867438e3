import numpy as np
import pytest

import opgraph as og
from tests.support import oracle

CASES = [
    ((2, 19, 9, 23), (3, 3), {"pad": 1}),
    ((1, 300, 8, 8), (3, 3), {"stride": 2, "pads": [0, 0, 1, 1]}),
    ((3, 8, 12, 15), (7, 7), {"pad": 3}),
    ((1, 5, 11, 17), (2, 5), {"strides": [3, 2], "dilations": [2, 3], "pads": [4, 0, 1, 9]}),
    ((1, 3, 5, 600), (3, 3), {"stride": 2}),
    ((2, 33, 1500), (31,), {"pad": 15}),
]


def checked(net, y, rng, dtype="float64"):
    """The plan, once the result and its gradients are known to be right."""
    outputs = [y, *net.add_gradient_ops(net.Sin(y)).values()]
    feeds = {blob: rng.standard_normal(spec.shape).astype(dtype) for blob, spec in net.inputs.items()}
    step = og.Workspace(threads=3, check_memory=True).compile(net, outputs)
    for got, want in zip(step(feeds), oracle.evaluate(net, outputs, feeds), strict=True):
        np.testing.assert_allclose(got, want, rtol=0, atol=200 * np.finfo(dtype).eps * abs(want).max())
    return step.explain()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("shape", "kernel", "args"), CASES)
def test_values_and_gradients(shape, kernel, args, dtype, rng):
    net, channels = og.Net(), shape[1]
    shapes = {"x": shape, "w": (channels, 1, *kernel), "b": (channels,)}
    y = net.Conv([net.input(name, each, dtype) for name, each in shapes.items()], group=channels, **args)
    plan = checked(net, y, rng, dtype)
    assert (plan.count("depthwise "), plan.count("depthwise_sums")) == (2, 1)


@pytest.mark.parametrize("group", [1, 6])
def test_a_convolution_takes_over_the_padding_before_it(group, rng):
    net = og.Net()
    padded = net.Pad(net.Tanh(net.input("x", (2, 6, 9, 8), "float64")), pads=[0, 0, 0, 2, 0, 0, 1, 1])
    y = net.Conv([padded, net.input("w", (6, 6 // group, 3, 3), "float64")], group=group, stride=2, pad=1)
    assert " Pad " not in checked(net, y, rng)


@pytest.mark.parametrize(
    "args", [{"stride": 2, "pad": 3}, {"stride": 2, "dilation": 2, "pad": 12}, {"strides": [1, 3]}, {}]
)
def test_the_gradient_of_a_large_filter_stores_no_patches(args, rng):
    net = og.Net()
    y = net.Conv(
        [net.input("x", (1, 4, 41, 40), "float64"), net.input("w", (2, 2, 13, 12), "float64")], group=2, **args
    )
    assert "fold" not in checked(net, y, rng)


@pytest.mark.parametrize("group", [1, 32])
@pytest.mark.parametrize("bounds", [{}, {"min": 0}, {"max": 1}, {"min": -1, "max": 2}])
def test_a_bias_and_bounds_in_the_registers(bounds, group, rng):
    net, shapes = og.Net(), {"x": (1, 9, 9, 32), "w": (32, 1, 1, 32 // group), "b": (32,)}
    y = net.Clip(net.Conv(list(shapes), group=group, order="NHWC"), **bounds)
    feeds = {name: rng.standard_normal(shape, "f4") for name, shape in shapes.items()}
    feeds["x"][0, 0, :3, 0] = np.nan, np.inf, -np.inf
    (got,) = og.Workspace().compile(net, [y])(feeds)
    np.testing.assert_allclose(got, oracle.evaluate(net, [y], feeds)[0], atol=1e-5)


@pytest.mark.parametrize("shape", [(1, 4, 6, 6), (4, 6, 6)])
def test_a_depthwise_convolution_of_bytes_whose_scale_may_add_an_axis(shape, rng):
    net = og.Net()
    images = net.input("x", shape, "uint8").astype("float32") * net.input("scale", (1, 1, 1, 1))
    y = net.Conv([images, "w"], group=4)
    feeds = {
        "x": rng.integers(256, size=shape, dtype="u1"),
        "scale": np.full((1, 1, 1, 1), 1 / 255, "f4"),
        "w": rng.standard_normal((4, 1, 3, 3), "f4"),
    }
    (got,) = og.Workspace().compile(net, [y])(feeds)
    np.testing.assert_allclose(got, oracle.evaluate(net, [y], feeds)[0], atol=1e-5)
