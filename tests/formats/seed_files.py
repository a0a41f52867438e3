"""Small, valid files of each format, for `mutations` to damage."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import onnx
import safetensors.numpy
from google.protobuf import text_format

import opgraph as og
from opgraph.formats.caffe.messages import NetMessage as CaffeNet
from opgraph.formats.caffe2 import NetMessage as Caffe2Net
from tests.formats.caffe2.texts import block, integer, op, recurrent, recurrent_gradient
from tests.support.caffe2_models import INIT, PREDICT, binary, filled, given
from tests.support.onnx_models import parse


class Seed(NamedTuple):
    path: Path
    load: Callable[[], Any]
    message_class: Any = None
    """Of a protocol buffer. None for a safetensors file."""


CAFFE = """
input: "data" input_shape { dim: [1, 1, 6, 6] }
layer { name: "conv" type: "Convolution" bottom: "data" top: "h" param { lr_mult: 2 }
        convolution_param { num_output: 2 kernel_size: 3 stride: 1 pad: 0 group: 1 weight_filler { type: "msra" } } }
layer { name: "relu" type: "ReLU" bottom: "h" top: "h" include { phase: TEST } }
layer { name: "pool" type: "Pooling" bottom: "h" top: "pool" pooling_param { pool: MAX kernel_size: 2 stride: 2 } }
layer { name: "spp" type: "SPP" bottom: "pool" top: "spp" spp_param { pyramid_height: 2 } }
layer { name: "fc" type: "InnerProduct" bottom: "spp" top: "fc" inner_product_param { num_output: 3 } }
layer { name: "prob" type: "Softmax" bottom: "fc" top: "prob" }
"""
CAFFE_RECURRENT = """
layer { type: "Input" top: ["words", "cont", "image", "h0"]
        input_param { shape { dim: [4, 2] } shape { dim: [4, 2] } shape { dim: [2, 3] } shape { dim: [1, 2, 2] } } }
layer { name: "embed" type: "Embed" bottom: "words" top: "x" embed_param { input_dim: 5 num_output: 3 } }
layer { name: "lstm" type: "LSTM" bottom: ["x", "cont", "image"] top: "h" recurrent_param { num_output: 1 } }
layer { name: "rnn" type: "RNN" bottom: ["h", "cont", "h0"] top: ["y", "last"]
        recurrent_param { num_output: 2 expose_hidden: true } }
