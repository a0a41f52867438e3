"""Caffe2's predict and init nets."""

import numpy as np
import pytest
from google.protobuf import text_format

import opgraph as og
from opgraph.formats import caffe2
from opgraph.formats.caffe.messages import NetMessage as CaffeNet

PREDICT = """
name: "small" device_option { device_type: 1 cuda_gpu_id: 3 }
op { type: "Conv" input: ["data", "w", "b"] output: "h" engine: "CUDNN" device_option { device_type: 1 }
     arg { name: "kernel" i: 1 } arg { name: "order" s: "NCHW" } arg { name: "exhaustive_search" i: 1 } }
op { type: "SpatialBN" input: ["h", "scale", "bias", "mean", "var"] output: "h"
     arg { name: "is_test" i: 1 } arg { name: "epsilon" f: 0 } }
op { type: "Relu" input: "h" output: "y" arg { name: "order" s: "NCHW" } }
external_input: ["data", "w", "b", "unread"] external_output: "y"
"""
X = np.random.default_rng(0).standard_normal((3, 1, 4, 5), "f4")
Y = np.maximum(np.concatenate([X, -2 * X], 1) / 2 + 1, 0)


def given(name, shape, values):
    return f"""op {{ type: "GivenTensorFill" output: "{name}"
                     arg {{ name: "shape" ints: {shape} }} arg {{ name: "values" floats: {values} }} }}\n"""


def filled(name, shape, fill="ConstantFill"):
    return f'op {{ type: "{fill}" output: "{name}" arg {{ name: "shape" ints: {shape} }} }}\n'


W = given("w", [2, 1, 1, 1], [1, -2])
INIT = W + filled("b", [2]) + filled("mean", [2]) + given("var", [2], [4, 4])
INIT += given("scale", [2], [1, 1]) + given("bias", [2], [1, 1])


def binary(text):
    return text_format.Parse(text, caffe2.NetMessage(), allow_unknown_field=True).SerializeToString()


@pytest.fixture
def load(tmp_path):
    def write_and_load(*contents):
        paths = [tmp_path / name for name in ("predict.model", "init.model")[: len(contents)]]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return caffe2.load(*paths)

    return write_and_load


@pytest.mark.parametrize("encode", [binary, str.encode])
@pytest.mark.parametrize("placeholder", ["", filled("data", [1]), given("data", [1, 1], [0])], ids=len)
def test_a_net_runs_and_tells_inputs_parameters_and_state_apart(load, encode, placeholder):
    net, blobs = load(encode(PREDICT), encode(INIT + placeholder))
    assert (list(net.inputs), net.params, net.states) == (["data"], ["w", "b", "scale", "bias"], ["mean", "var"])
    assert "data" not in blobs
    ws = og.Workspace()
    ws.update(blobs)
    np.testing.assert_allclose(ws.compile(net)({"data": X, "unread": X})[0], Y, atol=1e-6)


def test_random_fills_become_the_init_net_and_the_net_trains(load):
    net, blobs = load(PREDICT, INIT.replace(W, filled("w", [2, 1, 1, 1], "XavierFill")))
    loss = net.SumSqrElements("y", average=True)
    og.optim.SGD(lr=0.1).minimize(net, loss)
    ws = og.Workspace(seed=0)
    ws.update(blobs)
    ws.run(net.init)
    step = ws.compile(net, [loss])
    assert step({"data": X})[0] > step({"data": X})[0]


def test_without_an_init_net_shapes_still_infer(load):
    shapes = {"data": X.shape, "w": (2, 1, 1, 1), **dict.fromkeys(["b", "scale", "bias", "mean", "var"], (2,))}
    assert load(PREDICT)[0].infer(shapes)["y"].shape == Y.shape


def test_only_caffe2_nets_are_recognised():
    assert caffe2.recognises(binary(PREDICT))
    assert caffe2.recognises(PREDICT.encode("utf-8-sig"))
    caffe_v1 = CaffeNet(layers=[{"name": "conv", "type": "CONVOLUTION", "top": ["y"]}]).SerializeToString()
    for other in [b"", b"\x89PNG\r\n\x1a\n", caffe_v1, b'# op {\nlayer { name: "op {" top: "crop" }']:
        assert not caffe2.recognises(other)


@pytest.mark.parametrize(
    ("predict", "init", "message"),
    [
        (binary(PREDICT)[:60], INIT, "predict.model: the file is truncated"),
        (PREDICT, binary(INIT)[:-3], "init.model: the file is truncated"),
        (binary(PREDICT).replace(b"data", b"dat\xff"), INIT, "predict.model: the file is damaged"),
        (PREDICT, b"", "init.model: the file is empty"),
        (PREDICT, 'layer { name: "caffe" }', "init.model: it holds no Caffe2 operators"),
        (PREDICT, PREDICT, "init.model: it is not an init net"),
        (PREDICT.replace("i: 1 }", "i: one }"), INIT, "predict.model: syntax error on line 4"),
        (PREDICT.replace("Relu", "Foo").replace("Conv", "Bar"), filled("w", [1], "Baz"), "'Bar', 'Baz', 'Foo'"),
        (PREDICT.replace("exhaustive_search", "fuse_relu"), INIT, "predict.model: Conv.*no argument 'fuse_relu'"),
        (PREDICT.replace("engine:", "enigne:"), INIT, "unknown.*op.enigne"),
        (PREDICT, INIT.replace(W, ""), r"init.model: the weights do not fit: they lack \['w'\]"),
        (PREDICT, INIT.replace(W, given("w", [1, 1, 1, 1], [1])), "init.model: Conv.*must have 1 element"),
        (PREDICT, given("w", [3], [1]), "has 1 values"),
        (PREDICT, filled("w", [2**30, 2**30]), "init.model.*absurd"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_bad_files_are_refused(load, predict, init, message):
    with pytest.raises(og.Error, match=message):
        load(predict, init)
