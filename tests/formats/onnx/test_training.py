"""The modes of an imported BatchNormalization and Dropout."""

import numpy as np
import pytest

import opgraph as og
from opgraph.formats.onnx import reader
from tests.support.onnx_models import exported, parse, run, session, workspace, written

X = np.float32([[4], [5], [6], [9]])  # of mean 6 and variance 3.5, or unbiased 14 / 3
STANDARDIZED = (X - 6) / np.sqrt(np.float32(3.5))
WEIGHTS = {"w": np.float32([1]), "b": np.float32([0]), "mean": np.float32([0]), "var": np.float32([1])}
FOR_TESTING = "y = BatchNormalization (x, w, b, mean, var)"
FOR_TRAINING = "y, m, v = BatchNormalization <training_mode = 1> (x, w, b, mean, var)"
FOR_TRAINING_BY_OUTPUTS = "y, m, v, sm, sv = BatchNormalization (x, w, b, mean, var)"


def close(got, wanted):
    np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5)


def model(folder, nodes, opset=17, outputs="float[n, 1] y", inputs="", **weights):
    return written(parse(f"g (float[n, 1] x{inputs}) => ({outputs}) {{ {nodes} }}", opset, **weights), folder)


@pytest.mark.parametrize(
    ("opset", "nodes", "phase"),
    [
        *((opset, FOR_TESTING, "train") for opset in (7, 9, 14, 15)),
        *((opset, FOR_TRAINING, phase) for opset in (14, 15) for phase in ("test", "train")),
        *((opset, FOR_TRAINING_BY_OUTPUTS, phase) for opset in (7, 9) for phase in ("test", "train")),
    ],
)
def test_batch_normalization_trains_and_then_tests_on_what_it_learnt(tmp_path, opset, nodes, phase):
    net, blobs = reader.load(model(tmp_path, nodes, opset, **WEIGHTS), phase)
    assert (set(net.params), set(net.states)) == ({"w", "b"}, {"mean", "var"})
    ws = workspace(blobs)
    close(ws.compile(net)({"x": X})[0], STANDARDIZED)
    var = 0.9 + 0.1 * 14 / 3
    close(ws.compile(net.for_inference(["y"]))({"x": X})[0], (X - 0.6) / np.sqrt(var))
    close([ws["mean"], ws["var"]], [[0.6], [var]])
    close(exported(net, ws, tmp_path)({"x": X})[0], (X - 0.6) / np.sqrt(var))


def test_batch_normalization_for_testing_stays_so_by_default(tmp_path):
    net, blobs = reader.load(model(tmp_path, FOR_TESTING, **WEIGHTS))
    ws = workspace(blobs)
    close(ws.compile(net)({"x": X})[0], X)
    assert ws["mean"] == 0


@pytest.mark.parametrize(
    ("opset", "nodes", "names"), [(15, FOR_TRAINING, "m v"), (9, FOR_TRAINING_BY_OUTPUTS, "m v sm sv")]
)
def test_the_statistics_that_the_file_outputs_are_onnxs(tmp_path, opset, nodes, names):
    outputs = ", ".join(f"float[1] {name}" for name in names.split())
    path = model(tmp_path, nodes, opset, outputs, **WEIGHTS)
    close(run(*reader.load(path), {"x": X}), session(path).run(None, {"x": X}))


@pytest.mark.parametrize("second", ["mean2, var2", "mean, var", "b, w"])
def test_layers_that_share_equal_initializers_learn_their_own_statistics(tmp_path, second):
    nodes = f"""mean = Identity (b) var = Identity (w) mean2 = Identity (b) var2 = Identity (w)
        h = BatchNormalization <momentum = 0.0> (x, w, b, mean, var)
        y = BatchNormalization <momentum = 0.0> (h, w, b, {second})"""
    net, blobs = reader.load(model(tmp_path, nodes, w=WEIGHTS["w"], b=WEIGHTS["b"]), "train")
    assert set(net.params) == {"w", "b"}
    og.optim.SGD(lr=0.0).minimize(net, net.SumSqrElements("y"))
    ws = workspace(blobs)
    ws.run(net.init)
    ws.compile(net, [])({"x": X})
    close([ws["w"], ws["b"], ws["mean"], ws["var"]], [[1], [0], [6], [14 / 3]])
    close(ws.compile(net.for_inference(["y"]))({"x": X})[0], (X - 6) / np.sqrt(14 / 3 * 4 / 3))


def test_statistics_in_constant_nodes_are_trained_too(tmp_path):
    nodes = f"mean = Constant <value_floats = [0.0]> () var = Constant <value_floats = [1.0]> () {FOR_TESTING}"
    net, blobs = reader.load(model(tmp_path, nodes, w=WEIGHTS["w"], b=WEIGHTS["b"]), "train")
    ws = workspace(blobs)
    step = ws.compile(net)
    step({"x": X})
    step({"x": X})
    close(ws["mean"], [0.9 * 0.6 + 0.6])


def test_computed_statistics_cannot_be_trained(tmp_path):
    path = model(tmp_path, "a = Abs (var) y = BatchNormalization (x, w, b, mean, a)", **WEIGHTS)
    with pytest.raises(og.Error, match="cannot update 'a'"):
        reader.load(path, "train")


@pytest.mark.parametrize(
    ("opset", "call", "phase", "ratio"),
    [
        (7, "<ratio = 0.75> (x)", "train", 0.75),
        (10, "<ratio = 0.75> (x)", "train", 0.75),
        (12, "(x)", "train", 0.5),
        (13, "(x, ratio)", "train", 0.75),
        (22, "(x, ratio, off)", "train", 0.75),
        (13, "(x, ratio, on)", "test", 0.75),
        (13, "(x, ratio, off)", "test", 0),
        (7, "<ratio = 0.75> (x)", "test", 0),
    ],
)
def test_dropout_follows_the_phase_and_then_the_file(tmp_path, opset, call, phase, ratio):
    outputs = f"float[n, 1] y, {'float' if opset < 10 else 'bool'}[n, 1] mask"
    path = model(tmp_path, f"y, mask = Dropout {call}", opset, outputs, ratio=np.float32(0.75), on=True, off=False)
    net, blobs = reader.load(path, phase)
    x = np.ones((4000, 1), "f4")
    y, mask = run(net, blobs, {"x": x})
    assert mask.dtype == ("f4" if opset < 10 else bool)
    assert mask.mean() == pytest.approx(1 - ratio, abs=0.04)
    close(y, mask / (1 - ratio))
    close(run(net.for_inference(["y", "mask"]), blobs, {"x": x}), [x, x])


def test_dropout_with_a_fed_mode(tmp_path):
    net, blobs = reader.load(model(tmp_path, 'y = Dropout (x, "", mode)', inputs=", bool mode"))
    x = np.ones((100, 1), "f4")
    assert set(run(net, blobs, {"x": x, "mode": True})[0].flat) == {0, 2}
    close(run(net, blobs, {"x": x, "mode": False})[0], x)
    close(run(net.for_inference(["y"]), blobs, {"x": x, "mode": True})[0], x)
