from pathlib import Path

import pytest

import opgraph as og


def model(frozen=()):
    """Every gradient is 1, so a step shows each parameter's rate."""
    net = og.Net()
    net.Sum([net.param(name, (), "ConstantFill", "float64") for name in "abcd"], "loss")
    net.freeze(frozen)
    return net


def rates(net, ws):
    ws.run(net.init)
    before = dict(ws)
    ws.run(net)
    return [float(before[name] - ws[name]) for name in "abcd"]


def by_hand(net):
    net.Sub(["a", net.add_gradient_ops("loss")["a"]], "a")
    return net


def in_another_net(net):
    og.optim.SGD().apply(og.Net("update"), net.add_gradient_ops("loss"))
    return net


def minimized(net):
    og.optim.Adam().minimize(net, "loss")
    return net


@pytest.mark.parametrize(
    "train", [minimized, by_hand, in_another_net, lambda net: og.Net.from_definition(minimized(net).definition)]
)
def test_freezing_what_is_updated_already_is_refused(train):
    net = train(model())
    with pytest.raises(og.Error, match="updates 'a' already: call `freeze` before `minimize`"):
        net.freeze(["a"])
    assert "a" in net.params
    net = net.prune("loss")
    net.freeze("a")
    og.optim.SGD(lr=1).minimize(net, "loss")
    assert rates(net, og.Workspace()) == [0, 1, 1, 1]


@pytest.mark.parametrize("by_params", [False, True])
@pytest.mark.parametrize("stages", [["a"], ["b"], ["abc"], ["a", "ab", "abc"], ["d", "ad"]])
def test_a_rate_set_by_hand_survives_freezing(stages, by_params):
    saved, rate = {}, 1.0
    for frozen in ["", *stages]:
        net, ws, optimizer = model([] if by_params else list(frozen)), og.Workspace(), og.optim.SGD(lr=1)
        optimizer.minimize(net, "loss", [name for name in "abcd" if name not in frozen] if by_params else None)
        ws.update(saved)
        assert rates(net, ws) == [0 if name in frozen else rate for name in "abcd"]
        assert ws[optimizer.lr] == rate
        ws[optimizer.lr] = rate = rate / 2
        saved = ws.checkpoint()


@pytest.mark.parametrize("wrap", [lambda optimizer: optimizer, og.distributed.DataParallel])
@pytest.mark.parametrize("order", [1, -1])
def test_two_optimizers_of_one_kind_keep_their_own_rates(order, wrap):
    def build(*groups):
        net, optimizers = model(), [wrap(og.optim.SGD(lr=1)) for _ in groups]
        for optimizer, params in list(zip(optimizers, groups, strict=True))[::order]:
            optimizer.minimize(net, "loss", list(params))
        return net, optimizers

    (net, (first, second)), ws = build("ab", "cd"), og.Workspace()
    ws.run(net.init)
    ws[first.lr], ws[second.lr] = 0.5, 0.25
    assert rates(net, ws) == [0.5, 0.5, 0.25, 0.25]
    assert rates(build("b", "d")[0], ws) == [0, 0.5, 0, 0.25]


def test_nets_that_train_different_parameters_keep_their_own_rates():
    nets, optimizers, ws = (
        [model(["c", "d"]), model(["a", "b"])],
        [og.optim.SGD(lr=1), og.optim.SGD(lr=1)],
        og.Workspace(),
    )
    for net, optimizer in zip(nets, optimizers, strict=True):
        optimizer.minimize(net, "loss")
        ws.run(net.init)
    ws[optimizers[0].lr] = 0.5
    assert [rates(net, ws) for net in nets] == [[0.5, 0.5, 0, 0], [0, 0, 1, 1]]


@pytest.mark.parametrize("frozen", [[], ["b"], ["w"]])
@pytest.mark.parametrize(("lr", "resumed"), [(0.125, 0.03), (0.5, 0.5)])
def test_the_rate_in_a_version_1_file_is_resumed_unless_the_code_has_another(frozen, lr, resumed):
    stored, blobs = og.load(Path(__file__).parents[1] / "formats" / "version_1.safetensors")
    net, ws, optimizer = stored.prune("loss"), og.Workspace(), og.optim.SGD(lr=lr, momentum=0.5)
    net.freeze(frozen)
    optimizer.minimize(net, "loss")
    ws.update(blobs | {"sgd/b/lr_from_0.125": 0.03})
    ws.run(net.init)
    assert ws[optimizer.lr] == pytest.approx(resumed)
