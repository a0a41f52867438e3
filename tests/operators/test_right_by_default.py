"""Sums, norms, masks and losses where a plain formula goes wrong."""

import numba
import numpy as np
import pytest
from numpy import inf, nan

import opgraph as og
from tests.support.nets import f32


@pytest.fixture(params=["tuned", "reference", pytest.param("cuda", marks=pytest.mark.gpu)])
def ws(request):
    if request.param == "cuda":
        request.getfixturevalue("needs_device")
        return og.Workspace("cuda", seed=0)
    return og.Workspace(seed=0, bypass="all" if request.param == "reference" else None)


@pytest.fixture
def long():
    """Enough terms to show a float32 accumulator, or as many as the simulator can bear."""
    return 3000 if numba.config.ENABLE_CUDASIM else 400_000


def apply(ws, name, *inputs, **args):
    """An operator's last main output, and the gradient of its sum by the first input."""
    net, feeds = og.Net(), {f"x{i}": np.asarray(x) for i, x in enumerate(inputs)}
    y = np.atleast_1d(net.add(name, list(feeds), **args)).tolist()[-1]
    return ws.compile(net, [y, net.add_gradient_ops(y, ["x0"])["x0"]])(feeds)


def test_sgd_merges_repeats_before_they_meet_the_weight(ws):
    net = og.Net()
    table = net.param("table", (3, 2), "ConstantFill", value=1.0)
    og.optim.SGD(lr=2.0**-28).minimize(net, net.SumElements(net.Gather([table, "ids"])))
    ws.run(net.init)
    ws.compile(net, [])({"ids": np.resize([2, 0], 128)})
    assert ws["table"].tolist() == [[1 - 2.0**-22] * 2, [1, 1], [1 - 2.0**-22] * 2]


@pytest.mark.parametrize("interleaved", [False, True])
def test_a_long_scatter_stays_accurate(ws, long, interleaved):
    ids = np.arange(long) % 2 if interleaved else np.arange(long) * 2 // long
    y, _ = apply(ws, "ScatterAdd", np.zeros(2, "f4"), ids, np.full(long, 0.1, "f4"))
    assert y == pytest.approx([long / 20] * 2, rel=2e-6)


def test_a_long_pool_stays_accurate(ws, long):
    (y, dx), taps = apply(ws, "AveragePool", np.full((1, 1, long // 10), 0.1, "f4"), kernel=long // 10), long // 10
    assert y == pytest.approx(0.1, rel=2e-6)
    np.testing.assert_allclose(dx, 1 / taps, rtol=2e-6)


@pytest.mark.parametrize("value", [1234.567, 100000.3, -1e30, np.finfo("f4").min])
@pytest.mark.parametrize(
    ("name", "affine", "args"),
    [("LayerNorm", 0, {}), ("LayerNorm", 0, {"epsilon": 0}), ("GroupNorm", 2, {"group": 1}), ("InstanceNorm", 2, {})],
)
def test_a_constant_row_normalises_to_zero(ws, name, affine, args, value):
    y, dx = apply(ws, name, np.full((1, 2, 21), value, "f4"), *[f32(1, 1), f32(0, 0)][:affine], **args)
    assert not y.any()
    assert np.isfinite(dx).all()


@pytest.mark.parametrize("is_test", [False, True])
def test_a_constant_channel_gives_its_bias(ws, is_test):
    x = np.full((3, 1, 7), 1234.567, "f4")
    y, _ = apply(ws, "SpatialBN", x, f32(1), f32(0.3), x[0, 0, :1], f32(0), is_test=is_test)
    np.testing.assert_array_equal(y, np.float32(0.3))


def test_a_hidden_attention_row_is_zero_and_sees_no_later_step(ws, rng):
    net = og.Net()
    x, allowed = net.input("x", (1, 3, 2)), net.input("allowed", (3,), "bool")
    y = og.layers.attention(net, x, "a", causal=True, mask=allowed)
    first_two = net.Slice(y, starts=[0, 0, 0], ends=[-1, 2, -1])
    step = ws.compile(net, [y, net.add_gradient_ops(first_two, [x])[x]])
    ws.run(net.init)
    y, dx = step({"x": rng.standard_normal((1, 3, 2)), "allowed": [False, True, True]})
    assert y[0].any(1).tolist() == [False, True, True]
    assert dx[0].any(1).tolist() == [False, True, False]
    assert np.isfinite(dx).all()


@pytest.mark.parametrize(("row", "label"), [([-inf] * 3, 0), ([nan, 0, inf], 1), ([0, 0, 0], -100), ([0, 0, 0], 3)])
@pytest.mark.parametrize("label_prob", [False, True])
def test_a_row_of_weight_zero_adds_nothing(ws, row, label, label_prob):
    net = og.Net()
    net.SoftmaxWithLoss(["x", "label", "weight"], ["prob", "loss"], label_prob=label_prob)
    labels = f32([nan, label, 0], [0, 0, 1]) if label_prob else np.array([label, 2])
    step = ws.compile(net, ["loss", *net.add_gradient_ops("loss", ["x", "weight"]).values()])
    loss, dx, dweight = step({"x": f32(row, [0, 1, 2]), "label": labels, "weight": f32(0, 2)})
    softmax = np.exp([0, 1, 2]) / np.exp([0, 1, 2]).sum()
    assert loss == pytest.approx(-np.log(softmax[2]), rel=1e-6)
    np.testing.assert_allclose(dx, [[0, 0, 0], softmax - [0, 0, 1]], rtol=1e-6)
    assert np.isfinite(dweight).all()


def test_a_label_out_of_range_is_refused_where_it_has_weight(ws):
    with pytest.raises(og.DataError, match=r"is -100 at \[1\]"):
        apply(ws, "SoftmaxWithLoss", np.zeros((2, 3), "f4"), [-100, -100], f32(0, 1))


@pytest.mark.parametrize(("dilation", "row_counts"), [(1, [2, 1, 0]), (2, [1, 2, 0])])
def test_padding_never_wins_a_max_pool(ws, dilation, row_counts):
    """Among equal cells, each window's gradient goes to its first one in the image."""
    y, dx = apply(
        ws,
        "MaxPool",
        np.full((2, 2, 3, 3), -inf, "f4"),
        kernel=2,
        dilation=dilation,
        pads=[1, 1, dilation - 1, dilation - 1],
    )
    np.testing.assert_array_equal(y, -inf)
    np.testing.assert_array_equal(dx, np.broadcast_to(np.outer(row_counts, row_counts), dx.shape))
