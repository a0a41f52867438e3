"""The ONNX reader, on models that the tests write. ONNX Runtime gives the answers."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import opgraph as og
from tests.support.onnx_models import parse, run

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape).astype("f4")


@pytest.fixture
def path(tmp_path):
    (tmp_path / "folder").mkdir()
    return tmp_path / "folder" / "model.onnx"


@pytest.fixture
def load(path):
    def load(model):
        path.write_bytes(model.SerializeToString())
        return og.load(path)

    return load


def assert_like_runtime(model, loaded, **feeds):
    expected = ort.InferenceSession(model.SerializeToString()).run(None, feeds)
    for got, want in zip(run(*loaded, feeds), expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, strict=True)


CONSTANTS = {
    "w": normal(4, 4, 3, 3),
    "four": normal(4),
    "six": normal(6),
    "matrix": normal(6, 3),
    "scales": np.float32([1, 1, 1.5, 0.5]),
    "larger": np.float32([1, 1, 1.5, 2]),
    "nothing": np.float32([]),
    "sizes": [2, 4, 7, 3],
    "first": [1],
    "last": [-1],
    "far": [-99],
    "two": [2],
    "axis": 2,
    "pads": [0, 1, 2, 0, 0, 0, -1, 1],
    "half": np.float32(0.5),
}
WINDOW = "kernel_shape = [3, 2], strides = [2, 2]"
NODES = [
    (7, "y = Softmax <axis = 2> (x)"),
    (13, "y = Softmax <axis = 2> (x)"),
    (11, "y = LogSoftmax (x)"),
    (13, "y = LogSoftmax (x)"),
    (11, "y = Hardmax <axis = 2> (x)"),
    (7, "y = Clip <min = -0.5> (x)"),
    (13, 'y = Clip (x, "", half)'),
    (9, "y = Slice <starts = [1, -4], ends = [99, -1], axes = [1, 3]> (x)"),
    (13, "y = Slice (x, last, far, two, last)"),
    (7, "y = Pad <pads = [0, 0, 1, 2, 0, 0, 2, 1], value = 3.0> (x)"),
    (13, "y = Pad (x, pads, half)"),
    (7, "a = Unsqueeze <axes = [0, 2]> (x) y = Squeeze <axes = [2]> (a)"),
    (13, "a = Unsqueeze (x, last) y = Squeeze (a, last)"),
    (7, "a, y = Split <axis = 1, split = [1, 3]> (x)"),
    (18, "a, y = Split <axis = 2, num_outputs = 2> (x)"),
    (11, "y = ReduceSum <axes = [1, -1], keepdims = 0> (x)"),
    (13, "y = ReduceSum (x, two)"),
    (18, "y = ReduceSum <noop_with_empty_axes = 1> (x)"),
    (13, "y = ReduceLogSumExp <axes = [1], keepdims = 0> (x)"),
    (18, "y = ReduceProd (x, last)"),
    (7, "y, i = TopK <k = 2, axis = 1> (x)"),
    (11, "y, i = TopK <largest = 0> (x, two)"),
    (14, "y = CumSum <reverse = 1> (x, axis)"),
    (7, "y = Dropout <ratio = 0.3> (x)"),
    (7, "y = Upsample <scales = [1.0, 1.0, 2.0, 3.0]> (x)"),
    (9, 'y = Upsample <mode = "linear"> (x, larger)'),
    (10, 'y = Resize <mode = "linear"> (x, scales)'),
    (11, 'y = Resize <mode = "cubic"> (x, nothing, scales)'),
    (13, 'y = Resize <mode = "linear", coordinate_transformation_mode = "align_corners"> (x, "", "", sizes)'),
    (11, "y = Conv <pads = [0, 1, 2, 0], dilations = [2, 1]> (x, w, four)"),
    (11, 'y = Conv <auto_pad = "SAME_UPPER", strides = [2, 2]> (x, w)'),
    (11, 'y = ConvTranspose <auto_pad = "SAME_LOWER", strides = [2, 2]> (x, w)'),
    (12, f"y = MaxPool <{WINDOW}, pads = [1, 1, 1, 1], ceil_mode = 1> (x)"),
    (19, f"y = AveragePool <{WINDOW}, pads = [1, 0, 0, 1], count_include_pad = 1> (x)"),
    (17, "y = LayerNormalization (x, six, six)"),
    (7, "y = InstanceNormalization (x, four, four)"),
    (13, "y = DepthToSpace <blocksize = 2> (x)"),
    (12, 'y = Einsum <equation = "...k,kn->n..."> (x, matrix)'),
    (12, 'y = Einsum <equation = "abcd,aecd->be"> (x, x)'),
    (14, "y = HardSwish (x)"),
    (13, "q = QuantizeLinear (x, half) y = DequantizeLinear (q, half)"),
]


@pytest.mark.parametrize("shape", ["2, 4, 5, 6", "n, 4, h, w"])
@pytest.mark.parametrize(("opset", "nodes"), NODES)
def test_operators_follow_their_opset(load, opset, nodes, shape):
    used = {name: value for name, value in CONSTANTS.items() if f" {name}," in nodes or f" {name})" in nodes}
    model = parse(f"g (float[{shape}] x) => (float y) {{ {nodes} }}", opset, **used)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    assert_like_runtime(model, load(model), x=normal(2, 4, 5, 6))


@pytest.mark.parametrize(
    ("layer", "gates", "extra"), [("RNN", 1, ""), ("GRU", 3, ", linear_before_reset = 1"), ("LSTM", 4, "")]
)
def test_recurrent_layers_in_both_directions_with_lengths(load, layer, gates, extra):
    model = parse(
        f"""g (float[4, n, 3] x, int32[n] lengths) => (float[4, 2, n, 5] y, float[2, n, 5] h) {{
            y, h = {layer} <hidden_size = 5, direction = "bidirectional"{extra}> (x, w, r, b, lengths) }}""",
        w=normal(2, 5 * gates, 3),
        r=normal(2, 5 * gates, 5),
        b=normal(2, 10 * gates),
    )
    assert_like_runtime(model, load(model), x=normal(4, 2, 3), lengths=np.int32([4, 2]))


def test_shapes_computed_from_free_dimensions(load):
    model = parse(
        """g (float[batch, length, 6] x) => (float[batch, length, 2, 3] y) {
            shape = Shape <end = 2> (x)
            wanted = Concat <axis = 0> (shape, heads)
            y = Reshape (x, wanted) }""",
        heads=[2, -1],
    )
    net, blobs = load(model)
    assert (net.inputs["x"].shape, net.outputs, blobs) == (("batch", "length", 6), ["y"], {})
    assert {"shape", "wanted"} <= net.infer().keys()
    assert net.infer({"x": (5, 4, 6)})["y"].shape == (5, 4, 2, 3)
    for batch, length in (1, 3), (4, 2):
        assert_like_runtime(model, (net, blobs), x=normal(batch, length, 6))


def test_weights_become_parameters_and_can_be_fine_tuned(load):
    net, blobs = load(
        parse(
            """g (float[n, 2, 4, 4] x) => (float[n, 3] y) {
                c = Conv (x, w)
                shared = Identity (var)
                b = BatchNormalization (c, scale, bias, mean, shared)
                s = Pow (b, two)
                f = Reshape (s, flat)
                y = Gemm <transB = 1> (f, fc) }""",
            w=normal(2, 2, 3, 3) / 4,
            fc=normal(3, 8) / 4,
            two=np.float32(2),
            flat=[0, -1],
            **{name: np.ones(2, "f4") for name in ("scale", "bias", "mean", "var")},
        )
    )
    assert set(net.params) == {"w", "scale", "bias", "fc"}
    assert set(blobs) == {*net.params, "mean", "var"}
    assert [op.type for op in net.ops] == ["Conv", "Copy", "SpatialBN", "Sqr", "Reshape", "FC"]
    loss = net.SumSqrElements("y", average=True)
    og.optim.Adam(lr=0.02).minimize(net, loss)
    ws = og.Workspace()
    ws.update(blobs)
    ws.run(net.init)
    step, feeds = ws.compile(net, [loss]), {"x": normal(8, 2, 4, 4)}
    losses = [step(feeds)[0] for _ in range(30)]
    assert losses[-1] < losses[0] / 2
    np.testing.assert_array_equal(ws["var"], 1)


def test_functions_and_constant_branches_are_inlined(load):
    model = parse(
        """g (float[n] x) => (float[n] y, float[n] same) {
            a = mine.Leak <slope = 0.25> (x)
            y = If (flag) <then_branch = t () => (float[n] p) { p = Neg (a) },
                           else_branch = e () => (float[n] q) { q = mine.Leak <slope = 2.0> (a) }>
            same = Identity (x) }
        <domain: "mine", opset_import: ["": 17]>
        Leak <slope> (v) => (w) { w = LeakyRelu <alpha: float = @slope> (v) }""",
        flag=False,
    )
    assert_like_runtime(model, load(model), x=normal(7))


def test_all_unsupported_operators_are_listed_at_once(load):
    model = parse(
        """g (float[2, 2] x) => (float y) { a = Det (x) b = mine.Unknown (a) y = mine.Wrapped (b) }
        <domain: "mine", opset_import: ["": 17]> Wrapped (v) => (w) { w = StringNormalizer (v) }"""
    )
    with pytest.raises(og.Error, match=r"model\.onnx: .*: Det, StringNormalizer, mine\.Unknown$"):
        load(model)


@pytest.mark.parametrize(
    ("text", "opset", "message"),
    [
        ("(float[2] x) => (float y) { y = Relu (x) }", 6, "oldest that can be read is 7"),
        ("(float[2] x) => (float y) { y = Relu (x) }", 999, "opset 999"),
        ("(complex64[2] x) => (float y) { y = Relu (x) }", 17, "dtype complex64"),
        ("(float[2] x) => (float y) { y = Cast <to = 17> (x) }", 19, "dtype float8e4m3fn"),
        ("(float[2] x) => (float y) { y = Relu <slope = 1> (x) }", 17, "slope"),
        ("(int32[2] x) => (int32 y) { y = ReduceLogSumExp (x) }", 17, "must hold floats"),
        ("(float[2] x) => (float y) { y = Relu (z) }", 17, "defines 'z'"),
        ('(float[2] x) => (float y) { y = Max (x, "", x) }', 17, "it needs is left out"),
        ("(float[2] x) => (float y) { z = Relu (x) }", 17, "output 'y'"),
        ("(float[2] x) => (float y) { y = Relu (x) y = Neg (x) }", 17, "defined twice"),
        ("(float[] x) => (float y) { y = Relu (x) }", 17, "how many axes"),
        ("(float[99999999, 99999999] x) => (float y) { y = Relu (x) }", 17, "past the limit"),
        ('(float[2] x, int64[2] i) => (float y) { y = ScatterElements <reduction = "xor"> (x, i, x) }', 18, "'xor'"),
        (
            """(float[2] x, int64[1] s) => (float y) {
            y = Resize <coordinate_transformation_mode = "tf_crop_and_resize"> (x, "", "", s) }""",
            18,
            "tf_crop_and_resize",
        ),
        (
            """(float[2] x) => (float y) { y = mine.Again (x) }
            <domain: "mine", opset_import: ["mine": 1]> Again (v) => (w) { w = mine.Again (v) }""",
            17,
            "nest more than",
        ),
    ],
)
def test_what_cannot_be_read_faithfully_is_refused(load, text, opset, message):
    with pytest.raises(og.Error, match=rf"(?s)model\.onnx: .*{message}"):
        load(parse(f"g {text}", opset))


def weighted():
    return parse("g (float[3] x) => (float[3] y) { y = Mul (x, w) }", w=np.float32([1, 2, 3]))


def test_truncated_and_foreign_files_are_refused(path):
    whole = weighted().SerializeToString()
    for contents in [*(whole[:size] for size in range(len(whole) - 12)), b"\x89PNG\r\n", b'name: "LeNet"']:
        path.write_bytes(contents)
        with pytest.raises(og.Error, match=r"model\.onnx: .*(empty|truncated)"):
            og.load(path)


@pytest.mark.parametrize(("dims", "message"), [([2**40], "does not fit"), ([2**40] * 2, "limit"), ([-1], "negative")])
def test_declared_sizes_are_not_trusted(load, dims, message):
    model = weighted()
    model.graph.initializer[0].dims[:] = dims
    with pytest.raises(og.Error, match=message):
        load(model)


def external(location, **entries):
    model = weighted()
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], str(location), **entries)
    model.graph.initializer[0].ClearField("raw_data")
    return model


def test_external_data(load, path):
    np.float32([0, 4, 5, 6]).tofile(path.parent / "weights")
    np.testing.assert_array_equal(load(external("weights", offset=4, length=12))[1]["w"], [4, 5, 6])
    for model, message in (external("weights", offset=8), "does not hold"), (external("absent"), "missing"):
        with pytest.raises(og.Error, match=message):
            load(model)


def test_external_data_stays_in_the_folder(load, path, tmp_path):
    np.float32([4, 5, 6]).tofile(tmp_path / "outside")
    (path.parent / "link").symlink_to(tmp_path / "outside")
    for location in "../outside", tmp_path / "outside", "link":
        with pytest.raises(og.Error, match="outside the model's folder"):
            load(external(location))
