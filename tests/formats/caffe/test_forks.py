"""The layers of Caffe's forks, in text and under the numbers that forks give their settings."""

import struct

import numpy as np
import pytest

import opgraph as og
from opgraph.formats.caffe.messages import LayerMessage, NetMessage

_rng = np.random.default_rng(0)
X, OTHER = _rng.standard_normal((2, 2, 4, 5, 7), "f4")
W, B, MEAN, VAR = _rng.uniform(1, 2, (4, 1, 4, 1, 1)).astype("f4")
AXES = {"axis": (0, 2, 3), "keepdims": True}
MASK = np.broadcast_to(np.arange(35, dtype="f4").reshape(5, 7) * 2, X.shape)


def stored(blobs):
    return [{"shape": {"dim": blob.shape}, "data": blob.ravel().tolist()} for blob in blobs]


def run(net, arrays, inputs, outputs=("y",)):
    ws = og.Workspace(engine="reference")
    ws.update(arrays)
    return ws.compile(net, outputs)({f"x{i}": x for i, x in enumerate(inputs)})


@pytest.fixture
def from_text(tmp_path):
    def load(kind, settings, inputs=(X,), blobs=(), **options):
        text = "".join(f'input: "x{i}" input_shape {{ dim: {list(x.shape)} }}' for i, x in enumerate(inputs))
        bottoms = [f"x{i}" for i in range(len(inputs))]
        (tmp_path / "net").write_text(
            f'{text} layer {{ name: "it" type: "{kind}" bottom: {bottoms} top: "y" {settings} }}'
        )
        (tmp_path / "weights").write_bytes(
            NetMessage(layer=[{"name": "it", "blobs": stored(blobs)}]).SerializeToString()
        )
        return og.load(tmp_path / "net", weights=tmp_path / "weights" if blobs else None, **options)

    return load


