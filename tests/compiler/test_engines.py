import json

import numpy as np
import pytest

import opgraph as og
from tests.support.nets import assert_same_blobs, batch, evaluate, f32, trainer


@pytest.fixture
def rough_tanh():
    """A user's engine for a built-in operator, which takes only vectors."""
    schema = og.registry["Tanh"]
    register = schema.kernel(engine="rough", declines=lambda args, x: "only vectors" if x.ndim != 1 else None)
    register(lambda x, y: np.clip(x, -1, 1, out=y))
    yield
    del schema.kernels["cpu", "rough"]


def engines(step, feeds=None):
    rows = [line.split() for line in step.explain(feeds).splitlines()[2:]]
    return {(row[2], row[1]) for row in rows if row[0].isdigit()}


def test_engine_on_an_operator_reaches_its_gradient():
    net = og.Net()
    y = net.Sin(net.Tanh(net.input("x", (3,)), engine="reference"))
    step = og.Workspace().compile(net, [y, net.add_gradient_ops(y)["x"]])
    assert engines(step) == {
        (name + suffix, engine)
        for name, engine in [("Tanh", "reference"), ("Sin", "tuned")]
        for suffix in ("", "Gradient")
    }


@pytest.mark.parametrize("by", ["environment", "option"])
def test_bypass(monkeypatch, by):
    monkeypatch.setenv("OPGRAPH_BYPASS", "Tanh, Conv" if by == "environment" else "")
    step = trainer(bypass=["Tanh"] if by == "option" else None)[2]
    assert {name for name, engine in engines(step) if engine == "reference"} == {"Tanh", "TanhGradient"}
    assert "engine 'tuned' declined (bypassed)" in step.explain()


@pytest.mark.parametrize("options", [{"bypass": "all"}, {"engine": "reference"}])
def test_everything_on_the_reference_engine(options):
    step = trainer(**options)[2]
    assert {engine for _, engine in engines(step)} == {"reference"}
    assert step(batch())[0] == pytest.approx(trainer()[2](batch())[0], rel=1e-6)


@pytest.mark.parametrize(
    ("options", "message"), [({"bypass": "Tahn"}, "'Tanh'"), ({"engine": "referense"}, "'reference'")]
)
def test_a_misspelt_choice(options, message):
    with pytest.raises(og.Error, match=f"Did you mean {message}"):
        trainer(**options)


@pytest.mark.usefixtures("rough_tanh")
def test_a_users_engine_is_opt_in_and_may_decline():
    net = og.Net()
    y = net.Tanh("x")
    step = og.Workspace(engine="rough").compile(net, [y])
    assert step({"x": f32(2)})[0] == og.ops.Tanh(f32(2), engine="rough") == 1
    assert step({"x": f32([2])})[0] == evaluate(net, [y], {"x": f32(2)})[0] == pytest.approx(np.tanh(2))
    assert "engine 'rough' declined (only vectors), so 'tuned' runs it" in step.explain()


def test_no_engine_takes_it():
    schema = og.operator("Picky", inputs={"x": "A tensor."}, outputs={"y": "A tensor."})
    schema.shape(lambda args, x: x)
    schema.kernel(declines=lambda args, x: "too small")(print)
    with pytest.raises(og.KernelError, match="tuned: too small; reference: it has no cpu kernel"):
        og.ops.Picky(f32(1))


def test_profile_measures_every_step_and_changes_nothing(tmp_path):
    _, ws, step = trainer()
    before, profile = dict(ws), step.profile(batch())
    assert_same_blobs(dict(ws), before)
    first = next(each for each in profile.steps if each.operators == "FC 'hidden' + Tanh")
    assert first.flops == 16 * 8 * (2 * 6 + 2)
    assert first.bytes == 4 * (16 * 6 + 8 * 6 + 8 + 16 * 8)
    assert all(column in str(profile) for column in ("time", "GB/s", "GFLOP/s"))
    profile.chrome_trace(tmp_path / "trace.json")
    assert len(json.loads((tmp_path / "trace.json").read_text())["traceEvents"]) == len(profile.steps)


@pytest.mark.parametrize("bypass", [None, "all"])
@pytest.mark.parametrize(
    ("x", "culprit", "value"), [(-1, "Log 'planted'", "nan"), (0, "Log 'planted'", "-inf"), (1e30, "Sqr", "inf")]
)
def test_check_finite_names_the_first_operator(bypass, x, culprit, value):
    net, ws = og.Net(), og.Workspace(check_finite=True, bypass=bypass)
    net.Add([net.Tanh(net.Log("x", name="planted")), net.Tanh(net.Sqr("x"))], "w")
    ws["w"] = f32(0, 0)
    with pytest.raises(og.DataError, match=rf"^{culprit} \(operator .* is {value} at \[1\], but must be finite"):
        ws.compile(net, [])({"x": f32(1, x)})
    assert not ws["w"].any()
