import json
import math
import os
import stat
from pathlib import Path
from typing import Any

import numpy as np
import pydantic
import pytest
import safetensors.numpy
from safetensors import safe_open

import opgraph as og
from tests.support import nets


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def rewrite(path, change):
    """Saves the file again, with `change` applied to its metadata."""
    with safe_open(path, "numpy") as file:
        metadata = json.loads(file.metadata()["opgraph"])
    change(metadata)
    safetensors.numpy.save_file(safetensors.numpy.load_file(path), path, {"opgraph": json.dumps(metadata)})


def test_resumed_training_equals_uninterrupted_training(path):
    net, ws = og.Net(), og.Workspace(seed=0)
    x, label = net.input("x", ("batch", 6)), net.input("label", ("batch",), "int32")
    h = net.Dropout(og.layers.fc(net, x, "hidden", units=8))
    statistics = [net.state(name, [8], value=1.0) for name in ("mean", "var")]
    h = net.SpatialBN([h, net.param("scale", [8]), net.param("bias", [8]), *statistics])
    net.SoftmaxWithLoss([og.layers.fc(net, h, "scores", units=3), label], ["prob", "loss"])
    og.optim.Adam(lr=0.01).minimize(net, "loss")
    ws.run(net.init)
    step = ws.compile(net, "loss")
    for seed in range(3):
        step(nets.batch(seed=seed))
    og.save(path, net, ws)

    loaded, blobs = og.load(path)
    resumed = og.Workspace(seed=99)
    resumed.update(blobs)
    resumed.run(loaded.init)
    resumed_step = resumed.compile(loaded, "loss")
    assert loaded.definition == net.definition
    for seed in range(3, 6):
        assert resumed_step(nets.batch(seed=seed)) == step(nets.batch(seed=seed))
    nets.assert_same_blobs(resumed.checkpoint(), ws.checkpoint())


def test_a_version_1_file_still_loads_and_trains():
    net, blobs = og.load(Path(__file__).with_name("version_1.safetensors"))
    assert (net.name, net.params, net.outputs) == ("version 1", ["w", "b"], ["y"])
    assert net.ops[1].args == {"min": 0.0, "max": math.inf}
    assert blobs["@random key"] == 7434755675892716031
    ws, feeds = og.Workspace(), {"x": nets.f32([1, 1, 1])}
    ws.update(blobs)
    np.testing.assert_array_equal(ws.compile(net.for_inference("y"))(feeds)[0], [[6.5, 0]])
    (y,) = ws.compile(net)(feeds)
    np.testing.assert_allclose(ws["b"], [0.5, 0] - 0.125 * 2 * y[0] / 0.75, rtol=1e-6)


def test_a_version_1_file_keeps_a_users_operator_whose_name_is_now_built_in():
    path = Path(__file__).with_name("version_1_users_operators.safetensors")
    og.elementwise("Squash")(lambda x: x * 0.5)
    with pytest.raises(og.Error, match=r"not registered: 'user\.Sort', 'user\.SortGradient'\."):
        og.load(path)
    with pytest.raises(og.Error, match=r"built-in.*'user\.Sort'"):
        og.elementwise("Sort")(lambda x: x / (1 + x * x))
    og.elementwise("user.Sort")(lambda x: x / (1 + x * x))
    net, blobs = og.load(path)
    ws, w = og.Workspace(), np.array([3, 1, 2])
    ws.update(blobs)
    np.testing.assert_allclose(ws.compile(net)({})[0], 0.5 * w / (1 + w**2), rtol=1e-6)
    np.testing.assert_allclose(ws["w"], w - 0.5 * (1 - w**2) / (1 + w**2) ** 2, rtol=1e-6)


def test_a_version_2_file_still_loads_and_trains():
    net, blobs = og.load(Path(__file__).with_name("version_2.safetensors"))
    assert (net.name, net.params, net.outputs) == ("version 2", ["table"], ["rows"])
    assert [op.args["values"] for op in net.init.ops if op.outputs == ("table",)] == [[i / 4 for i in range(200)]]
    assert net.definition.multipliers["table"].model_dump() == {"lr": 2, "decay": 0}
    assert "@value 0" not in blobs
    ws = og.Workspace()
    ws.update(blobs)
    assert ws.compile(net)({"i": [1]})[0].tolist() == [[1.5, 1.75]]
    assert ws["table"][1].tolist() == [1.25, 1.5]  # at twice the rate of 0.125


