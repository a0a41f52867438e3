"""Each kind of Caffe layer against its definition in NumPy, at other sizes than the file declares."""

import itertools

import numpy as np
import onnxruntime
import pytest

import opgraph as og
from opgraph.formats.caffe.messages import NetMessage

_rng = np.random.default_rng(0)


def normal(*shape):
    return _rng.standard_normal(shape).astype("f4")


X, OTHER, W = normal(3, 4, 6, 7), normal(3, 4, 6, 7), normal(4)
SCORES, TARGETS, LABELS = normal(3, 4), normal(3, 4), np.float32([2, 0, 3])
PIXEL_LABELS = _rng.integers(0, 4, (3, 1, 6, 7)).astype("f4")
KERNEL, DENSE, TABLE, GAINS = normal(6, 2, 3, 2), normal(5, 168), normal(4, 4), abs(normal(1, 1, 4, 4))


def per_channel(values):
    return values[:, None, None]


def softmax(x):
    return np.exp(x) / np.exp(x).sum(1, keepdims=True)


def picked(x, labels):
    return np.take_along_axis(x, labels.astype(int).reshape(len(x), 1, *x.shape[2:]), 1)


def pool(x, reduce, kernel, stride, pad=0, rounding=np.ceil):
    def spans(size):
        count = int(rounding((size + 2 * pad - kernel) / stride)) + 1
        count -= pad > 0 and (count - 1) * stride >= size + pad
        return [slice(start, start + kernel) for start in range(0, count * stride, stride)]

    padded = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)], constant_values=-np.inf if reduce is np.max else 0)
    cells = [[reduce(padded[:, :, rows, cols], (2, 3)) for cols in spans(x.shape[3])] for rows in spans(x.shape[2])]
    return np.transpose(cells, (2, 3, 0, 1))


def windows(x, kernel):
    return np.lib.stride_tricks.sliding_window_view(x, kernel, (2, 3))


def grouped_convolution(x, w):
    patches = windows(np.pad(x, [(0, 0), (0, 0), (1, 1), (0, 0)]), w.shape[2:])[:, :, ::2, ::2]
    halves = zip(np.split(patches, 2, 1), np.split(w, 2), strict=True)
    return np.concatenate([np.einsum("nchwij,mcij->nmhw", *half) for half in halves], 1)


def across_channels(x):
    squares = np.pad(x**2, [(0, 0), (1, 1), (0, 0), (0, 0)])
    return x * (2 + (squares[:, :-2] + squares[:, 1:-1] + squares[:, 2:]) / 3) ** -0.75


def case(kind, settings, expected, inputs=(X,), blobs=(), *, declared_size=False):
    expected = expected if isinstance(expected, list) else [expected]
    return pytest.param(kind, settings, expected, inputs, blobs, declared_size, id=f"{kind} {settings}")


