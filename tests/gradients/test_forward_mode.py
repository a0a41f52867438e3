import numpy as np
import pytest

import opgraph as og
from tests.support.nets import evaluate


@pytest.fixture
def layer(rng):
    net, feeds = og.Net(), {"x": rng.standard_normal((2, 3)), "w": rng.standard_normal((3, 4))}
    x, w = net.input("x", (2, 3), "f8"), net.input("w", (3, 4), "f8")
    return net, og.math.tanh(x @ w), feeds, 1 - np.tanh(feeds["x"] @ feeds["w"]) ** 2


def test_tangents_are_blobs_arrays_or_numbers(layer, rng):
    net, y, feeds, slope = layer
    dx = rng.standard_normal((2, 3))
    both, (of_y, of_sum) = net.jvp(y, {"x": "dx", "w": 1}), net.jvp([y, y.sum()], {"x": dx})
    by_x = slope * (dx @ feeds["w"])
    wanted = [by_x + slope * (feeds["x"] @ np.ones((3, 4))), by_x, by_x.sum()]
    for got, want in zip(evaluate(net, [both, of_y, of_sum], feeds | {"dx": dx}), wanted, strict=True):
        np.testing.assert_allclose(got, want)


def test_a_tangent_of_another_shape_is_refused(layer):
    net, y, *_ = layer
    before = net.definition
    with pytest.raises(og.ShapeError, match="'x'"):
        net.jvp(y, {"x": np.ones(3)})
    assert net.definition == before


def test_the_jacobian_has_both_shapes(layer):
    net, y, feeds, slope = layer
    (got,) = evaluate(net, [net.jacobian(y, "w")], feeds)
    np.testing.assert_allclose(got, np.einsum("ij,ik,jl->ijkl", slope, feeds["x"], np.eye(4)))


def test_a_hessian_and_its_product_with_a_vector():
    net, x = og.Net(), np.array([1.0, 2, 3])
    blob = net.input("x", (3,), "f8")
    slope = net.jacobian((blob**3).sum() + blob[0] * blob[1], blob)
    hessian, product = evaluate(net, [net.jacobian(slope, blob), net.jvp(slope, {blob: blob})], {"x": x})
    np.testing.assert_allclose(hessian, [[6, 1, 0], [1, 12, 0], [0, 0, 18]])
    np.testing.assert_allclose(product, hessian @ x)
