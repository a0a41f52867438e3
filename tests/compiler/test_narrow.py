import numpy as np
import pytest

import opgraph as og
from tests.support import oracle


def flops(net, outputs, rng, length=40):
    """Of the step, once its results are known to be right."""
    ws = og.Workspace(seed=0)
    ws.run(net.init)
    feeds = {"x": rng.standard_normal((3, length, 8))}
    step = ws.compile(net, outputs)
    for got, want in zip(step(feeds), oracle.evaluate(net, outputs, dict(ws) | feeds), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-12)
    return sum(each.flops for each in step.profile(feeds, repeats=1).steps)


def block(**args):
    net = og.Net()
    x = net.input("x", (3, "t", 8), "float64")
    h = og.layers.layer_norm(net, x + og.layers.attention(net, x, "attention", 2, **args), "first")
    wide = net.Gelu(og.layers.fc(net, h, "up", 64, axis=-1))
    return net, og.layers.layer_norm(net, h + og.layers.fc(net, wide, "down", 8, axis=-1), "second")


@pytest.mark.parametrize("token", [0, -1])
@pytest.mark.parametrize(("args", "share"), [({}, 0.2), ({"causal": True}, 0.6)])
def test_only_the_token_that_is_read_is_computed(token, args, share, rng):
    costs = []
    for reads_one in True, False:
        net, y = block(**args)
        y = net.Gather([y, net.ConstantFill(value=token)], axis=1) if reads_one else y
        gradients = net.add_gradient_ops(net.Sin(y))
        costs.append(np.array([flops(net, [y], rng), flops(net, [y, *gradients.values()], rng)]))
        flops(net, [y, *gradients.values()], rng, length=2)
    assert (costs[0] < share * costs[1]).all()


def test_a_tensor_that_is_also_read_whole_is_computed_once(rng):
    net, y = block()
    alone = flops(net, [y], rng)
    assert flops(net, [y, net.Gather([y, net.ConstantFill(value=0)], axis=1)], rng) < 1.01 * alone


def test_zeros_that_a_user_pads_with_still_meet_nan():
    net = og.Net()
    y = net.Pad(net.Slice(net.Sin("x"), starts=[0], ends=[1]), pads=[0, 7]) * net.Log("x")
    assert np.isnan(og.Workspace().compile(net, [y])({"x": -np.ones(8)})[0]).all()


def test_an_empty_batch():
    net = og.Net()
    y = net.Slice(net.ExpandDims(net.Cos("x"), dims=[3]), starts=[0, 0], ends=[-1, 1])
    assert og.Workspace().compile(net, [y])({"x": np.zeros((0, 8, 8))})[0].shape == (0, 1, 8, 1)
