import json
from pathlib import Path

import numpy as np
import pytest

import opgraph as og
from tests.support.nets import batch, f32, mlp, trainer


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_an_mlp_learns(dtype):
    net, ws = mlp(dtype), og.Workspace(seed=0)
    og.optim.SGD(lr=0.2, momentum=0.9).minimize(net, "loss")
    ws.run(net.init)
    step = ws.compile(net, ["loss"])
    losses = [step(batch(64))[0] for _ in range(100)]
    assert losses[-1].dtype == dtype
    assert losses[-1] < 0.05 * losses[0]


def test_the_learning_rate_is_a_blob_outside_the_velocity():
    net, ws, optimizer = og.Net(), og.Workspace(), og.optim.SGD(lr=1, momentum=0.5)
    optimizer.minimize(net, net.Copy("w"), params=["w"])
    ws["w"] = f32(0)  # assigned by hand, and still the velocity is shaped like it
    ws.run(net.init)
    ws.run(net)
    ws[optimizer.lr] = 2
    ws.run(net)
    assert ws["w"] == -1 - 2 * 1.5


def test_two_optimizers_do_not_collide():
    net, ws = og.Net(), og.Workspace()
    a, b = (net.param(name, (1,), "ConstantFill") for name in "ab")
    loss = a + b
    og.optim.SGD(lr=1, momentum=0.5).minimize(net, loss, [a])
    with pytest.raises(og.Error, match="say which `params`"):
        og.optim.SGD().minimize(net, loss)
    og.optim.SGD(lr=10, momentum=0.5).minimize(net, loss, [b])
    ws.run(net.init)
    ws.run(net)
    assert (ws[a], ws[b]) == (-1, -10)


def test_state_names_are_the_same_in_every_process(python):
    code = "from tests.support.nets import trainer; print(list(trainer()[1]))"
    assert python(code).strip() == str(list(trainer()[1]))


def test_no_parameters_is_an_error():
    net = og.Net()
    with pytest.raises(og.Error, match="no parameters"):
        og.optim.SGD().minimize(net, net.Sin("x"))


@pytest.mark.parametrize("options", [{"lr": -0.1}, {"lr": np.nan}, {"nesterov": True}])
def test_bad_hyperparameters(options):
    with pytest.raises(og.Error):
        og.optim.SGD(**options)


def test_frozen_parameters_stay():
    net, ws = mlp(), og.Workspace(seed=0)
    net.freeze(["hidden_w", "hidden_b"])
    og.optim.AdamW().minimize(net, "loss")
    ws.run(net.init)
    before = dict(ws)
    ws.run(net, batch())
    assert [np.array_equal(ws[name], before[name]) for name in ("hidden_w", "scores_w")] == [True, False]


def test_one_parameter_needs_two_names_for_two_optimizers():
    net = mlp()
    og.optim.Adam().minimize(net, "loss")
    with pytest.raises(og.Error, match="another `name`"):
        og.optim.Adam().minimize(net, "loss", ["scores_w"])
    og.optim.Adam(name="second").minimize(net, "loss", ["scores_w"])


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        (og.optim.step_decay(2, 0.5), [1, 1, 0.5, 0.5, 0.25]),
        (og.optim.exponential_decay(0.5), [1, 0.5, 0.25]),
        (og.optim.cosine_decay(3), [1, 0.75, 0.25, 0.25]),
        ([og.optim.linear_warmup(2), og.optim.polynomial_decay(4)], [0, 0.375, 0.5, 0.25, 0, 0]),
    ],
)
def test_schedules(schedule, rates):
    net, ws = og.Net(), og.Workspace()
    og.optim.SGD(lr=2, schedule=schedule).minimize(net, net.param("w", (), "ConstantFill"))
    ws.run(net.init)
    step = ws.compile(net, ["w"])
    assert -np.diff([0, *(step()[0] for _ in rates)]) / 2 == pytest.approx(rates)


def test_a_misspelt_option():
    with pytest.raises(og.Error, match="Did you mean 'weight_decay'"):
        og.optim.Adam(weigth_decay=0.1)


PYTORCH = json.loads((Path(__file__).parent / "pytorch_optimizers" / "steps.json").read_text())


@pytest.mark.parametrize("case", PYTORCH["cases"], ids=lambda case: case["name"])
def test_five_steps_match_those_recorded_from_pytorch(case):
    net, ws = og.Net(), og.Workspace()
    ws["w"] = np.array(PYTORCH["start"])
    optimizer = getattr(og.optim, case["name"])(**case["options"], clip_norm=case["clip_norm"])
    optimizer.minimize(net, net.Sin(net.Mul(["w", "x"])), ["w"])
    ws.run(net.init)
    for x, expected in zip(PYTORCH["batches"], case["weights"], strict=True):
        ws.run(net, {"x": np.array(x)})
        np.testing.assert_allclose(ws["w"], expected, rtol=1e-12)
