"""`@og.function`, namespaces and packages of operators."""

import inspect
import pydoc
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest

import opgraph as og
from tests.support import ROOT
from tests.support.counting import counting_plans
from tests.support.nets import evaluate, f32

m = og.math


@og.function("lab.RMSNorm")
def rms_norm(x, w=None, *, axis=-1, epsilon: float = 1e-6):
    """A norm."""
    y = x / m.sqrt((x * x).sum(axis, keepdims=True) / x.shape[axis] + epsilon)
    return y if w is None else y * w


def rms_answer(x, w=1, axis=-1):
    return x * w / np.sqrt((x * x).mean(axis, keepdims=True) + 1e-6)


@og.function("lab.Energy")
def energy(points):
    """It needs the number of points as an int."""
    pairs = np.triu_indices(points.shape[0], 1)
    distances = m.norm(points[pairs[0]] - points[pairs[1]], axis=-1)
    return (1 / distances).sum(), points - points.mean(0)


def test_values_engines_and_three_orders(rng):
    x, w = rng.standard_normal((3, 5)), rng.standard_normal(5)
    og.testing.check_operator("lab.RMSNorm", x, w, expected=rms_answer(x, w), orders=3)
    og.testing.check_operator("lab.RMSNorm", x.astype("f4"), axis=0, expected=rms_answer(x, axis=0))
    og.testing.check_gradient("lab.Energy", x, orders=2)


def test_every_way_to_call_it_adds_one_operator():
    net = og.Net()
    x = net.input("x", ("n", 2))
    ys = [rms_norm(x), rms_norm(x, w=2.0) / 2, net.lab.RMSNorm(x), og.ops.lab.RMSNorm(x), net.add("lab.RMSNorm", "x")]
    assert [op.type for op in net.ops].count("lab.RMSNorm") == 5
    assert {y.shape for y in ys} == {("n", 2)}
    for y in [*evaluate(net, ys, {"x": f32([3, 4])}), rms_norm(f32([3, 4]))]:
        np.testing.assert_allclose(y, rms_answer(f32([3, 4])), rtol=1e-6)
    assert ("lab" in dir(net), "RMSNorm" in dir(net.lab)) == (True, True)


def test_one_fused_plan_serves_all_sizes_and_exports(rng, tmp_path):
    net = og.Net()
    net.outputs = [rms_norm(net.input("x", ("rows", "features")))]
    og.save(tmp_path / "net.onnx", net, {})
    step, session = og.Workspace().compile(net), onnxruntime.InferenceSession(tmp_path / "net.onnx")
    with counting_plans() as plans:
        for x in (rng.standard_normal(shape, "f4") for shape in [(20, 33), (7, 40), (50, 21)]):
            for (y,) in (step({"x": x}), session.run(None, {"x": x})):
                np.testing.assert_allclose(y, rms_answer(x), rtol=1e-5)
    assert len(plans) == 1


def test_code_that_needs_numbers_runs_on_free_sizes():
    net = og.Net()
    total, centred = energy(net.input("points", ("n", 2)))
    assert (total.shape, centred.shape) == ((), ("n", 2))
    step, square = og.Workspace().compile(net, [total]), f32([0, 0], [1, 0], [1, 1], [0, 1])
    np.testing.assert_allclose([step({"points": square[:n]})[0] for n in (2, 3, 4)], [1, 2 + 0.5**0.5, 4 + 2**0.5])


def test_a_size_that_only_seems_fixed_stays_free_and_a_branch_on_one_is_not_exported(tmp_path):
    blocks = og.function("Blocks")(lambda x: m.stack([x[i : i + 128].sum() for i in range(0, x.shape[0], 128)]))
    net = og.Net()
    y = blocks(x := net.input("x", ("n",)))
    assert evaluate(net, [y.sum() / y.shape[0]], {"x": np.ones(300)}) == (100,)
    net.outputs = [og.function("Unless")(lambda x: x * 0 if x.shape[0] == 5 else x)(x)]
    with pytest.raises(og.FormatError, match="needs a fixed size"):
        og.save(tmp_path / "net.onnx", net, {})


def slopes(function, *values):
    net, feeds = og.Net(), {f"x{i}": f32(*x) for i, x in enumerate(values)}
    y = function(*(net.input(name, x.shape) for name, x in feeds.items()))
    return [x.tolist() for x in evaluate(net, list(net.add_gradient_ops(y, list(feeds)).values()), feeds)]