"""

CAFFE2_LOOPS = integer("i", 0) + integer("one", 1) + op("Copy", "x", "y")
CAFFE2_LOOPS += op(
    "While",
    "go",
    "y i",
    loop_net=op(
        "If", "flag", "y", then_net=block(op("FC", "y w b", "y"), "y w b", "y"), else_net=op("Add", "y x", "y")
    ),
    cond_net=op("Add", "i one", "i") + op("LE", "i n", "go"),
)
CAFFE2_TRAINING = (
    op("FC", "data w b", "h")
    + op("Relu", "h", "h")
    + op("Alias", "h", "scores")
    + op("SoftmaxWithLoss", "scores label", "p loss")
    + op("ConstantFill", "loss", "loss_autogen_grad", value=1.0)
    + op("SoftmaxWithLossGradient", "scores label p loss_autogen_grad", "h_grad", backward=True)
    + op("ReluGradient", "h h_grad", "h_grad", backward=True)
    + op("FCGradient", "data w h_grad", "w_grad b_grad data_grad", backward=True)
    + op("AtomicIter", "mutex iter", "iter")
    + op("LearningRate", "iter", "lr", base_lr=-0.5, policy="step", gamma=0.5, stepsize=2)
    + op("WeightedSum", "w ONE w_grad lr", "w")
)
CAFFE2_WEIGHTS = given("w", [2, 2], [1, 2, 3, 4]) + filled("b", [2]) + given("ONE", [1], [1])
CAFFE2_WEIGHTS += op("ConstantFill", "", "iter", dtype=10) + op("CreateMutex", "", "mutex")

ONNX_IMAGES = """g (float[n, 2, 4, 4] x) => (y) {
    c = Conv <pads = [1, 1, 1, 1], strides = [1, 1], group = 1> (x, w)
    b = BatchNormalization (c, two, two, two, two)
    r = Resize <mode = "linear"> (b, "", scales)
    p = MaxPool <kernel_shape = [2, 2], ceil_mode = 1> (r)
    s = Slice (p, one, end, one)
    u = Unsqueeze (s, one)
    f = Reshape (u, flat)
    y = Softmax <axis = 1> (f)
}"""
ONNX_LOOPS = """g (float[n, 3] x, bool c) => (y, ys, hs) {
    z = If (c) <then_branch = t () => (a) { a = Sin (x) }, else_branch = e () => (b) { b = Neg (x) }>
    first = ReduceMax <axes = [0], keepdims = 0> (z)
    last, y = Scan (first, z) <
        num_scan_inputs = 1, scan_input_directions = [1], scan_output_axes = [1],
        body = b (float[3] s, float[3] row) => (next, out) { next = Add (s, row)  out = Mul (s, first) }
    >
    total, ys = Loop (most, c, last) <body = b (int64 i, bool on, float[3] s) => (bool more, next, out) {
        next = Add (s, s)
        more = Less (i, most)
        out = Div (x, s)
    }>
    sequence = Unsqueeze (x, one)
    hs = GRU <hidden_size = 1, direction = "reverse"> (sequence, w, r)
}"""
ONNX_FUNCTIONS = """g (float16[n, 4] x, bool c) => (y) { a = mine.Twice <slope = 0.25> (x, c)  y = HardSwish (a) }
<domain: "mine", opset_import: ["": 17, "mine": 1]>
Twice <slope> (v, c) => (w) {
    u = mine.Leak <slope: float = @slope> (v)
    w = If (c) <
        then_branch = t () => (p) { p = mine.Leak <slope = 2.0> (u) }, else_branch = e () => (q) { q = Abs (u) }
    >
}
<domain: "mine", opset_import: ["": 17]>
Leak <slope> (v) => (w) { w = LeakyRelu <alpha: float = @slope> (v) }"""
ONNX_QUANTISED = """g (float[n, 2, 2, 2] x) => (y, sums, blocks) {
    q = QuantizeLinear (x, scale, zero)
    c = QLinearConv <kernel_shape = [1, 1]> (q, scale, zero, w, scales, zeros, scale, zero, bias)
    m = QLinearMatMul (c, scale, zero, matrix, scales, zeros, scale, zero)
    y = DequantizeLinear <axis = 1> (m, scales)
    d, step, shift = DynamicQuantizeLinear (x)
    sums = MatMulInteger (d, matrix, shift)
    blocks = DequantizeLinear <axis = 1, block_size = 2> (matrix, column)
}"""


def ones(*shape, dtype="f4"):
    return np.ones(shape, dtype)


def filled_workspace(net):
    ws = og.Workspace(seed=0, engine="reference")
    ws.run(net.init)
    return ws


def safetensors_seeds(folder):
    net = og.Net()
    xs, w = net.input("xs", ("steps", 2)), net.param("w", (2,))
    table = net.param("table", (64, 2), fill="GivenTensorFill", values=range(128))  # stored beside the JSON
    gain, shift = (net.state(dtype, (2,), dtype=dtype).astype("float32") for dtype in ("bfloat16", "float16"))
    h, _ = net.scan(lambda h, x: (net.Tanh(h * w + x * gain), None), table[0], xs)
    net.outputs = [net.while_loop(lambda y: y.sum() < 9, lambda y: net.cond(y[0] > 0, y.sum, y.max) + y + shift, h)]
    og.optim.SGD(lr=0.1, momentum=0.5).minimize(net, h.sum())
    checkpoint, weights = folder / "checkpoint.safetensors", folder / "weights.safetensors"
    og.save(checkpoint, net, filled_workspace(net))
    tensors = {"w": ones(2, dtype="f2"), "table": ones(64, 2, dtype=ml_dtypes.bfloat16), "float16": ones(2)}
    safetensors.numpy.save_file(tensors | {"bfloat16": ones(2, dtype="f8")}, weights)
    return [Seed(checkpoint, lambda: og.load(checkpoint)), Seed(weights, lambda: og.load_weights(net, weights))]


def onnx_seeds(folder):
    def seed(name, text, opset=17, **initializers):
        path = folder / f"{name}.onnx"
        onnx.save(parse(text, opset, **initializers), path)
        return Seed(path, lambda: og.load(path), onnx.ModelProto)

    floats = {"scale": ones(), "scales": ones(2), "column": ones(2, 1)}
    signed = {"w": ones(2, 2, 1, 1, dtype="i1"), "matrix": ones(2, 2, dtype="i1"), "zeros": ones(2, dtype="i1")}
    return [
        seed("images", ONNX_IMAGES, w=ones(2, 2, 3, 3), two=ones(2), scales=ones(4), one=[1], end=[2], flat=[0, -1]),
        seed("loops", ONNX_LOOPS, most=5, one=[1], w=ones(1, 3, 3), r=ones(1, 3, 1)),
        seed("functions", ONNX_FUNCTIONS),
        seed("quantised", ONNX_QUANTISED, 21, zero=np.uint8(3), bias=ones(2, dtype="i4"), **floats, **signed),
    ]


def caffe_seeds(folder, name, text):
    """The net, its weights, and the weights file read as the net."""
    prototxt, weights, whole = (folder / f"{name}{end}" for end in (".prototxt", ".caffemodel", "-as-net.caffemodel"))
    prototxt.write_text(text)
    net, trained = og.load(prototxt)[0], text_format.Parse(text, CaffeNet())
    ws = filled_workspace(net)
    for layer in trained.layer:
        for array in (ws[blob] for blob in net.params if blob.startswith(f"{layer.name}_")):
            layer.blobs.add(data=array.ravel().tolist()).shape.dim.extend(array.shape)
    for path in (weights, whole):
        path.write_bytes(trained.SerializeToString())
    return [
        Seed(prototxt, lambda: og.load(prototxt), CaffeNet),
        Seed(weights, lambda: og.load(prototxt, weights), CaffeNet),
        Seed(whole, lambda: og.load(whole), CaffeNet),
    ]


def caffe2_seeds(folder, name, predict, init):
    """The net as text and as binary, and its init net."""
    text, message, weights = (folder / f"{name}{end}" for end in (".pbtxt", ".pb", "-init.pb"))
    text.write_text(predict)
    message.write_bytes(binary(predict))
    weights.write_bytes(binary(init))
    return [
        Seed(text, lambda: og.load(text, weights), Caffe2Net),
        Seed(message, lambda: og.load(message, weights), Caffe2Net),
        Seed(weights, lambda: og.load(message, weights), Caffe2Net),
    ]


def write_all(folder):
    return [
        *safetensors_seeds(folder),
        *onnx_seeds(folder),
        *caffe_seeds(folder, "images", CAFFE),
        *caffe_seeds(folder, "recurrent", CAFFE_RECURRENT),
        *caffe2_seeds(folder, "images", PREDICT, INIT),
        *caffe2_seeds(folder, "training", CAFFE2_TRAINING, CAFFE2_WEIGHTS),
        *caffe2_seeds(folder, "loops", CAFFE2_LOOPS, CAFFE2_WEIGHTS)[:2],
        *caffe2_seeds(folder, "recurrent", recurrent() + recurrent_gradient(), CAFFE2_WEIGHTS)[:2],
    ]