def varint(value):
    return bytes([value]) if value < 128 else bytes([value % 128 + 128]) + varint(value // 128)


def wire(fields):
    """A message from its fields by number, without the reader's own declarations."""

    def field(number, value):
        if isinstance(value, float):
            return varint(8 * number + 5) + struct.pack("<f", value)
        if isinstance(value, int):
            return varint(8 * number) + varint(value)
        data = value if isinstance(value, bytes) else wire(value)
        return varint(8 * number + 2) + varint(len(data)) + data

    return b"".join(field(*each) for each in fields.items())


@pytest.fixture
def from_binary(tmp_path):
    def load(kind, fields, inputs=(X,), blobs=()):
        names = [f"x{i}" for i in range(len(inputs))]
        head = NetMessage(input=names, input_shape=[{"dim": x.shape} for x in inputs])
        layer = LayerMessage(name="it", type=kind, bottom=names, top=["y"], blobs=stored(blobs))
        path = tmp_path / "net.caffemodel"
        path.write_bytes(head.SerializeToString() + wire({100: layer.SerializeToString() + wire(fields)}))
        return og.load(path)

    return load


def bilinear(x, *sizes):
    for axis, size in enumerate(sizes, 2):
        places = np.linspace(0, x.shape[axis] - 1, size)
        x = np.apply_along_axis(lambda row, at: np.interp(at, np.arange(len(row)), row), axis, x, places)
    return x


def unpooled(height, width):
    y = np.zeros((2, 4, height * width))
    y[..., :70:2] = X.reshape(2, 4, 35)
    return y.reshape(2, 4, height, width)


def case(kind, text, fields, expected, inputs=(X,), blobs=()):
    return pytest.param(kind, text, fields, expected, inputs, blobs, id=f"{kind} {text}")


DEPTHWISE = "convolution_param { num_output: 4 kernel_size: 1 }", {106: {1: 4, 4: 1}}, X * W + B, (X,)
CASES = [
    case("Upsample", "upsample_param { scale: 3 }", {149: {1: 3}}, X.repeat(3, 2).repeat(3, 3)),
    case("Upsample", "upsample_param { pad_out_w: true }", {137: {5: 1}}, unpooled(10, 13), (X, MASK)),
    case("Upsample", "upsample_param { scale_h: 2 scale_w: 3 }", {137: {2: 2, 3: 3}}, unpooled(10, 21), (X, MASK)),
    case("Upsample", "upsample_param { upsample_h: 9 upsample_w: 8 }", {137: {6: 9, 7: 8}}, unpooled(9, 8), (X, MASK)),
    case("ShuffleChannel", "shuffle_channel_param { group: 2 }", {164: {1: 2}}, X[:, [0, 2, 1, 3]]),
    case("ConvolutionDepthwise", *DEPTHWISE, [W.reshape(4, 1, 1, 1), B]),
    case("DepthwiseConvolution", *DEPTHWISE, [W.reshape(4, 1, 1, 1), B]),
    case("Axpy", "", {}, X[:, :, :1, :1] * X + OTHER, (X[:, :, :1, :1], X, OTHER)),
    case("Interp", "interp_param { height: 4 width: 9 }", {163: {1: 4, 2: 9}}, bilinear(X, 4, 9)),
    case("Interp", "interp_param { zoom_factor: 3 }", {143: {3: 3}}, bilinear(X, 13, 19)),
    case("Interp", "interp_param { shrink_factor: 4 }", {143: {4: 4}}, bilinear(X, 2, 2)),
    case(
        "Interp",
        "interp_param { zoom_factor: 2 pad_beg: -1 }",
        {163: {3: 2, 5: 2**64 - 1}},
        bilinear(X[:, :, 1:, 1:], 7, 11),
    ),
    case("Interp", "", {}, bilinear(X, 3, 2), (X, X[:, :, :3, :2])),
    case(
        "ROIPooling",
        "roi_pooling_param { pooled_h: 1 pooled_w: 1 spatial_scale: 0.5 }",
        {8266711: {1: 1, 2: 1, 3: 0.5}},
        X[1:, :, 1:4, :3].max((2, 3), keepdims=True),
        (X, np.float32([[1, 0, 1, 4, 5]])),
    ),
    case("BN", "bn_param { bn_mode: INFERENCE }", {45: {3: 1}}, X * W + B, blobs=[W, B]),
    case(
        "BN",
        "bn_param { scale_filler { value: 1 } }",
        {45: {1: {2: 1.0}}},
        (X - X.mean(**AXES)) / X.std(**AXES) * W + B,
        blobs=[W, B],
    ),
    case(
        "BN", "bn_param { eps: 0.5 }", {137: {4: 0.5}}, (X - MEAN) / np.sqrt(VAR + 0.5) * W + B, blobs=[W, B, MEAN, VAR]
    ),
]


@pytest.mark.parametrize(("kind", "text", "fields", "expected", "inputs", "blobs"), CASES)
def test_a_layer_computes_what_its_fork_defines(from_text, from_binary, kind, text, fields, expected, inputs, blobs):
    for net, arrays in (from_text(kind, text, inputs, blobs), from_binary(kind, fields, inputs, blobs)):
        np.testing.assert_allclose(run(net, arrays, inputs)[0], expected, rtol=1e-4, atol=1e-5)


def test_a_zoom_follows_the_image_that_is_fed(from_text):
    net, _ = from_text("Interp", "interp_param { zoom_factor: 2 }")
    np.testing.assert_allclose(run(net, {}, [X[:1, :, :3]])[0], bilinear(X[:1, :, :3], 5, 13), atol=1e-5)


def test_pspnets_statistics_average_the_biased_variance_unless_frozen(from_text):
    net, arrays = from_text("BN", "bn_param { momentum: 0.5 }", blobs=[W, B, MEAN, VAR], phase="train")
    np.testing.assert_allclose(run(net, arrays, [X], ["it_var"])[0], (VAR + X.var(**AXES)).ravel() / 2, rtol=1e-5)
    assert net.params == ["it_w", "it_b"]
    assert from_text("BN", "bn_param { frozen: true }", phase="train")[0].params == []


@pytest.mark.parametrize(
    ("kind", "text", "message"),
    [
        ("Upsample", "", "needs `scale`"),
        ("Upsample", "upsample_param { scale: 1 stride: 2 }", "upsample_param.stride"),
        ("Interp", "interp_param { height: 2 }", "needs `height` and `width`"),
        ("Interp", "interp_param { zoom_factor: 2 pad_end: 1 }", "must not be positive"),
        ("BN", "", "nothing tells"),
        ("BN", "bn_param { bn_mode: LEARN frozen: true }", "mixes"),
    ],
)
def test_doubtful_text_is_refused(from_text, kind, text, message):
    with pytest.raises(og.FormatError, match=message):
        from_text(kind, text)


@pytest.mark.parametrize(
    ("kind", "fields", "message"),
    [
        ("Upsample", {160: {1: 1.0, 2: 2}}, "unknown"),
        ("Upsample", {149: {1: 2}, 150: {1: 3}}, "not clear which"),
        ("Upsample", {149: b"\xff"}, "damaged"),
        ("BN", {137: {3: 1e-10}}, "which fork's BN"),
        ("Scale", {139: {1: 1}}, "a fork numbered it"),
    ],
)
def test_doubtful_numbers_are_refused(from_binary, kind, fields, message):
    with pytest.raises(og.FormatError, match=message):
        from_binary(kind, fields)
