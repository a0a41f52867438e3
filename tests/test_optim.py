import numpy as np
import pytest

import opgraph as og
from tests.nets import batch, f32, mlp, trainer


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
    assert python("from tests.nets import trainer; print(list(trainer()[1]))").strip() == str(list(trainer()[1]))


def test_no_parameters_is_an_error():
    net = og.Net()
    with pytest.raises(og.Error, match="no parameters"):
        og.optim.SGD().minimize(net, net.Sin("x"))


@pytest.mark.parametrize("options", [{"lr": -0.1}, {"lr": np.nan}, {"nesterov": True}])
def test_bad_hyperparameters(options):
    with pytest.raises(og.Error):
        og.optim.SGD(**options)
