"""Sizes in ONNX models: given ones, empty axes and axes that are too short."""

import numpy as np
import pytest

import opgraph as og
from opgraph.formats.onnx import reader
from tests.support.onnx_models import exported, parse, run, session, written


@pytest.mark.parametrize("declared", ["n, m, 3", ""])
@pytest.mark.parametrize("given", [(2, 1, 3), og.TensorSpec((2, 1, 3), "int32"), np.zeros((2, 1, 3))])
def test_nodes_are_converted_for_the_given_shapes(tmp_path, declared, given):
    path = written(parse(f"g (int32[{declared}] x) => (int32[2, 3] y) {{ y = Squeeze (x) }}"), tmp_path)
    net, blobs = reader.load(path, shapes={"x": given})
    assert net.inputs == {"x": og.TensorSpec((2, 1, 3), "int32")}
    assert run(net, blobs, {"x": [[[1, 2, 3]], [[4, 5, 6]]]})[0].tolist() == [[1, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"imag": (2, 3)}, "no input 'imag'.*image"),
        ({"w": (3,)}, "no input 'w'"),
        ({"y": (2, 3)}, "no input 'y'"),
        ({"image": (2, 4)}, "declared with shape"),
        ({"image": (2**50, 3)}, "past the limit"),
    ],
)
def test_shapes_that_do_not_fit_the_model_are_refused(tmp_path, shapes, message):
    model = parse("g (float[n, 3] image, float[3] w) => (float[n, 3] y) { y = Mul (image, w) }", w=np.ones(3, "f4"))
    with pytest.raises(og.Error, match=message):
        reader.load(written(model, tmp_path), shapes=shapes)


@pytest.mark.parametrize("free", [False, True])
@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize(
    ("shape", "sizes", "allowzero", "wanted"),
    [
        ((3, 0, 4), [0, 0, 2, 2], 0, (3, 0, 2, 2)),
        ((3, 0, 4), [0, 0, -1], 0, (3, 0, 4)),
        ((0, 3, 4), [0, 0, 0, 1], 0, (0, 3, 4, 1)),
        ((3, 2, 4), [0, -1], 0, (3, 8)),
        ((3, 0, 4), [0, 0, 2, 2], 1, (0, 0, 2, 2)),
        ((3, 0, 4), [3, 4, 5, 0], 1, (3, 4, 5, 0)),
    ],
)
def test_a_zero_in_reshape_follows_allowzero(tmp_path, free, fed, shape, sizes, allowzero, wanted):
    x, sizes = np.zeros(shape, "f4"), np.array(sizes)
    inputs = f"float{'[a, b, c]' if free else list(shape)} x" + (f", int64[{len(sizes)}] s" if fed else "")
    text = f"g ({inputs}) => (float[] y) {{ y = Reshape <allowzero = {allowzero}> (x, s) }}"
    net, blobs = og.load(written(parse(text) if fed else parse(text, s=sizes), tmp_path))
    feeds = {"x": x, "s": sizes} if fed else {"x": x}
    assert run(net, blobs, feeds)[0].shape == wanted
    assert exported(net, blobs, tmp_path)(feeds)[0].shape == wanted


@pytest.mark.parametrize("sizes", [[0, 0, 2, 2], [0, -1]])
def test_allowzero_copies_nothing(sizes):
    with pytest.raises(og.Error, match=r"cannot take the shape|could be any size"):
        og.ops.Reshape(np.zeros((3, 1, 4)), shape=sizes, allowzero=True)


def test_our_own_rule_for_zeros_survives_export(tmp_path):
    net = og.Net()
    net.outputs = net.Reshape([net.input("x", ("a", "b")), net.input("s", [2], "int64")], "y")
    theirs = exported(net, {}, tmp_path)
    for shape, sizes, wanted in [((3, 0), [0, 5], (0, 5)), ((3, 5), [0, 5], (3, 5)), ((0, 4), [0, -1], (0, 4))]:
        feeds = {"x": np.zeros(shape, "f4"), "s": np.array(sizes)}
        assert run(net, {}, feeds)[0].shape == theirs(feeds)[0].shape == wanted


@pytest.mark.parametrize(
    ("node", "wanted"),
    [
        ("DepthToSpace <blocksize = 2> (x)", (3, 1, 0, 4)),
        ("SpaceToDepth <blocksize = 2> (x)", (3, 16, 0, 1)),
        ("ReduceMax <axes = [2]> (x)", (3, 4, 1, 2)),
        ("ReduceMin <axes = [2]> (x)", (3, 4, 1, 2)),
    ],
)
def test_a_free_axis_may_be_empty(tmp_path, node, wanted):
    net, blobs = og.load(written(parse(f"g (float[n, 4, h, 2] x) => (float[] y) {{ y = {node} }}"), tmp_path))
    (y,) = run(net, blobs, {"x": np.zeros((3, 4, 0, 2), "f4")})
    np.testing.assert_array_equal(y, np.full(wanted, -np.inf if "Max" in node else np.inf, "f4"), strict=True)


@pytest.mark.parametrize("size", ["n", 3])
@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("fed", [False, True])
def test_top_k_past_the_end_is_an_error(tmp_path, size, largest, fed):
    def top(k):
        inputs = f"float[{size}] x" + (", int64[1] k" if fed else "")
        text = f"g ({inputs}) => (float[m] y, int64[m] i) {{ y, i = TopK <largest = {largest}> (x, k) }}"
        path = written(parse(text) if fed else parse(text, k=[k]), tmp_path)
        feeds = {"x": np.float32([2, 5, 1])} | ({"k": np.array([k])} if fed else {})
        return run(*og.load(path), feeds), path, feeds

    got, path, feeds = top(3)
    np.testing.assert_array_equal(got, session(path).run(None, feeds))
    with pytest.raises(og.Error, match=r"has only 3 elements|less than the requested k"):
        top(4)


def test_an_exported_squeeze_drops_a_free_axis_of_size_one(tmp_path):
    net = og.Net()
    net.outputs = net.Squeeze(net.input("x", ("n", 1, 3)), "y")
    theirs = exported(net, {}, tmp_path)
    assert [theirs({"x": np.zeros((n, 1, 3), "f4")})[0].shape for n in (1, 2)] == [(3,), (2, 3)]
    net.outputs = net.Softmax("y", axis=-1)
    with pytest.raises(og.FormatError, match="give `dims`"):
        exported(net, {}, tmp_path)


def test_a_stored_shape_with_a_zero_is_exported(tmp_path):
    net = og.Net()
    net.outputs = net.Reshape([net.input("x", (3, 2, 4)), "s"], "y")
    assert exported(net, {"s": np.array([0, -1])}, tmp_path)({"x": np.zeros((3, 2, 4), "f4")})[0].shape == (3, 8)


def test_a_gradient_that_might_have_to_undo_broadcasting_is_refused(tmp_path):
    net = og.Net()
    x, y = net.input("x", ("n", 4)), net.input("y", ("m", 4))
    net.outputs = net.add_gradient_ops(x * y, [x])[x]
    with pytest.raises(og.FormatError, match="needs a fixed size"):
        og.save(tmp_path / "model.onnx", net, {})