def test_a_version_2_file_with_halves_and_a_scan_opens_whole_and_resumes():
    """It was saved after one step of SGD with momentum 0.5, from w = 0.5, whose gradient was the first carry."""
    net, blobs = og.load(Path(__file__).with_name("version_2_scan.safetensors"))
    assert [op.args["values"] for op in net.init.ops if op.outputs == ("table",)] == [[i / 4 for i in range(200)]]
    assert net.definition.multipliers["w"].model_dump() == {"lr": 2, "decay": 0}
    assert (blobs["gain"].dtype.name, blobs["gain"].tolist()) == ("bfloat16", [2, -1])
    assert (blobs["shift"].dtype.name, blobs["shift"].tolist()) == ("float16", [0.25, 0.25])
    assert "Scan" in [op.type for op in net.ops]
    first, rate, xs = np.array([1.25, 1.5]), 2 * 2**-5, np.array([[1, 2], [3, 4]])
    w, (a, b) = 0.5 - rate * first, xs * [2, -1]
    ws = og.Workspace()
    ws.update(blobs)
    ws.run(net.init)
    np.testing.assert_allclose(ws.compile(net)({"xs": xs})[0], ((first * w + a) * w + b).sum(), rtol=1e-6)
    np.testing.assert_allclose(ws["w"], w - rate * (0.5 * first + 2 * first * w + a), rtol=1e-6)


def test_large_given_values_are_tensors_and_not_text(path):
    table, net = np.random.default_rng(0).standard_normal((300, 100)).astype("f4"), og.Net()
    net.Sin(net.param("table", table.shape, fill="GivenTensorFill", values=table.ravel()))
    og.save(path, net, {"table": table + 1, "@value 0": 7})
    with safe_open(path, "numpy") as file:
        assert len(file.metadata()["opgraph"]) < 2000
    assert path.stat().st_size < 2 * table.nbytes + 3000
    loaded, blobs = og.load(path)
    nets.assert_same_blobs(blobs, {"table": table + 1, "@value 0": 7})
    ws = og.Workspace()
    ws.run(loaded.init)
    np.testing.assert_array_equal(ws["table"], table, strict=True)


class AnyArgs(pydantic.BaseModel):
    data: Any


@pytest.mark.parametrize(
    ("data", "tensors"),
    [
        ([0.1, math.inf, -0.0, 1e300] * 50, 1),
        ([0.5, math.nan] * 100, 1),
        ([True, False] * 100, 1),
        ([2**63 - 1, -(2**53) - 1] * 100, 1),
        ([2**64 - 1, 0] * 100, 1),
        ([[[1, 2]] * 10] * 10, 1),
        ([[0.5] * 200, [0.25] * 300, []], 2),
        ({"body": {"ops": [{"args": {"values": [3] * 200, "none": None}}]}}, 1),
        ([2**53 + 1, 0.5] * 100, 0),
        ([2**64 - 1, -1] * 100, 0),
        ([True, 2] * 100, 0),
        (["text"] * 200, 0),
        ([[]] * 200, 0),
    ],
)
def test_any_argument_comes_back_exactly(data, tensors, path):
    og.operator("Holder", inputs={"x": ""}, outputs={"y": ""}, args=AnyArgs)
    net = og.Net()
    net.Holder("x", data=data)
    og.save(path, net, {})
    assert len(safetensors.numpy.load_file(path)) == tensors
    assert json.dumps(og.load(path)[0].ops[0].args) == json.dumps({"data": data})