CENTRED = X - X.mean((2, 3), keepdims=True)
PIXEL_LOSSES = -np.log(picked(softmax(X), PIXEL_LABELS))
COUNTED, HITS = PIXEL_LABELS != 1, X.argmax(1, keepdims=True) == PIXEL_LABELS
DISTANCES = np.linalg.norm(SCORES - TARGETS, axis=1)
MARGINS = np.maximum(1 + SCORES * (1 - 2 * np.eye(4)[[2, 0, 3]]), 0)
TIES = np.float32([[0, 0, 0, 0], [2, 0, 2, 1], [0, 1, 0, 3]])
CASES = [
    case("AbsVal", "", abs(X)),
    case("BNLL", "", np.logaddexp(0, X)),
    case("TanH", "", np.tanh(X)),
    case("ReLU", "relu_param { negative_slope: 0.1 engine: CUDNN }", np.maximum(X, 0.1 * X)),
    case("ELU", "elu_param { alpha: 2 }", np.where(X > 0, X, 2 * np.expm1(X))),
    case("Clip", "clip_param { min: 0 max: 1 }", X.clip(0, 1)),
    case("Swish", "swish_param { beta: 2 }", X / (1 + np.exp(-2 * X))),
    case("Threshold", "threshold_param { threshold: 0.5 }", X > 0.5),
    case("Dropout", "", X),
    case("Dropout", "dropout_param { dropout_ratio: 0.25 scale_train: false }", 0.75 * X),
    case("Power", "power_param { power: 2 scale: 3 shift: 1 }", (3 * X + 1) ** 2),
    case("Exp", "exp_param { base: 2 scale: 0.5 shift: 1 }", 2 ** (X / 2 + 1)),
    case("Log", "log_param { base: 10 shift: 9 }", np.log10(X + 9)),
    case("Eltwise", "eltwise_param { coeff: [1, -2] }", X - 2 * OTHER, (X, OTHER)),
    case("Eltwise", "eltwise_param { operation: PROD }", X * OTHER * X, (X, OTHER, X)),
    case("Eltwise", "eltwise_param { operation: MAX }", np.maximum(X, OTHER), (X, OTHER)),
    case("Softmax", "", softmax(X)),
    case("PReLU", "", np.where(X > 0, X, X * per_channel(W)), blobs=[W]),
    case("PReLU", "prelu_param { channel_shared: true }", np.maximum(X, X / 2), blobs=[np.float32(0.5)]),
    case("Scale", "scale_param { bias_term: true }", (X + 2) * per_channel(W), blobs=[W, 2 * W]),
    case("Scale", "scale_param { axis: 0 }", X * SCORES[..., None, None], (X, SCORES)),
    case("Bias", "", X + per_channel(W), blobs=[W]),
    case("BatchNorm", "", (X - per_channel(W) / 2) / np.sqrt(4 + 1e-5), blobs=[W, np.full(4, 8), np.float32([2])]),
    case("BatchNorm", "batch_norm_param { eps: 0 }", (W - 1) / 2, (W,), np.float32([[2], [8], [2]])),
    case(
        "InnerProduct",
        "inner_product_param { num_output: 5 bias_term: false transpose: true }",
        X.reshape(3, -1) @ DENSE.T,
        blobs=[DENSE.T],
        declared_size=True,
    ),
    case("Embed", "embed_param { input_dim: 4 num_output: 4 }", TABLE[[2, 0, 3]] + W, (LABELS,), [TABLE, W]),
    case(
        "Convolution",
        "convolution_param { num_output: 6 group: 2 kernel_h: 3 kernel_w: 2 stride: 2 pad_h: 1 bias_term: false }",
        grouped_convolution(X, KERNEL),
        blobs=[KERNEL],
    ),
    case(
        "Deconvolution",
        "convolution_param { num_output: 4 group: 4 kernel_size: 2 stride: 2 }",
        X.repeat(2, 2).repeat(2, 3) + per_channel(W),
        blobs=[np.ones((4, 1, 2, 2)), W],
    ),
    case(
        "Im2col",
        "convolution_param { kernel_size: 2 }",
        windows(X, (2, 2)).transpose(0, 1, 4, 5, 2, 3).reshape(3, 16, 5, 6),
    ),
    *(
        case(
            "Pooling",
            f"pooling_param {{ pool: {method} kernel_size: {kernel} stride: {stride} pad: {pad} }}",
            pool(X, reduce, kernel, stride, pad),
        )
        for (method, reduce), (kernel, stride, pad) in itertools.product(
            [("MAX", np.max), ("AVE", np.mean)], [(3, 2, 0), (3, 2, 1), (3, 1, 1), (2, 2, 1), (3, 3, 1)]
        )
    ),
    case("Pooling", "pooling_param { kernel_size: 2 stride: 2 round_mode: FLOOR }", pool(X, np.max, 2, 2, 0, np.floor)),
    case("Pooling", "pooling_param { pool: AVE global_pooling: true }", X.mean((2, 3), keepdims=True)),
    case(
        "Pooling",
        "pooling_param { pool: STOCHASTIC kernel_size: 2 stride: 2 }",
        pool(X**2, np.sum, 2, 2) / pool(abs(X), np.sum, 2, 2),
        (abs(X),),
    ),
    case(
        "Pooling",
        "pooling_param { kernel_size: 1 stride: 2 }",
        np.pad(X[:, :, ::2, ::2], [(0, 0), (0, 0), (0, 1), (0, 0)], constant_values=np.finfo("f4").min),
    ),
    case(
        "Pooling",
        "pooling_param { kernel_h: 1 kernel_w: 2 stride: 2 pad_h: 0 pad_w: 1 }",
        np.maximum(X[:, :, ::2, [0, 1, 3, 5]], X[:, :, ::2, ::2]),
    ),
    case(
        "Pooling",
        "pooling_param { kernel_size: 2 stride: 2 }",
        [[[[[5, 3], [0, 2]]]], [[[[1, 2], [6, 8]]]]],
        (np.float32([[[[1, 5, 3], [5, 0, 3], [0, 0, 2]]]]),),
    ),
    *(
        case(
            "SPP",
            f"spp_param {{ pyramid_height: 2 pool: {method} }}",
            np.hstack(
                [
                    reduce(X, (2, 3)),
                    reduce(np.insert(X, 0, padding, 3).reshape(3, 4, 2, 3, 2, 4), (3, 5)).reshape(3, -1),
                ]
            ),
        )
        for method, reduce, padding in [("MAX", np.max, -np.inf), ("AVE", np.mean, 0)]
    ),
    case("LRN", "lrn_param { local_size: 3 k: 2 }", across_channels(X)),
    case(
        "LRN",
        "lrn_param { local_size: 3 norm_region: WITHIN_CHANNEL }",
        X * (1 + pool(X**2, np.mean, 3, 1, 1)) ** -0.75,
    ),
    case("MVN", "", CENTRED / CENTRED.std((2, 3), keepdims=True)),
    case("MVN", "mvn_param { across_channels: true normalize_variance: false }", X - X.mean((1, 2, 3), keepdims=True)),
    case("Reshape", "reshape_param { shape { dim: 0 dim: -1 dim: 2 } }", X.reshape(3, -1, 2)),
    case(
        "Reshape",
        "reshape_param { shape { dim: [2, 2] } axis: 1 num_axes: 1 }",
        X.reshape(3, 2, 2, 6, 7),
    ),
    case("Flatten", "", X.reshape(3, -1)),
    case("Flatten", "flatten_param { end_axis: 2 }", X.reshape(3, -1, 7)),
    case("Split", "", [X, X]),
    case("Concat", "concat_param { concat_dim: 2 }", np.concatenate([X, OTHER], 2), (X, OTHER)),
    case("Slice", "", np.split(X, 2, 1)),
    case("Slice", "slice_param { axis: 2 slice_point: [1, 3] }", np.split(X, [1, 3], 2)),
    case("Tile", "tile_param { tiles: 2 }", np.tile(X, (1, 2, 1, 1))),
    case("Crop", "crop_param { offset: [1, 2] }", X[:, :, 1:4, 2:5], (X, X[:, :, :3, :3])),
    case("BatchReindex", "", X[[2, 0, 2, 1]], (X, np.float32([2, 0, 2, 1]))),
    case("Filter", "", X[[0, 2]], (X, LABELS)),
    case("Reduction", "reduction_param { operation: SUMSQ axis: 2 coeff: 2 }", 2 * (X**2).sum((2, 3))),
    case("Reduction", "reduction_param { operation: MEAN }", X.mean()),
    case("ArgMax", "argmax_param { axis: 1 }", X.argmax(1, keepdims=True)),
    case("ArgMax", "argmax_param { out_max_val: true }", np.c_[SCORES.argmax(1), SCORES.max(1)][..., None], (SCORES,)),
    case("ArgMax", "argmax_param { top_k: 3 }", [[[[3, 2, 1]], [[2, 0, 3]], [[3, 1, 2]]]], (TIES,)),
    case("ArgMax", "argmax_param { axis: -2 }", [[[1, 2, 1, 2]]], (TIES,)),
    case("Permute", "permute_param { order: [0, 2] }", X.transpose(0, 2, 1, 3)),
    case(
        "Normalize",
        "norm_param { across_spatial: false channel_shared: false }",
        X / np.linalg.norm(X, axis=1, keepdims=True) * per_channel(W),
        blobs=[W],
    ),
    case("SoftmaxWithLoss", "", [PIXEL_LOSSES.mean(), softmax(X)], (X, PIXEL_LABELS)),
    case("SoftmaxWithLoss", "loss_param { ignore_label: 1 }", PIXEL_LOSSES[COUNTED].mean(), (X, PIXEL_LABELS)),
    *(
        case(
            "SoftmaxWithLoss",
            f"loss_param {{ ignore_label: 1 {mode} }}",
            PIXEL_LOSSES[COUNTED].sum() / count,
            (X, PIXEL_LABELS),
        )
        for mode, count in [("normalize: false", 3), ("normalization: FULL", 126), ("normalization: NONE", 1)]
    ),
    case("InfogainLoss", "", -(GAINS[0, 0, [2, 0, 3]] * np.log(softmax(SCORES))).sum() / 3, (SCORES, LABELS, GAINS)),
    case("MultinomialLogisticLoss", "", -np.log(picked(softmax(SCORES), LABELS)).mean(), (softmax(SCORES), LABELS)),
    case("SigmoidCrossEntropyLoss", "", (np.logaddexp(0, X) - X * softmax(OTHER)).sum() / 3, (X, softmax(OTHER))),
    case("EuclideanLoss", "", ((X - OTHER) ** 2).sum() / 6, (X, OTHER)),
    case("HingeLoss", "hinge_loss_param { norm: L2 }", (MARGINS**2).sum() / 3, (SCORES, LABELS)),
    case(
        "ContrastiveLoss",
        "contrastive_loss_param { margin: 9 }",
        (np.where(LABELS, DISTANCES, 9 - DISTANCES) ** 2).sum() / 6,
        (SCORES, TARGETS, LABELS),
    ),
    case("Accuracy", "", [HITS.mean(), [HITS[c == PIXEL_LABELS].mean() for c in range(4)]], (X, PIXEL_LABELS)),
    case("Accuracy", "accuracy_param { ignore_label: 1 }", HITS[COUNTED].mean(), (X, PIXEL_LABELS)),
    case("Accuracy", "accuracy_param { top_k: 1 }", 1 / 3, (TIES, LABELS)),
    case("Accuracy", "accuracy_param { top_k: 2 }", 2 / 3, (TIES, LABELS)),
]