def test_stated_and_stopped_gradients_hold_inside_other_functions():
    quantize = og.function("Quantize", gradient=lambda x, step, y, dy: (dy, None))(lambda x, s: m.round(x / s) * s)
    og.elementwise("Through", gradient=lambda y, dy: dy * y)(lambda x: m.floor(x))
    outer = og.function("Outer")(lambda x, s: 3 * quantize(x, s) + m.stop_gradient(x * s) + og.ops.Through(x))
    assert slopes(quantize, [0.3, 2.6], [0.5]) == [[1, 1], [0]]
    assert slopes(outer, [0.3, 2.6], [0.5]) == [[3, 5], [0]]


def test_a_stated_gradient_of_several_outputs_has_further_orders():
    def gradient(x, ys, dys, *, rate):
        return rate * (dys[0] * ys[1] - dys[1] * ys[0])

    og.function("Circle", gradient=gradient)(lambda x, *, rate=1.0: (m.sin(rate * x), m.cos(rate * x)))
    og.testing.check_operator("Circle", f32(0, 1), rate=2, expected=(np.sin([0, 2]), np.cos([0, 2])), orders=3)


OUTSIDE = og.Net().input("outside", (2,))


@pytest.mark.parametrize(
    ("code", "gradient", "message"),
    [
        (lambda x: x if x.sum() else -x, None, "og.math.where"),
        (lambda x: x if x == -x else -x, None, "og.math.where"),
        (lambda x: np.sin(x), None, "functions of og.math"),
        (lambda x: x @ np.ones(3), None, r"Bad .*BatchMatMul \(added at .*test_functions.py"),
        (lambda x: x + OUTSIDE, None, "as an input"),
        (lambda x: OUTSIDE, None, "only its own inputs"),
        (lambda x: og.ops.Dropout(x), None, "random numbers"),
        (lambda x: None, None, "None came"),
        (lambda x: x, lambda x, y, dy: dy.sum(), r"gives float32\[\] for input 0"),
        (lambda x: x, lambda x, y, dy: (dy, dy), "must return 1"),
    ],
)
def test_a_mistake_is_named(code, gradient, message):
    with pytest.raises(og.Error, match=message):
        slopes(og.function("Bad", gradient=gradient)(code), [1, 2])


def test_a_formula_may_not_look_beyond_its_element():
    with pytest.raises(og.Error, match=r"use @og\.function"):
        og.elementwise("Centre")(lambda x: x - x.mean())


def test_a_checkpoint_finds_its_operators_by_their_entry_point(python, tmp_path):
    (tmp_path / "acme_ops.py").write_text("import opgraph as og\nog.function('acme.Twice')(lambda x: 2 * x)")
    (info := tmp_path / "acme_ops-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: acme-ops\nVersion: 1.0")
    (info / "entry_points.txt").write_text("[opgraph.operators]\nacme = acme_ops\nbroken = no_such_module")
    save = "import opgraph as og; net = og.Net(); net.acme.Twice('x', 'y'); og.save('n.safetensors', net, {})"
    load = """
        import opgraph as og
        print(og.Workspace().compile(og.load("n.safetensors")[0], ["y"])({"x": 4.0})[0])
        try:
            og.ops.broken.Thing
        except og.Error as error:
            print("no_such_module" in str(error))
    """
    python(save, cwd=tmp_path)
    assert python(load, cwd=tmp_path) == "8.0\nTrue\n"


@pytest.mark.parametrize(
    ("name", "hint"),
    [("SiLU", "'Swish'"), ("einsum", "'Einsum'"), ("max_pool2d", "'MaxPool'"), ("cat", "'Concat'"), ("LSTM", "layers")],
)
def test_hints_know_other_frameworks_words(name, hint):
    for owner in (og.Net(), og.ops):
        with pytest.raises(og.Error, match=hint):
            getattr(owner, name)


def test_help_shows_the_schema():
    for function in (og.Net().Conv, og.ops.Conv):
        assert "Conv(x, w, [b]) -> y" in pydoc.render_doc(function, renderer=pydoc.plaintext)
        assert inspect.signature(function).parameters["group"].default == 1
    assert "A norm." in og.ops.lab.RMSNorm.__doc__


def test_the_stubs_check_arguments():
    pytest.importorskip("mypy")
    code = """import opgraph as og
net = og.Net()
y = net.Conv([net.input("x", (1, 1, 5, 5)), "w"], stride=2, order="NCHW")[:, ::2].mean(-1)
net.MyOwn(y, anything=1)
net.Conv([y, "w"], strid=2)
og.ops.Conv(1, 2, order="CHWN")"""
    command = [sys.executable, "-m", "mypy", "--config-file=", "--follow-imports=silent", "-c", code]
    lines = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.splitlines()
    assert [line.split(":")[1] for line in lines if ": error:" in line] == ["5", "6"]
