"""Caffe2's predict and init nets."""

import numpy as np
import pytest

import opgraph as og
from opgraph.formats import caffe2
from opgraph.formats.caffe.messages import NetMessage as CaffeNet
from opgraph.formats.caffe2 import init_net
from tests.formats.caffe2.texts import op
from tests.support.caffe2_models import INIT, PREDICT, W, binary, filled, given

X = np.random.default_rng(0).standard_normal((3, 1, 4, 5), "f4")
Y = np.maximum(np.concatenate([X, -2 * X], 1) / 2 + 1, 0)


@pytest.fixture
def load(tmp_path):
    def write_and_load(*contents, **options):
        paths = [tmp_path / name for name in ("predict.model", "init.model")[: len(contents)]]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return caffe2.load(*paths, **options)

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


def test_constants_past_a_total_size_are_left_to_the_init_net(load, monkeypatch):
    monkeypatch.setattr(init_net, "_ALL_CONSTANTS", 3)
    net, blobs = load(PREDICT, INIT)
    assert ("b" in blobs, [op.outputs for op in net.init.ops]) == (True, [("mean",)])
    ws = og.Workspace()
    ws.update(blobs)
    ws.run(net.init)
    np.testing.assert_allclose(ws.compile(net)({"data": X})[0], Y, atol=1e-6)


def test_without_an_init_net_shapes_still_infer(load):
    shapes = {"data": X.shape, "w": (2, 1, 1, 1), **dict.fromkeys(["b", "scale", "bias", "mean", "var"], (2,))}
    assert load(PREDICT)[0].infer(shapes)["y"].shape == Y.shape


def tensors(value, **shapes):
    return "".join(given(name, shape, [value] * int(np.prod(shape))) for name, shape in shapes.items())


FC, DENSE = op("FC", "h w b", "y"), {"w": [1, 2], "b": [1]}


@pytest.mark.parametrize("value", [0, 3])
@pytest.mark.parametrize(
    ("predict", "shapes", "inputs"),
    [
        (op("Relu", "x", "h") + FC, {"x": [1, 2], **DENSE}, "x"),
        (op("Sub", "x mean", "h") + FC, {"x": [1, 2], "mean": [1, 2], **DENSE}, "x"),
        (op("Sub", "mean x", "h") + FC, {"mean": [2], "x": [1, 2], **DENSE}, "x"),
        (op("Mul", "gain x", "h") + FC, {"gain": [1], **DENSE}, "x"),
        (op("Mul", "x gain", "h") + FC, {**DENSE, "gain": [1, 1], "x": [1, 1]}, "x"),
        (op("Add", "x z", "h") + FC, {**DENSE, "x": [1, 1], "z": [1, 1]}, "x z"),
        (op("Concat", "x z", "h") + FC, {"x": [3, 1], "z": [3, 1], **DENSE}, "x z"),
        (FC + op("Add", "y x", "z"), {"h": [1, 2], **DENSE}, "x"),
        (op("Transpose", "t", "w") + FC, {"t": [2, 1], "b": [1], "h": [1, 2]}, "h"),
        (op("Gather", "table ids", "y"), {"table": [3, 2]}, "ids"),
        (FC + op("SoftmaxWithLoss", "y label", "p loss"), {"h": [1, 2], **DENSE}, "h label"),
        (FC + op("SoftmaxWithLoss", "y label", "p loss"), {"label": [1], **DENSE}, "h label"),
        (op("Add", "mean x", "y") + 'external_input: ["x", "mean"]', {"mean": [1, 2], "x": [1, 2]}, "x"),
    ],
    ids=range(13),
)
def test_inputs_are_told_from_parameters_whatever_their_values(load, predict, shapes, inputs, value):
    net, blobs = load(predict, tensors(value, **shapes))
    assert set(net.params) == set(blobs) == shapes.keys() - set(inputs.split())


def test_shapes_declare_inputs_and_nothing_else(load):
    files = op("Sub", "x mean", "h") + FC, tensors(1, mean=[1, 2], **DENSE)
    net, blobs = load(*files, shapes={"x": ("n", 2), "mean": np.ones((1, 2), "f4")})
    assert (net.infer()["y"].shape, list(blobs)) == (("n", 1), ["w", "b"])
    assert load(op("Gather", "table ids", "y"), shapes={"ids": (4,)})[0].inputs["ids"].dtype == "int64"
    for name in ("w", "h", "date"):
        with pytest.raises(og.Error, match=f"`shapes` names '{name}'"):
            load(*files, shapes={name: (1, 2)})


def test_every_head_is_an_output_but_no_bookkeeping(load):
    predict = op("Concat", "x x", "h dims") + op("Relu", "h", "a") + op("Relu", "a", "a") + op("Iter", "n", "n")
    predict += op("Dropout", "h", "b mask", is_test=1) + op("Split", "h", "c d")
    counter = 'op { type: "ConstantFill" output: "n" arg { name: "shape" ints: 1 } arg { name: "dtype" i: 10 } }'
    assert load(predict, counter)[0].outputs == ["a", "b", "c", "d"]


@pytest.mark.parametrize(
    ("kind", "inputs", "read", "unread"),
    [
        ("ChannelShuffle", "x", {"group": 2}, {"kernel": 1}),
        ("Split", "x", {}, {"dimensions": [4]}),
        ("FC", "x w b", {}, {"freeze_bias": 1, "stride": 1, "pad": 1}),
        ("ConvTranspose", "x w", {"kernel": 3}, {"no_bias": 1, "dilation": 2}),
        ("Conv", "x w", {"kernel": 3, "stride": 2}, {"stride_h": 1, "stride_w": 1, "pad_t": 1}),
        ("MaxPool", "x", {"kernel": 3, "pad": 1}, {"pad_t": 0, "pad_l": 0, "pad_b": 2, "pad_r": 2, "ceil_mode": 1}),
        ("SpatialBN", "x s b m v", {"is_test": 1}, {"num_batches": 1}),
    ],
)
def test_arguments_that_caffe2_does_not_read_are_dropped(load, kind, inputs, read, unread):
    assert load(op(kind, inputs, "y", **read, **unread))[0].ops[0].args == read


def test_detectrons_misspelt_threshold_is_dropped(load):
    written = op("GenerateProposals", "s d i a", "rois probs", pre_nms_topN=9, nms_thres=1)
    assert load(written)[0].ops[0].args == {"pre_nms_topN": 9}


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
        (PREDICT, INIT.replace(W, ""), r"init.model: the weights do not fit: they lack 'w'"),
        (PREDICT, INIT.replace(W, given("w", [1, 1, 1, 1], [1])), "init.model: Conv.*must have 1 element"),
        (PREDICT, given("w", [3], [1]), "has 1 values"),
        (PREDICT, filled("w", [2**30, 2**30]), "init.model.*absurd"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_bad_files_are_refused(load, predict, init, message):
    with pytest.raises(og.Error, match=message):
        load(predict, init)