def declaration(name, x, declared_size):
    shape = list(x.shape)
    if x.ndim == 4 and x is not GAINS and not declared_size:
        shape[2:] = [size + 4 for size in shape[2:]]
    return f'input: "{name}" input_shape {{ dim: {shape} }}\n'


@pytest.mark.parametrize(("kind", "settings", "expected", "inputs", "blobs", "declared_size"), CASES)
def test_a_layer_computes_what_caffe_defines(tmp_path, kind, settings, expected, inputs, blobs, declared_size):
    feeds, tops = {f"x{i}": x for i, x in enumerate(inputs)}, [f"y{i}" for i in range(len(expected))]
    text = "".join(declaration(name, x, declared_size) for name, x in feeds.items())
    text += f'layer {{ name: "it" type: "{kind}" bottom: {list(feeds)} top: {tops} {settings} }}'
    stored = [{"shape": {"dim": np.shape(blob)}, "data": np.ravel(blob).tolist()} for blob in blobs]
    (tmp_path / "net.prototxt").write_text(text)
    (tmp_path / "net.caffemodel").write_bytes(NetMessage(layer=[{"name": "it", "blobs": stored}]).SerializeToString())

    net, arrays = og.load(tmp_path / "net.prototxt", weights=tmp_path / "net.caffemodel")
    ws = og.Workspace()
    ws.update(arrays)
    assert net.outputs == tops
    results = [ws.compile(net, tops)(feeds)]
    if kind != "Filter":
        og.save(tmp_path / "net.onnx", net, arrays, shapes=feeds)
        session = onnxruntime.InferenceSession(tmp_path / "net.onnx")
        results.append(session.run(tops, {each.name: feeds[each.name] for each in session.get_inputs()}))
    for result in results:
        for got, want in zip(result, expected, strict=True):
            np.testing.assert_allclose(got, np.asarray(want, "f4"), rtol=1e-4, atol=1e-5, strict=True)
