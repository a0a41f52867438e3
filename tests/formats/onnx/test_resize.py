"""Resizing, read and exported. Fractions give the answers for sizes, and ONNX Runtime those for scales."""

import itertools
import math
from fractions import Fraction

import numpy as np
import onnx
import pytest

import opgraph as og
from tests.support.onnx_models import exported, parse, session, written

HALF = Fraction(1, 2)
PLACES = {
    "asymmetric": lambda i, old, new: Fraction(i * old, new),
    "align_corners": lambda i, old, new: Fraction(i * (old - 1), max(new - 1, 1)),
    "half_pixel": lambda i, old, new: (i + HALF) * old / new - HALF,
    "half_pixel_symmetric": lambda i, old, new: (i + HALF) * old / new - HALF,
    "pytorch_half_pixel": lambda i, old, new: (i + HALF) * old / new - HALF if new > 1 else 0,
    "tf_half_pixel_for_nn": lambda i, old, new: (i + HALF) * old / new,
}
ROUNDINGS = {
    "floor": math.floor,
    "ceil": math.ceil,
    "round_prefer_floor": lambda place: math.ceil(place - HALF),
    "round_prefer_ceil": lambda place: math.floor(place + HALF),
}
RULES = list(itertools.product(PLACES, ROUNDINGS))
SIZES = [(14, 18), (28, 36), (100, 110), (30, 33), (26, 22), (14, 46), (2, 82), (20, 6), (9, 1), (1, 4)]
SCALES = [0.3, 0.6, 0.7, 2 / 3, 4 / 7, 1.04, 1.1, 1.2, 1.3, 7 / 6, 2, 14 / 3]


def runner(net, blobs=None):
    ws = og.Workspace(engine="reference")
    ws.update(blobs or {})
    return ws.compile(net, net.outputs)


def ramp(*shape):
    return np.arange(math.prod(shape), dtype="f4").reshape(shape)


@pytest.mark.parametrize(("coordinates", "rounding"), RULES)
def test_nearest_to_a_size_is_exact(tmp_path, coordinates, rounding):
    net = og.Net()
    inputs = [net.input("x", ["n"]), net.input("size", [1], "int64")]
    net.outputs = net.Resample(inputs, "y", coordinates=coordinates, rounding=rounding)
    for run, (old, new) in itertools.product([runner(net), exported(net, {}, tmp_path)], SIZES):
        cells = [ROUNDINGS[rounding](PLACES[coordinates](i, old, new)) for i in range(new)]
        np.testing.assert_array_equal(run({"x": ramp(old), "size": np.array([new])})[0], np.clip(cells, 0, old - 1))


