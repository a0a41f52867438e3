import numpy as np
import pytest

import opgraph as og
from tests.support.nets import batch, evaluate, f32, mlp

X = np.array([0.3, -1.2, 2.0])


def gradients(net, of, feeds, wrt=None):
    """By `run` and by `compile`, which must agree."""
    grads = net.add_gradient_ops(of, wrt)
    ws = og.Workspace()
    ws.update(feeds)
    ws.run(net)
    for blob, compiled in zip(grads.values(), evaluate(net, list(grads.values()), feeds), strict=True):
        np.testing.assert_allclose(compiled, ws[blob], rtol=1e-6)
    return {name: ws[blob] for name, blob in grads.items()}


def test_fan_out_and_a_repeated_input():
    net = og.Net()
    net.Sum([net.Mul(["x", "x"]), net.Sin("x"), "x"], "y")
    np.testing.assert_allclose(gradients(net, "y", {"x": X})["x"], 2 * X + np.cos(X) + 1)


def test_a_rewritten_blob():
    net = og.Net()
    net.Sin("x", "h")
    net.Add([net.Relu("h"), "w"], "h")
    net.Sin("h", "loss")
    grads, h = gradients(net, "loss", {"x": X, "w": X}), np.maximum(np.sin(X), 0) + X
    np.testing.assert_allclose(grads["w"], np.cos(h))
    np.testing.assert_allclose(grads["x"], np.cos(h) * (np.sin(X) > 0) * np.cos(X))


def test_wrt_means_the_value_that_came_in():
    net = og.Net()
    net.Sin("x", "x")
    net.Sin("x", "x")
    np.testing.assert_allclose(gradients(net, "x", {"x": X})["x"], np.cos(np.sin(X)) * np.cos(X))


def test_a_needed_output_is_overwritten():
    net = og.Net()
    net.Scale(net.Sigmoid("x", "y"), "y", scale=2)
    assert gradients(net, "y", {"x": f32(0)})["x"] == 0.5


def test_a_users_name_never_meets_a_generated_one():
    net = og.Net()
    w, x, taken = (net.input(name, (1,)) for name in ("w", "x", "x@grad"))
    y = w * taken + 3 * x
    grads = gradients(net, y, {"w": f32(1), "x": f32(1), "x@grad": f32(5)})
    assert (grads["w"], grads["x"]) == (5, 3)


def test_several_losses_of_which_one_feeds_the_other():
    net = og.Net()
    net.Sin(net.Tanh("x", "p"), "q")
    slope = 1 - np.tanh(X) ** 2
    np.testing.assert_allclose(gradients(net, ["p", "q"], {"x": X})["x"], slope * (1 + np.cos(np.tanh(X))))


def test_a_seed_and_an_intermediate_wrt():
    net = og.Net()
    net.Sqr(net.Sin("x", "h"), "y")
    grads = gradients(net, {"y": "dy"}, {"x": X, "dy": X + 1}, wrt=["h", "x"])
    np.testing.assert_allclose(grads["h"], (X + 1) * 2 * np.sin(X))
    np.testing.assert_allclose(grads["x"], grads["h"] * np.cos(X))


def test_a_seed_of_another_shape_is_refused():
    net = og.Net()
    grads = net.add_gradient_ops({net.Sin("x"): "dy"})
    with pytest.raises(og.Error, match="must have the shape and dtype of the output"):
        evaluate(net, [grads["x"]], {"x": X, "dy": X[:1]})


@pytest.mark.parametrize("barrier", ["StopGradient", "Floor", "Sign"])
def test_nothing_passes_an_operator_without_a_gradient(barrier):
    net = og.Net()
    net.Mul([net.add(barrier, "x", "h"), "w"], "y")
    grads = gradients(net, "y", {"x": X, "w": X})
    np.testing.assert_array_equal(grads["x"], np.zeros(3))
    np.testing.assert_array_equal(grads["w"], og.call(barrier, X))


def test_the_default_wrt_is_the_float_inputs():
    assert set(mlp().add_gradient_ops("loss")) == {"x", "hidden_w", "hidden_b", "scores_w", "scores_b"}
    undeclared = og.Net()
    undeclared.SoftmaxWithLoss(["x", "label"], ["p", "loss"])
    assert list(undeclared.add_gradient_ops("loss")) == ["x"]


def test_only_what_wrt_needs_is_emitted():
    net = mlp()
    net.add_gradient_ops("loss", wrt=["scores_b"])
    backward = [op for op in net.ops if op.role == "gradient"]
    assert [(op.type, len(op.outputs)) for op in backward] == [
        ("FillLike", 1),
        ("SoftmaxWithLossGradient", 1),
        ("FCGradient", 1),
    ]


def test_each_gradient_has_a_blob_of_its_own():
    net = og.Net()
    grads = net.add_gradient_ops({net.Copy("a"): "seed", net.Copy("b"): "seed"})
    assert len({grads["a"], grads["b"], "seed"}) == 3


def test_a_missing_maker_is_named_only_if_it_is_on_the_path():
    og.operator("Opaque", inputs={"x": "A tensor."}, outputs={"y": "A tensor."})
    net = og.Net()
    net.Mul([net.Opaque("x"), "w"], "y")
    with pytest.raises(og.GradientError, match=r"Opaque \(operator 0.*no gradient maker"):
        net.add_gradient_ops("y")
    assert list(net.add_gradient_ops("y", wrt=["w"])) == ["w"]


@pytest.mark.parametrize(
    ("of", "wrt", "message"),
    [("los", None, "Did you mean 'loss'"), ("loss", ["label"], "only floats"), ([], None, "empty")],
)
def test_bad_requests(of, wrt, message):
    with pytest.raises(og.Error, match=message):
        mlp().add_gradient_ops(of, wrt)


def test_differentiate_leaves_the_net_alone():
    net, ws = mlp(), og.Workspace(seed=0)
    before = net.definition
    forward, backward, grads = og.differentiate(net, "loss", net.params)
    assert net.definition == before
    ws.run(net.init)
    ws.run(forward, batch())
    ws.run(backward, batch())
    joint = mlp()
    outputs = list(joint.add_gradient_ops("loss", joint.params).values())
    apart = [ws[blob] for blob in grads.values()]
    for a, b in zip(apart, ws.compile(joint, outputs)(batch()), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-7)


def test_a_feed_does_not_hide_what_the_forward_net_wrote_over_it():
    net, ws = og.Net(), og.Workspace()
    net.Tanh("x", "x")
    forward, backward, grads = og.differentiate(net, "x")
    ws.run(forward, {"x": X})
    ws.run(backward, {"x": X})
    np.testing.assert_allclose(ws[grads["x"]], 1 - np.tanh(X) ** 2)


def test_a_long_net_needs_no_recursion():
    net = og.Net()
    for _ in range(2000):
        net.Scale("x", "x", scale=1.001)
    assert gradients(net, "x", {"x": X})["x"] == pytest.approx(1.001**2000)
