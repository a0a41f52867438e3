import json
import re
import shutil

import numpy as np
import pytest

import opgraph as og
from opgraph.cli import main
from tests.support import nets


@pytest.fixture
def opgraph(capsys, monkeypatch, tmp_path):
    """Runs a command line in a folder that holds a checkpoint, and returns what it printed."""
    monkeypatch.chdir(tmp_path)
    net, ws, _ = nets.trainer()
    og.save("mlp.safetensors", net, ws)
    np.save("x.npy", nets.batch()["x"])

    def run(line, status=0):
        assert main(line.split()) == status, capsys.readouterr().err
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return run


def predictions():
    net, ws, _ = nets.trainer()
    return ws.compile(net.for_inference("prob"))({"x": nets.batch()["x"]})[0]


@pytest.mark.parametrize("command", ["", "inspect", "run", "convert", "profile", "draw", "ops"])
def test_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([*command.split(), "--help"])
    assert capsys.readouterr().out.startswith(f"usage: opgraph {command}")


def test_it_runs_as_a_module(python):
    assert "Conv" in python(
        "import runpy, sys; sys.argv[1:] = ['ops']; runpy.run_module('opgraph', run_name='__main__')"
    )


def test_inspect(opgraph):
    text = opgraph("inspect mlp.safetensors")
    assert re.findall("^input (.*):", text, re.MULTILINE) == ["x", "label"]
    assert re.search(rf"FC +hidden .*float32\[batch, 8\] +{6 * 8 + 8} +{2 * 6 * 8 + 8}\n", text)
    text = opgraph("inspect mlp.safetensors --blob scores --shape x=10,6")
    assert text.endswith(f"3 operators, 83 parameters, {10 * (104 + 8 + 51):,} FLOPs\n")


@pytest.mark.parametrize(
    ("kind", "filters", "args", "products"),
    [
        ("Conv", (6, 4, 3, 3), {}, 6 * 6 * 6 * 4 * 9),
        ("Conv", (6, 2, 3, 3), {"group": 2, "stride": 2}, 6 * 3 * 3 * 2 * 9),
        ("ConvTranspose", (4, 5, 3, 3), {"stride": 2}, 4 * 8 * 8 * 5 * 9),
    ],
)
def test_inspect_counts_convolutions_and_their_gradients(kind, filters, args, products, opgraph):
    net = og.Net()
    net.add_gradient_ops(net.add(kind, [net.input("x", (1, 4, 8, 8)), net.param("w", filters)], kernel=3, **args))
    og.save("conv.safetensors", net, {})
    text = opgraph("inspect conv.safetensors")
    assert re.search(rf" {kind} .* {2 * products:,}\n", text)
    assert re.search(rf" {kind}Gradient .* {4 * products:,}\n", text)


def test_stages_and_level_choose_caffes_layers(opgraph, tmp_path):
    (tmp_path / "deploy.prototxt").write_text("""
        input: "x" input_shape { dim: 1 dim: 6 }
        layer { name: "a" type: "ReLU" bottom: "x" top: "a" }
        layer { name: "b" type: "TanH" bottom: "x" top: "b" include { stage: "extra" min_level: 2 } }
    """)
    assert "Tanh" not in opgraph("inspect deploy.prototxt --stage extra")
    assert "Tanh" in opgraph("inspect deploy.prototxt --stage extra --level 2")


def test_inspect_takes_the_size_that_a_caffe_file_names(opgraph, tmp_path):
    (tmp_path / "deploy.prototxt").write_text("""
        input: "data" input_shape { dim: 10 dim: 3 dim: 8 dim: 8 }
        layer { name: "relu" type: "ReLU" bottom: "data" top: "relu" }
    """)
    assert "relu: float32[batch, 3, 8, 8]" in opgraph("inspect deploy.prototxt")


def test_inspect_without_shapes(opgraph):
    net = og.Net()
    net.Sin("x", "y")
    og.save("open.safetensors", net, {})
    assert "1 operators of unknown cost" in opgraph("inspect open.safetensors")
    assert "y: float32[2, 3]" in opgraph("inspect open.safetensors -s x=2,3")


