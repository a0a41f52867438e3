"""Nets with Caffe2's own backward pass and optimizer, laid out as its Python helpers write them."""

import numpy as np
import pytest

import opgraph as og
from tests.formats.caffe2.texts import op
from tests.support.caffe2_models import filled, given

_rng = np.random.default_rng(0)
X, W, LABEL = _rng.standard_normal((5, 3), "f4"), _rng.standard_normal((2, 3), "f4"), np.int32([0, 1, 1, 0, 1])


@pytest.fixture
def load(tmp_path):
    def start(ops, init=None):
        (tmp_path / "net").write_text("\n".join(ops))
        (tmp_path / "init").write_text(init or "")
        net, blobs = og.load(tmp_path / "net", weights=init and tmp_path / "init")
        ws = og.Workspace(engine="reference")
        ws.update(blobs)
        return net, ws

    return start


def test_a_net_from_build_sgd_trains(load):
    init = given("w", [2, 3], W.ravel().tolist()) + filled("b", [2]) + given("ONE", [1], [1])
    init += op("ConstantFill", "", "iter", dtype=10) + op("CreateMutex", "", "mutex")
    ops = [
        op("CopyCPUToGPU", "x", "data"),
        op("FC", "data w b", "h", use_cudnn=1),
        op("Print", "h", "", limit=3),
        op("ZeroGradient", "data", ""),
        op("SoftmaxWithLoss", "h label", "p loss"),
        op("ConstantFill", "loss", "loss_autogen_grad", value=1.0),
        op("SoftmaxWithLossGradient", "h label p loss_autogen_grad", "h_grad", True),
        op("FCGradient", "data w h_grad", "w_grad b_grad data_grad", True, use_cudnn=1),
        op("AtomicIter", "mutex iter", "iter"),
        op("LearningRate", "iter", "lr", base_lr=-0.5, policy="exp", gamma=0.5),
        op("WeightedSum", "w ONE w_grad lr", "w"),
        op("WeightedSum", "b ONE b_grad lr", "b"),
    ]
    net, ws = load(ops, init)
    assert (net.params, net.states, net.outputs) == (["w", "b"], ["iter", "ONE"], ["p", "loss"])
    step, w, b = ws.compile(net, ["loss"]), W, np.zeros(2)
    for rate in (0.25, 0.125):
        step({"x": X, "label": LABEL})
        odds = np.exp(X @ w.T + b)
        slope = (odds / odds.sum(1, keepdims=True) - np.eye(2)[LABEL]) / len(X)
        w, b = w - rate * slope.T @ X, b - rate * slope.sum(0)
    np.testing.assert_allclose(np.c_[ws["w"], ws["b"]], np.c_[w, b], rtol=1e-5)
    assert [each.type for each in net.for_inference(["h"]).ops] == ["Copy", "FC"]


P, DY = np.exp(X) / np.exp(X).sum(1, keepdims=True), X[::-1].copy()


@pytest.mark.parametrize(
    ("ops", "expected"),
    [
        ([op("Softmax", "x", "x"), op("SoftmaxGradient", "x dy", "z", True)], P * (DY - (P * DY).sum(1)[:, None])),
        ([op("Sin", "x", "s"), op("Mul", "x s", "y"), op("MulGradient", "dy x s", "z ds", True)], DY * np.sin(X)),
        ([op("Exp", "x", "y"), op("RsqrtGradient", "dy y", "z", True)], -DY * np.exp(3 * X) / 2),
        ([op("GT", "x dy", "mask"), op("DropoutGrad", "dy mask", "z", True, ratio=0.75)], 4 * DY * (X > DY)),
        ([op("FlattenToVec", "dy", "v"), op("ResizeLike", "v x", "z", True)], DY),
        ([op("Sin", "x", "s"), op("Alias", "s", "t"), op("Mul", "t dy", "t"), op("Copy", "s", "z")], np.sin(X) * DY),
    ],
    ids=["overwritten input", "other order", "swapped", "DropoutGrad", "ResizeLike", "Alias"],
)
def test_operators_keep_caffe2s_meaning(load, ops, expected):
    net, ws = load(ops)
    np.testing.assert_allclose(ws.compile(net, ["z"])({"x": X, "dy": DY})[0], expected, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    ("written", "message"),
    [
        (op("GluGradient", "x dy", "dx"), "not supported: 'GluGradient'"),
        (op("FCGradient", "x w dy", "dw db"), "has no FC"),
        (op("FCGradient", "x dy", "dw"), "unlike Caffe2's"),
        (op("Alias", "x z", "y"), "wants 1 inputs"),
    ],
    ids=range(4),
)
def test_what_cannot_be_translated_is_refused(load, written, message):
    with pytest.raises(og.FormatError, match=message):
        load([written])


@pytest.mark.parametrize(
    ("args", "factors"),
    [
        ({"policy": "constantWarmup", "num_iter": 2}, [0.5, 0.5, 1, 1, 1]),
        ({"policy": "pieceWarmup", "m1": 1, "n1": 1, "m2": 2, "n2": 3, "m3": 3}, [1, 2, 2, 3, 3]),
        ({"policy": "gate", "multiplier_1": 2, "multiplier_2": 3, "num_iter": 1}, [2, 3, 3, 3, 3]),
        ({"policy": "hill", "num_iter": 2, "gamma": 1, "power": 1, "end_multiplier": 0.4}, [0, 0.5, 1, 0.5, 0.4]),
        ({"policy": "alter", "active_period": 2, "inactive_period": 1}, [1, 1, 0, 1, 1]),
        ({"policy": "slope", "multiplier_1": 3, "multiplier_2": 1, "num_iter_1": 1, "num_iter_2": 3}, [3, 3, 2, 1, 1]),
        ({"policy": "cyclical", "max_lr": 3, "stepsize": 1, "decay": 0.5}, [1, 3, 1, 2, 1]),
    ],
    ids=str,
)
def test_learning_rate_policies(args, factors):
    rates = [og.call("LearningRate", np.array([t]), base_lr=1, engine="reference", **args) for t in range(5)]
    np.testing.assert_allclose(rates, factors, rtol=1e-6)


def test_rectified_adam_begins_with_the_first_moment():
    zeros, others = np.zeros((1, 1), "f4"), (np.array([0]), np.float32([[3]]), np.float32([-1]), np.array([0]))
    param, *_ = og.call("SparseAdam", zeros, zeros, zeros, *others, enableRAdam=True, engine="reference")
    np.testing.assert_allclose(param, [[-3]], rtol=1e-6)
