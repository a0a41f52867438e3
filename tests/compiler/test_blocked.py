import numpy as np
import pytest

import opgraph as og


@pytest.mark.parametrize("bypass", [None, "all"])
@pytest.mark.parametrize("channels", [1, 3, 16, 17, 24])
@pytest.mark.parametrize(("layout", "block"), [("nChw8c", 8), ("nChw16c", 16)])
def test_elementwise_keeps_the_layout_and_the_padding_zero(rng, layout, block, channels, bypass):
    x, bias = rng.standard_normal((2, channels, 3, 5), "f4"), rng.random((channels, 1, 1), "f4")
    net, ws = og.Net(), og.Workspace(bypass=bypass)
    net.Reorder("x", "blocked", layout=layout)
    net.Div([net.Add(["bias", net.Exp(net.Sigmoid("blocked"))]), "blocked"], "y")
    ws.run(net, {"x": x, "bias": bias})
    want = (bias + np.exp(1 / (1 + np.exp(-x)))) / x
    np.testing.assert_allclose(ws["y"], want, rtol=1e-4)
    stored = ws.storage("y")
    assert stored.shape == (2, -(-channels // block), 3, 5, block)
    padded = np.moveaxis(stored, -1, 2).reshape(2, -1, 3, 5)
    np.testing.assert_array_equal(padded[:, :channels], ws["y"])
    assert not padded[:, channels:].any()
    assert net.infer({"x": x, "bias": bias})["y"] == ws.spec("y") == og.TensorSpec(x.shape, "float32", layout)


@pytest.mark.parametrize("layout", ["nhwc", "nChw8c", "nChw16c"])
def test_other_operators_and_gradients_see_the_logical_tensor(rng, layout):
    feeds = {
        "x": rng.standard_normal((2, 11, 4, 4)),
        "w": rng.standard_normal((3, 11, 3, 3)),
        "s": rng.standard_normal((2, 1, 4, 4)),
    }

    def compile_in(layout):
        net = og.Net()
        h = net.Sin(net.Mul([net.Tanh(net.Reorder("x", layout=layout)), "s"]), "h")
        losses = [net.SumElements(net.Sqr(net.Conv([h, "w"]))), net.Sigmoid(net.Reorder(h, layout="nChw8c"))]
        return og.Workspace().compile(net, [h, *losses, *net.add_gradient_ops(losses).values()])

    step = compile_in(layout)
    for got, want in zip(step(feeds), compile_in("nchw")(feeds), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-10)
    assert f"a Reorder of 'h' from {layout} is inserted" in step.explain()


def test_a_stored_layout_lasts_from_net_to_net(rng):
    x, ws, first, second = rng.standard_normal((1, 3, 2, 2), "f4"), og.Workspace(), og.Net(), og.Net()
    first.Reorder("x", "x", layout="nhwc")
    second.Negative("x", "x")
    ws["x"] = x
    ws.run(first)
    assert np.array_equal(ws.compile(second, ["x"])()[0], -x)
    np.testing.assert_array_equal(ws.storage("x"), -x.transpose(0, 2, 3, 1))


def test_an_empty_tensor_runs_no_kernel():
    net = og.Net()
    step = og.Workspace().compile(net, [net.Exp(net.Reorder("x", layout="nChw16c"))])
    assert step({"x": np.ones((0, 3, 2, 2), "f4")})[0].shape == (0, 3, 2, 2)
    assert "in 0 steps" in step.explain()
