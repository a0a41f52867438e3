"""How `og.load` and `og.save` choose a format, and refuse."""

import importlib.util
import os
import re

import numpy as np
import pytest

import opgraph as og
from tests.support import nets

NAMES = ["model.safetensors", "model.onnx", "model.prototxt", "model.pb", "model"]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("contents", [None, b"", b"\x89PNG\r\n\x1a\n" + bytes(range(256)), b"<html>Not found</html>"])
def test_a_missing_empty_or_foreign_file_is_named_once(name, contents, tmp_path):
    path = tmp_path / name
    if contents is not None:
        path.write_bytes(contents)
    with pytest.raises(og.Error, match={None: "No such file", b"": "empty"}.get(contents, re.escape(name))) as raised:
        og.load(path)
    assert str(raised.value).count(str(path)) == 1


def test_a_file_is_named_even_if_its_name_is_a_word_of_the_message(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    with pytest.raises(og.FormatError, match=r"^file: the file is empty$"):
        og.load("file")


@pytest.mark.skipif(os.name != "posix", reason="named pipes")
@pytest.mark.parametrize("kind", ["mkdir", "mkfifo"])
def test_only_a_regular_file_is_replaced(kind, tmp_path):
    path = tmp_path / "model.safetensors"
    getattr(os, kind)(path)
    with pytest.raises(og.FormatError, match=r"model\.safetensors: it is not a regular file"):
        og.save(path, nets.mlp(), {})
    assert not path.is_file()


@pytest.mark.parametrize("name", NAMES[:2])
@pytest.mark.parametrize("share", [0.001, 0.5, 0.99])
def test_a_truncated_file(name, share, tmp_path):
    net, ws, _ = nets.trainer()
    path = tmp_path / name
    og.save(path, net, ws)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share) + 1])
    with pytest.raises(og.Error, match=re.escape(name)):
        og.load(path)


@pytest.mark.parametrize("name", ["model.safetensors", "MODEL.ONNX"])
def test_what_is_saved_loads_again(name, tmp_path):
    net, ws, _ = nets.trainer()
    og.save(str(tmp_path / name), net, ws)
    loaded, blobs = og.load(str(tmp_path / name))
    feeds = {"x": nets.batch()["x"]}
    (wanted,) = ws.compile(net.for_inference("prob"))(feeds)
    other = og.Workspace()
    other.update(blobs)
    assert other.compile(loaded.for_inference("prob"))(feeds)[0] == pytest.approx(wanted, abs=1e-6)


@pytest.mark.parametrize("name", NAMES[:4])
def test_shapes_are_taken_for_every_format(name, tmp_path):
    path, net = tmp_path / name, og.Net()
    net.outputs = net.Relu(net.input("x", ("batch", 3, "height", "width")), "y")
    texts = {
        ".prototxt": 'input: "x" input_dim: [1, 3, 8, 8] layer { name: "y" type: "ReLU" bottom: "x" top: "y" }',
        ".pb": 'op { type: "Relu" input: "x" output: "y" } external_input: "x"',
    }
    path.write_text(texts[path.suffix]) if path.suffix in texts else og.save(path, net, {})
    for shape in [(2, 3, 5, 7), og.TensorSpec((2, 3, 5, 7)), np.zeros((2, 3, 5, 7), "f4")]:
        assert og.load(path, shapes={"x": shape})[0].infer()["y"].shape == (2, 3, 5, 7)
    for other in ("y", "image"):
        with pytest.raises(og.Error, match=f"{name}.*'{other}'"):
            og.load(path, shapes={other: (2, 3, 5, 7)})


def test_shapes_reach_a_checkpoint_as_it_is_saved(tmp_path):
    og.save(tmp_path / "model.safetensors", nets.mlp(), {}, shapes={"label": [5]})
    assert og.load(tmp_path / "model.safetensors")[0].inputs["label"] == og.TensorSpec((5,), "int32")


def test_wrong_arguments(tmp_path):
    net, path = nets.mlp(), tmp_path / "model.safetensors"
    og.save(path, net, {})
    for message, call in {
        "must end in .safetensors or .onnx": lambda: og.save(tmp_path / "model.pkl", net, {}),
        "No such file": lambda: og.save(tmp_path / "absent" / "model.safetensors", net, {}),
        "a file's name is wanted": lambda: og.save(net, path, {}),
        "an og.Net is wanted": lambda: og.save(path, {}, net),
        "blobs must be": lambda: og.save(path, net, None),
        "holds its own weights": lambda: og.load(path, weights=path),
        "absent.caffemodel": lambda: og.load(path, weights=tmp_path / "absent.caffemodel"),
        "`shapes` is a dict": lambda: og.load(path, shapes=(1, 6)),
        "no input 'hidden_w'": lambda: og.load(path, shapes={"hidden_w": (8, 6)}),
        "among a Caffe net's layers": lambda: og.load(path, stages=["deploy"]),
        "phase must be": lambda: og.load(path, phase="deploy"),
        re.escape(str(tmp_path)): lambda: og.load(tmp_path),
    }.items():
        with pytest.raises(og.Error, match=message):
            call()


def test_without_the_onnx_package(tmp_path, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(og.FormatError, match=r"pip install 'opgraph\[onnx\]'"):
        og.save(tmp_path / "model.onnx", nets.mlp(), {})


def test_importing_opgraph_imports_no_format(python):
    heavy = "onnx", "safetensors", "graphviz", "google.protobuf", "torch"
    assert python(f"import sys, opgraph; print([name for name in {heavy} if name in sys.modules])") == "[]\n"


def test_a_file_of_pytorchs_is_named_as_one(tmp_path):
    (tmp_path / "model.pt").write_bytes(b"PK\3\4")
    with pytest.raises(og.FormatError, match=r"model\.pt: .*from_torch"):
        og.load(tmp_path / "model.pt")