@pytest.mark.parametrize("given", ["x.npy", "x=x.npy", "batch.npz"])
def test_run(given, opgraph):
    np.savez("batch.npz", **nets.batch())
    assert opgraph(f"run mlp.safetensors {given} -o out.npz") == "prob: float32[16, 3]\n"
    with np.load("out.npz") as results:
        np.testing.assert_allclose(results["prob"], predictions(), atol=1e-6)


def test_input_files_may_follow_options(opgraph, capsys):
    assert opgraph("run mlp.safetensors -o out.npz x.npy") == "prob: float32[16, 3]\n"
    for line in "run mlp.safetensors -o out.npz x.npy --fast", "inspect mlp.safetensors x.npy":
        with pytest.raises(SystemExit, match="2"):
            opgraph(line)
        assert "unrecognized arguments" in capsys.readouterr().err


def test_convert(opgraph):
    opgraph("convert mlp.safetensors mlp.onnx")
    opgraph("convert mlp.onnx again.safetensors")
    opgraph("run again.safetensors x.npy -o out.npz")
    with np.load("out.npz") as results:
        np.testing.assert_allclose(results["prob"], predictions(), atol=1e-6)


def test_profile(opgraph, tmp_path):
    assert "SGDUpdate" in opgraph("profile mlp.safetensors --repeats 1 --trace trace.json")
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert "16x6x8" in opgraph("profile mlp.safetensors x.npy -b prob --repeats 1")


def test_draw(opgraph, tmp_path, monkeypatch):
    source = opgraph("draw mlp.safetensors")
    if shutil.which("dot"):
        opgraph("draw mlp.safetensors -o mlp.svg")
        assert "<svg" in (tmp_path / "mlp.svg").read_text()
    monkeypatch.setenv("PATH", str(tmp_path))
    opgraph("draw mlp.safetensors -o mlp.dot")
    assert (tmp_path / "mlp.dot").read_text() == source
    assert "install Graphviz" in opgraph("draw mlp.safetensors -o mlp.png", 1)


def test_ops(opgraph, tmp_path):
    assert "FC(x, w, [b])" in opgraph("ops FC")
    (tmp_path / "mine.py").write_text("import opgraph as og\nog.elementwise('FromAScript')(lambda x: 2 * x)")
    assert "FromAScript" in opgraph("ops --operators mine.py").partition("Your own")[2]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("inspect absent.onnx", "absent.onnx: No such file"),
        ("inspect x.npy", "x.npy"),
        ("inspect mlp.safetensors -s xx=1,6", "no input 'xx'"),
        ("inspect mlp.safetensors -s x=1,7", "is declared with shape"),
        ("run mlp.safetensors -o out.npz", "'x' .* was not fed"),
        ("run mlp.safetensors mlp.safetensors -o out.npz", "not an .npy or .npz"),
        ("run mlp.safetensors objects.npy -o out.npz", "not an .npy or .npz"),
        ("run mlp.safetensors x.npy -b loss -o out.npz", "say which of the inputs"),
        ("run mlp.safetensors x.npy -b porb -o out.npz", "Did you mean 'prob'"),
        ("run mlp.safetensors x.npy -o absent/out.npz", "out.npz: No such file"),
        ("convert mlp.safetensors mlp.pt", "must end in"),
        ("draw mlp.safetensors -o mlp.xyz", "must end in"),
        ("ops Tahn", "Did you mean 'Tanh'"),
    ],
)
def test_errors_are_one_message(line, message, opgraph):
    np.save("objects.npy", np.array([{}], object))
    assert re.fullmatch(f"opgraph: error: .*{message}.*\n", opgraph(line, 1))


def test_names_from_a_file_stay_text(opgraph):
    name = "\x1b]0;title\x07"
    net = og.Net(name)
    net.outputs = net.Sin(net.input(name, [name, 6]), "file", name=name), net.Cos(name, name + "y")
    og.save("odd.safetensors", net, {})
    printed = [opgraph(f"{command} odd.safetensors") for command in ("inspect", "draw", "profile")]
    printed += [opgraph("run odd.safetensors x.npy -o out.npz"), opgraph("run odd.safetensors -o out.npz", 1)]
    assert not set("".join(printed)) & set("\x1b\x07")
    with np.load("out.npz") as results:
        assert list(results) == net.outputs
