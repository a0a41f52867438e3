"""Filling, loading and saving hold no second copy of a model, and what is shared never changes."""

import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import opgraph as og

LAYERS, SIDE = 8, 1024
MODEL_BYTES = 4 * LAYERS * SIDE**2


def peak(action):
    """In models."""
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1] / MODEL_BYTES
    finally:
        tracemalloc.stop()


@pytest.fixture
def model(tmp_path):
    net, ws = og.Net(), og.Workspace(seed=0)
    h = net.input("x", (1, SIDE))
    for layer in range(LAYERS):
        h = og.layers.fc(net, h, f"fc{layer}", SIDE)
    ws.run(net.init)
    og.save(tmp_path / "model.onnx", net, ws)
    return net, ws, tmp_path / "model.onnx"


def test_filling(model):
    assert 1 <= peak(lambda: og.Workspace().run(model[0].init)) < 1.3  # the layers share their random counters


@pytest.mark.parametrize("name", ["again.onnx", "again.safetensors"])
def test_saving(name, model, tmp_path):
    net, ws, _ = model
    assert peak(lambda: og.save(tmp_path / name, net, ws)) < 0.2
    np.testing.assert_array_equal(og.load(tmp_path / name)[1]["fc3_w"], ws["fc3_w"])


def test_loading_onnx_into_a_workspace(model):
    assert 1 <= peak(lambda: og.Workspace().update(og.load(model[2])[1])) < 1.2


def test_protobuf_reads_what_was_written_apart(model):
    _, ws, path = model
    onnx.checker.check_model(path, full_check=True)
    for tensor in onnx.load(path).graph.initializer:
        np.testing.assert_array_equal(numpy_helper.to_array(tensor), ws[tensor.name])


def train(net, ws):
    og.optim.SGD(lr=1).minimize(net, net.SumElements(net.outputs[0]))
    ws.run(net.init)
    ws.compile(net, [])({"x": np.ones((1, SIDE), "f4")})


WRITES = {
    "training": train,
    "assigning": lambda net, ws: ws.update(fc7_w=np.ones((SIDE, SIDE), "f4")),
    "storage": lambda net, ws: ws.storage("fc7_w").fill(1),
}


@pytest.mark.parametrize("write", WRITES)
def test_a_write_reaches_its_own_steps_and_nobody_elses_arrays(write, model):
    (net, blobs), ws, other = og.load(model[2]), og.Workspace(), og.Workspace()
    with pytest.raises(ValueError, match="WRITEABLE"):
        blobs["fc7_w"].flags.writeable = True
    ws.update(blobs)
    other.update(blobs)
    feeds, step, others_step = {"x": np.ones((1, SIDE), "f4")}, ws.compile(net), other.compile(net)
    (before,) = step(feeds)
    WRITES[write](net, ws)
    assert not np.allclose(step(feeds)[0], before)
    np.testing.assert_array_equal(others_step(feeds)[0], before)
    np.testing.assert_array_equal(blobs["fc7_w"], model[1]["fc7_w"])


def test_a_file_that_ends_inside_a_tensor_is_refused(model):
    path = model[2]
    path.write_bytes(path.read_bytes()[: MODEL_BYTES // 2])
    with pytest.raises(og.FormatError, match="truncated"):
        og.load(path)