@pytest.mark.parametrize(("old", "new"), SIZES)
def test_an_export_of_fixed_sizes_is_exact(tmp_path, old, new):
    net = og.Net()
    net.outputs = net.Resample([net.input("x", [old]), "size"], "y", coordinates="asymmetric", rounding="floor")
    (y,) = exported(net, {"size": np.array([new])}, tmp_path)({"x": ramp(old)})
    np.testing.assert_array_equal(y, np.arange(new) * old // new)


def resize(opset, mode, coordinates, more=""):
    return opset, f'Resize <mode = "{mode}", coordinate_transformation_mode = "{coordinates}"{more}> (x, roi, scales)'


@pytest.mark.parametrize(
    ("opset", "node"),
    [
        *((9, f'Upsample <mode = "{mode}"> (x, scales)') for mode in ("nearest", "linear")),
        *((10, f'Resize <mode = "{mode}"> (x, scales)') for mode in ("nearest", "linear")),
        *(resize(11 if "tf" in each else 19, "nearest", each, f', nearest_mode = "{how}"') for each, how in RULES),
        *(resize(19, mode, each) for mode in ("linear", "cubic") for each in PLACES if "tf" not in each),
        resize(13, "cubic", "half_pixel", ", exclude_outside = 1, cubic_coeff_a = -0.5"),
    ],
)
def test_scales_agree_with_onnx_runtime(tmp_path, opset, node):
    text = f"g (float[1, 1, h, w] x, float[4] scales) => (float[1, 1, p, q] y) {{ y = {node} }}"
    path = written(parse(text, opset, roi=np.float32([])), tmp_path)
    net, blobs = og.load(path)
    ours, again, theirs = runner(net, blobs), exported(net, blobs, tmp_path), session(path)
    scales = [scale for scale in SCALES if scale >= 1 or "Resize" in node]
    for shape, pair in itertools.product([(7, 10), (20, 30)], [*itertools.pairwise(scales), (1.04, 1), (1.02, 1.02)]):
        feeds = {"x": np.sin(ramp(1, 1, *shape)), "scales": np.float32([1, 1, *pair])}
        (wanted,) = theirs.run(None, feeds)
        for run in ours, again:
            np.testing.assert_allclose(run(feeds)[0], wanted, atol=2e-5, err_msg=f"{shape} by {pair}", strict=True)


@pytest.mark.parametrize("kind", ["ResizeNearest", "UpsampleBilinear"])
@pytest.mark.parametrize("order", ["NCHW", "NHWC"])
@pytest.mark.parametrize("free", [False, True])
@pytest.mark.parametrize("scales", [(0.7, 0.7), (1.05, 1.05), (1.1, 1.0), (2.0, 1.2)])
def test_caffe2s_resizes_mean_the_same_when_exported(tmp_path, kind, order, free, scales):
    x, net = np.sin(ramp(2, 10, 10, 10)), og.Net()
    declared = net.input("x", ["n", "a", "b", "c"] if free else ["n", 10, 10, 10])
    net.outputs = net.add(kind, declared, "y", order=order, height_scale=scales[0], width_scale=scales[1])
    (wanted,) = runner(net)({"x": x})
    np.testing.assert_allclose(exported(net, {}, tmp_path)({"x": x})[0], wanted, atol=1e-5, strict=True)


def test_a_plain_resize_is_exported_as_one(tmp_path):
    net = og.Net()
    doubled = net.Resample([net.ResizeNearest(net.input("x", ("n", 3, 4, 4)), height_scale=2), "sizes"], axes=[2, 3])
    net.outputs = net.Resample([doubled, "scales"], "y", mode="linear")
    exported(net, {"sizes": np.array([16, 8]), "scales": np.float32([1, 1, 2, 2])}, tmp_path)
    assert [node.op_type for node in onnx.load(tmp_path / "exported.onnx").graph.node] == ["Resize"] * 3


@pytest.mark.parametrize("bad", [np.inf, -np.inf, np.nan])
def test_bilinear_keeps_a_cell_that_is_not_finite_to_its_neighbours(bad):
    x = np.float32([[[[1, bad, 3, 5]]]])
    y = og.ops.UpsampleBilinear(x, width_scale=1.75, height_scale=2)
    np.testing.assert_array_equal(y, [[[[1, bad, bad, bad, 3, 4, 5]] * 2]])


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize(("old", "new"), [(4, 7), (12, 34), (50, 99), (31, 11)])
def test_a_cell_of_weight_zero_reaches_no_result(mode, old, new):
    """A new cell that lies on an old one is that cell, whatever is beside it."""
    hits = [i for i in range(new) if i * (old - 1) % (new - 1) == 0]
    x = np.where(np.arange(old) % 2, np.inf, ramp(old))
    y = og.ops.Resample(x, np.array([new]), mode=mode, coordinates="align_corners")
    np.testing.assert_array_equal(y[hits], x[np.array(hits) * (old - 1) // (new - 1)])


def test_an_infinite_edge_does_not_cancel_itself():
    assert og.ops.Resample(np.float32([np.inf, 1, 1, 1]), np.array([8]), mode="cubic")[0] == np.inf
