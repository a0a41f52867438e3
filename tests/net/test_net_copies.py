import copy
import pickle

import numpy as np
import pytest

import opgraph as og
from tests.support.nets import assert_same_blobs, batch, evaluate, f32, trainer


def pickled(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickled])
def test_a_copy_trains_alike_and_changes_alone(duplicate):
    net, ws, step = trainer()
    twin, other = duplicate(net), og.Workspace(seed=0)
    other.run(twin.init)
    assert other.compile(twin, ["loss"])(batch()) == step(batch())
    assert_same_blobs(other.checkpoint(), ws.checkpoint())
    before = str(net), str(net.init)
    twin.Tanh(twin.param("extra", (2,)))
    twin.input("x", (4, 6))
    assert (str(net), str(net.init)) == before
    assert (net.spec("extra"), net.Tanh("x").shape) == (None, ("batch", 6))


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickled])
def test_a_copy_still_knows_given_and_computed_values(duplicate):
    net = og.Net()
    sizes = net.GivenTensorInt64Fill(shape=[2], values=[1, 3]) * net.GivenTensorInt64Fill(shape=[1], values=[2])
    twin = duplicate(net)
    assert twin.Reshape([twin.input("x", (12,)), sizes]).shape == (2, 6)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, pickled])
def test_blobs_that_are_copied_with_a_net_belong_to_the_copy(duplicate):
    net = og.Net()
    net.x = net.input("x", (2,))
    model = duplicate({"blobs": {net.x: [net.x > 1]}, "net": net})
    ((x, (mask,)),) = model["blobs"].items()
    y = model["net"].x * 2 + x * mask
    assert evaluate(model["net"], [y], {"x": f32(1, 2)})[0].tolist() == [2, 6]
    assert [op.type for op in net.ops] == ["GivenTensorFill", "GT"]


def test_a_net_from_an_onnx_file_pickles(tmp_path):
    onnx = pytest.importorskip("onnx")
    text = """<ir_version: 8, opset_import: ["": 17]> g (float[N] x) => (float[N] y) {
        three = Constant<value = float {3}>()
        y = Add(x, three)
    }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
    net, blobs = pickled(og.load(tmp_path / "model.onnx"))
    ws = og.Workspace()
    ws.update(blobs)
    np.testing.assert_array_equal(ws.compile(net)({"x": f32(1, 2)})[0], [4, 5])
