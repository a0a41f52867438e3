import numpy as np
import pytest

import opgraph as og


def two_weights():
    net = og.Net()
    a, b = (net.param(name, (2,), "ConstantFill", "float64", value=1.0) for name in "ab")
    net.SumSqrElements(a * b, "loss")
    return net


def after_a_step(*nets):
    ws = og.Workspace()
    for net in [*(net.init for net in nets), *nets]:
        ws.run(net)
    return ws["a"][0], ws["b"][0]


def scaled():
    net = two_weights()
    net.set_multipliers("b", lr=2, decay=0.2)
    return net


STEPPED = pytest.approx((1 - 0.1 * (2 + 0.5), 1 - 0.2 * (2 + 0.1)))


def sgd():
    return og.optim.SGD(lr=0.1, weight_decay=0.5)


@pytest.mark.parametrize(
    "derived",
    [
        lambda net: net,
        lambda net: net.prune("loss"),
        lambda net: net.for_inference("loss"),
        lambda net: og.differentiate(net, "loss").forward,
        lambda net: og.Net.from_definition(og.NetDef.model_validate_json(net.definition.model_dump_json())),
    ],
)
def test_multipliers_stay_with_the_net(derived):
    net = derived(scaled())
    sgd().minimize(net, "loss")
    assert after_a_step(net) == STEPPED


def test_data_parallel_obeys_them():
    net = scaled()
    og.distributed.DataParallel(sgd()).minimize(net, "loss")
    assert after_a_step(net) == STEPPED


def test_updates_in_another_net_obey_them():
    net, update = scaled(), og.Net("update")
    sgd().apply(update, net.add_gradient_ops("loss"))
    assert after_a_step(net, update) == STEPPED


@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW", "Adagrad", "RMSProp"])
def test_they_equal_an_optimizer_with_scaled_settings(name):
    kind, net, apart = getattr(og.optim, name), scaled(), two_weights()
    options = {"schedule": og.optim.linear_warmup(4, start=0.5)}
    kind(lr=0.1, weight_decay=0.5, **options).minimize(net, "loss")
    kind(lr=0.1, weight_decay=0.5, **options).minimize(apart, "loss", "a")
    kind(lr=0.2, weight_decay=0.1, **options).minimize(apart, "loss", "b")
    assert after_a_step(net) == pytest.approx(after_a_step(apart), rel=1e-12)


def test_bad_multipliers():
    net = two_weights()
    with pytest.raises(og.Error, match="no parameter 'c'"):
        net.set_multipliers("c", lr=2)
    for bad in (-1, np.nan, "fast"):
        with pytest.raises(og.Error, match="'lr' is"):
            net.set_multipliers("a", lr=bad)
    sgd().minimize(net, "loss")
    with pytest.raises(og.Error, match="before `minimize`"):
        net.set_multipliers("a", lr=2)