def test_arrays_as_people_have_them(path):
    net = og.Net()
    net.FC([net.input("x", (1, 3)), net.param("w", (2, 3)), net.param("b", (2,))])
    w = np.arange(6, dtype=">f8").reshape(3, 2).T
    extras = {"epoch": 3, "flags": np.array([True, False, True])[::-2], "none": np.zeros((0, 2), "u1")}
    og.save(path, net, {"w": w, "b": [1, 2], **extras})
    _, blobs = og.load(path)
    for name, wanted in {"w": w.astype("f4"), "b": nets.f32(1, 2), **extras}.items():
        np.testing.assert_array_equal(blobs[name], wanted, strict=True)
        assert blobs[name].flags.writeable


def test_a_blob_that_another_net_computed_is_saved(path):
    maker, net, ws = og.Net(), og.Net(), og.Workspace()
    maker.ConstantFill([], "table", shape=[2], value=3.0)
    maker.ConstantFill([], "unrelated", shape=[2])
    net.Sin("table")
    ws.run(maker)
    og.save(path, net, ws)
    assert set(og.load(path)[1]) == {"table", "@random key"}


def test_an_untrained_net_is_saved_with_its_fills(path):
    og.save(path, nets.mlp(), {})
    net, blobs = og.load(path)
    assert blobs == {}
    assert len(net.init.ops) == len(net.params) == 4


def test_nothing_that_the_net_needs_is_lost_silently(path):
    net, ws, _ = nets.trainer()
    with pytest.raises(og.Error, match=r"model.safetensors.*not given.*velocity"):
        og.save(path, net, {name: ws[name] for name in net.params})
    with pytest.raises(og.ShapeError, match="'hidden_b' has shape"):
        og.save(path, net, {**ws, "hidden_b": np.zeros(2)})
    for blobs in [{"__metadata__": 1}, {3: 1}, {"text": "words"}, {"\ud800": 1}]:
        with pytest.raises(og.Error):
            og.save(path, net, {**ws, **blobs})
    assert not list(path.parent.iterdir())


def test_a_failed_write_leaves_the_old_file(path, monkeypatch):
    net, ws, _ = nets.trainer()
    og.save(path, net, ws)
    before = path.read_bytes()

    def fill_the_disk(tensors, draft, metadata):
        draft.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(safetensors.numpy, "save_file", fill_the_disk)
    with pytest.raises(og.FormatError, match="No space left"):
        og.save(path, net, ws)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="permissions and links")
@pytest.mark.parametrize("name", ["model.safetensors", "model.onnx"])
def test_permissions_and_links_are_those_of_a_plain_write(name, tmp_path):
    net, ws, _ = nets.trainer()
    path, plain, link = tmp_path / name, tmp_path / "plain", tmp_path / f"latest-{name}"
    plain.touch()
    og.save(path, net, ws)
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o640)
    link.symlink_to(path)
    og.save(link, net, ws)
    assert link.is_symlink()
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda metadata: metadata.update(version=3, net="in a new form"), "version 3.*upgrade"),
        (lambda metadata: metadata.update(values={"absent": ["name"]}), "damaged: it needs the tensors 'absent'"),
        *[
            (lambda metadata, place=place: metadata.update(values={"hidden_b": place}), "damaged: it has no place")
            for place in ([], ["name"], ["ops", 99], ["ops", "first"], ["name", 0, 0])
        ],
        (lambda metadata: metadata.pop("version"), "damaged: version"),
        (lambda metadata: metadata["net"].update(ops=3), "damaged: net.ops"),
        (lambda metadata: metadata["net"]["inputs"].update(x={"size": 1}), "damaged"),
        (lambda metadata: metadata["net"]["params"]["scores_b"].update(shape=[3, 1]), "'scores_b' has shape"),
        (
            lambda metadata: metadata["net"]["ops"].extend([{"type": "Mine"}, {"type": "Yours"}]),
            "not registered: 'Mine', 'Yours'",
        ),
    ],
)
def test_files_that_cannot_be_used(change, message, path):
    net, ws = nets.mlp(), og.Workspace()
    ws.run(net.init)
    og.save(path, net, ws)
    rewrite(path, change)
    with pytest.raises(og.Error, match=f"model.safetensors.*{message}"):
        og.load(path)


def test_weights_without_a_net(path):
    safetensors.numpy.save_file({"w": np.zeros(2)}, path)
    with pytest.raises(og.FormatError, match="tensors but no net"):
        og.load(path)
