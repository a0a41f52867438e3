"""The attention kernels, at sizes that take several blocks."""

import re

import numpy as np
import pytest

import opgraph as og
from tests.support.records.attention import attention

NAMES = ["q", "k", "v"]


def with_gradients(feeds, dy, threads=2, options=None, **args):
    net = og.Net()
    y = net.Attention(list(feeds), **args)
    gradients = net.add_gradient_ops({y: "dy"}, NAMES)
    step = og.Workspace(seed=1, threads=threads, **options or {}).compile(net, [y, *map(gradients.get, NAMES)])
    return step({**feeds, "dy": dy})


def drawn(rng, batch, queries, keys, features, values, dtype="float64"):
    shapes = (queries, features), (keys, features), (keys, values), (queries, values)
    *inputs, dy = (rng.standard_normal((*batch, *shape)).astype(dtype) for shape in shapes)
    return dict(zip(NAMES, inputs, strict=True)), dy


MASKS = {
    "none": lambda rng, queries, keys: {},
    "keys": lambda rng, queries, keys: {"mask": rng.random(keys) < 0.6},
    "full": lambda rng, queries, keys: {"mask": rng.random((queries, keys)) < 0.05},
}


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("args", [{}, {"causal": True}, {"causal": True, "align": "end"}, {"hidden_score": -4.0}])
@pytest.mark.parametrize("sizes", [((1,), 150, 131, 7, 35), ((2, 3), 65, 200, 80, 16), ((3,), 1, 70, 32, 1)])
def test_values_and_gradients_match_numpy(sizes, args, mask, rng):
    feeds, dy = drawn(rng, *sizes)
    feeds |= MASKS[mask](rng, *sizes[1:3])
    y, *gradients = with_gradients(feeds, dy, threads=3, options={"check_memory": True}, **args)
    np.testing.assert_allclose(y, attention(**feeds, **args), atol=1e-13)
    for name, gradient in zip(NAMES, gradients, strict=True):
        direction = rng.standard_normal(gradient.shape)
        ends = [attention(**feeds | {name: feeds[name] + step * direction}, **args) for step in (1e-6, -1e-6)]
        np.testing.assert_allclose((gradient * direction).sum(), (dy * (ends[0] - ends[1])).sum() / 2e-6, atol=1e-6)

    narrow = {name: x.astype("float32") if name in NAMES else x for name, x in feeds.items()}
    for got, want in zip(with_gradients(narrow, dy.astype("float32"), **args), [y, *gradients], strict=True):
        np.testing.assert_allclose(got, want, atol=2e-5, rtol=1e-5)


def test_dropout_drops_the_same_weights_on_every_engine_and_in_the_gradient(rng):
    feeds, dy = drawn(rng, (2,), 70, 90, 8, 90)
    feeds["v"] = np.broadcast_to(np.eye(90), (2, 90, 90))  # so that the result is the weights
    tuned, reference = (with_gradients(feeds, dy, options={"bypass": each}, dropout=0.3) for each in ([], "all"))
    for got, want in zip(tuned, reference, strict=True):
        np.testing.assert_allclose(got, want, atol=1e-12)
    weights, *_, dv = tuned
    assert (weights == 0).mean() == pytest.approx(0.3, abs=0.02)
    np.testing.assert_allclose(weights, attention(**feeds, kept=(weights != 0) / 0.7), atol=1e-12)
    np.testing.assert_allclose(dv, weights.mT @ dy, atol=1e-12)


@pytest.mark.parametrize("bypass", [[], "all"])
@pytest.mark.parametrize(
    ("rows", "hidden", "nan"), [("none", np.nan, np.nan), ("hidden", 0, np.nan), ("undefined", 0, 0)]
)
def test_rows_without_a_softmax(rows, hidden, nan, bypass, rng):
    feeds, dy = drawn(rng, (), 3, 70, 4, 2, "float32")
    feeds["q"][1, 0], feeds["mask"] = np.nan, np.array([[False], [True], [True]])
    y, *_ = with_gradients(feeds, dy, options={"bypass": bypass}, zero_rows=rows)
    np.testing.assert_allclose(y, [[hidden] * 2, [nan] * 2, attention(**feeds)[2]], atol=1e-6)


def test_a_row_of_huge_biases_keeps_its_gradient(rng):
    feeds, dy = drawn(rng, (), 1, 4, 4, 2, "float32")
    y, *_, dv = with_gradients(feeds | {"mask": np.full(4, np.finfo("float32").min)}, dy)
    np.testing.assert_allclose(y[0], feeds["v"].mean(0), rtol=1e-5)
    np.testing.assert_allclose(dv, np.tile(dy / 4, (4, 1)))


def test_training_memory_is_linear_in_the_length():
    net = og.Net()
    y = og.layers.attention(net, net.input("x", (1, "t", 32)), "a", 4, causal=True, dropout=0.1)
    og.optim.SGD().minimize(net, net.SumSqrElements(y))
    ws = og.Workspace(threads=2)
    ws.run(net.init)
    plans = (ws.compile(net, []).explain({"x": np.zeros((1, length, 32), "f4")}) for length in (1024, 8192))
    short, long = (float(re.search(r"with ([\d.]+) MiB", plan)[1]) for plan in plans)
    assert long <= 8 * short < 20
