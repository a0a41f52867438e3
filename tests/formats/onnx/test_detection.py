"""Operators of detectors, and others that search or sample, as they are read from ONNX."""

import numpy as np
import onnx.reference
import pytest

import opgraph as og
from tests.support import counting
from tests.support.onnx_models import parse, run, session, workspace, written

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape).astype("f4")


def octets(*shape):
    return rng.integers(0, 256, shape, dtype="u1")


def model_of(node, feeds, opset=19):
    """Of one node, whose inputs and outputs are the model's."""
    model = parse(f"g () => () {{ {node} }}", opset)
    for name, x in feeds.items():
        kind = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, kind, x.shape))
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in model.graph.node[0].output)
    return model


def assert_same(got, wanted):
    for ours, theirs in zip(got, wanted, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5, strict=True)


IMAGES, TIED = normal(2, 2, 4, 5), rng.integers(0, 3, (2, 2, 4, 5)).astype("f4")
GRID = {"x": IMAGES, "g": 1.5 * normal(2, 2, 3, 2)}
REGIONS = {"x": IMAGES, "r": np.float32([[-2, 0.5, 3.2, 9], [1, 1, 1.4, 2.5]]), "b": [1, 0]}
BOXES = {"b": np.abs(normal(2, 9, 4)), "s": normal(2, 2, 9)}
SCALED = {"x": octets(1, 2, 3, 3), "s": np.float32(0.02), "z": np.uint8(99), "t": np.float32(0.6)}
CASES = [
    ("y = Compress <axis = -1> (x, c)", {"x": IMAGES, "c": [True, False, True]}),
    ("y = Compress (x, c)", {"x": IMAGES, "c": [False, False]}),
    ("y, f, i, c = Unique <sorted = 0, axis = 1> (x)", {"x": TIED[0, 0, :2]}),
    ('y = NonMaxSuppression <center_point_box = 1> (b, s, n, "", t)', BOXES | {"n": [3], "t": np.float32([0])}),
    ("y = NonMaxSuppression (b, s)", BOXES),
    ("y = RoiAlign <output_height = 2, output_width = 3> (x, r, b)", REGIONS),
    ('y = RoiAlign <mode = "max", coordinate_transformation_mode = "output_half_pixel"> (x, r, b)', REGIONS),
    ('y = GridSample <mode = "nearest", padding_mode = "border"> (x, g)', GRID),
    ('y = GridSample <padding_mode = "reflection"> (x, g)', GRID),
    ("y, i = MaxPool <kernel_shape = [3, 2], strides = [2, 2], ceil_mode = 1> (x)", {"x": TIED}),
    (
        "y = MaxUnpool <kernel_shape = [3], strides = [2], pads = [1, 1]> (x, i)",
        {"x": normal(1, 1, 3), "i": [[[0, 3, 4]]]},
    ),
    ("y = GlobalLpPool <p = 3> (x)", {"x": IMAGES}),
    ('y = ScatterND <reduction = "min"> (x, i, u)', {"x": normal(3), "i": [[2], [0], [2]], "u": normal(3)}),
    ("y = ReverseSequence <batch_axis = 0, time_axis = 1> (x, n)", {"x": normal(3, 4), "n": [4, 0, 2]}),
    (
        'y = Resize <keep_aspect_ratio_policy = "not_larger", mode = "linear", axes = [2, 3]> (x, "", "", n)',
        {"x": IMAGES, "n": [7, 7]},
    ),
    (
        "y = QLinearConv (x, s, z, w, v, z, t, z, b)",
        SCALED | {"w": octets(2, 2, 2, 2), "v": np.float32([0.01, 0.03]), "b": np.int32([900, -500])},
    ),
    ("y = QLinearMatMul (x, s, z, w, s, z, t, z)", SCALED | {"w": octets(3, 2)}),
]


@pytest.mark.parametrize(("node", "feeds"), CASES, ids=[node for node, _ in CASES])
def test_a_node_gives_what_the_runtime_gives(node, feeds, tmp_path):
    feeds = {name: np.asarray(x) for name, x in feeds.items()}
    path = written(model_of(node, feeds), tmp_path)
    assert_same(run(*og.load(path), feeds), session(path).run(None, feeds))


LATER_CASES = [
    ('y = TensorScatter <mode = "circular"> (c, u, i)', {"c": normal(2, 3, 2), "u": normal(2, 2, 2), "i": [2, 0]}),
    ("y = DequantizeLinear <block_size = 2> (x, s, z)", {"x": octets(2, 3), "s": normal(2, 2), "z": octets(2, 2)}),
]


@pytest.mark.parametrize(("node", "feeds"), LATER_CASES, ids=[node for node, _ in LATER_CASES])
def test_a_node_of_a_later_opset_gives_what_the_reference_gives(node, feeds, tmp_path):
    feeds = {name: np.asarray(x) for name, x in feeds.items()}
    model = model_of(node, feeds, opset=24)
    wanted = onnx.reference.ReferenceEvaluator(model).run(None, feeds)
    assert_same(run(*og.load(written(model, tmp_path)), feeds), wanted)


def test_new_data_needs_no_new_plan(tmp_path):
    text = """g (float[40] x) => (float[?] y) {
        positive = Greater (x, zero) kept = Compress (x, positive) whole = Round (kept) y = Unique (whole) }"""
    net, blobs = og.load(written(parse(text, zero=np.float32(0)), tmp_path))
    step = workspace(blobs).compile(net, net.outputs)
    earlier, later = 5 * np.random.default_rng(0).standard_normal((2, 20, 40), "f4")
    for x in earlier:  # a count becomes free once it has changed
        step({"x": x})
    with counting.counting_plans() as made:
        for x in later:
            assert_same(step({"x": x}), [np.unique(x[x > 0].round())])
    assert not made


def test_two_counts_of_one_bound_are_two_sizes():
    net = og.Net()
    a, b = (net.NonZero(net.input(name, (6,))) for name in "ab")
    assert a.shape[1] != b.shape[1]


def test_a_gradient_passes_through_compress(tmp_path):
    model = parse("g (bool[3] c) => (float[?] y) { y = Compress (w, c) }", w=np.float32([1, 2, 3]))
    net, blobs = og.load(written(model, tmp_path))
    grads = net.add_gradient_ops(net.ReduceSum(net.Sqr("y")), ["w"])
    (dw,) = workspace(blobs).compile(net, [grads["w"]])({"c": [True, False, True]})
    assert dw.tolist() == [2, 0, 6]
