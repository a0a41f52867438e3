"""Parameter groups, blobs to log, schedules from formulas, and optimizers that share a backward pass."""

import numpy as np
import pytest

import opgraph as og
from tests.support.nets import assert_same_blobs, batch, mlp, trainer

HEAD, BODY = ["scores_w", "scores_b"], ["hidden_w", "hidden_b"]


def trained(net, steps=3):
    ws = og.Workspace(seed=0)
    ws.run(net.init)
    step = ws.compile(net, [])
    for seed in range(steps):
        step(batch(seed=seed))
    return {str(param): ws[param] for param in net.params}


@pytest.mark.parametrize(
    ("kind", "own"),
    [
        (og.optim.SGD, {"lr": 0.3, "momentum": 0.9}),
        (og.optim.AdamW, {"weight_decay": 0, "betas": (0.5, 0.9)}),
        (og.optim.Adagrad, {"lr": 0.2, "initial_accumulator_value": 3.0}),
        (og.optim.RMSProp, {"lr": 0.0, "centered": True}),
    ],
)
def test_a_group_trains_as_an_optimizer_of_its_own(kind, own):
    common, grouped, separate = {"lr": 0.05, "weight_decay": 0.1, "schedule": og.optim.cosine_decay(4)}, mlp(), mlp()
    kind(**common, groups=[dict(params=HEAD, **own)]).minimize(grouped, "loss")
    grads = separate.add_gradient_ops("loss", separate.params)
    kind(**common | own).apply(separate, {param: grads[param] for param in HEAD})
    kind(**common).apply(separate, {param: grads[param] for param in BODY})
    assert_same_blobs(trained(grouped), trained(separate))


@pytest.mark.parametrize("clip_norm", [None, 0.01])
def test_groups_share_one_norm_and_their_rates_can_be_logged(clip_norm):
    schedule = [lambda step: og.math.minimum((step + 1) / 2, 1), lambda step: 0.5 ** (step // 2)]
    sgd = og.optim.SGD(0.1, groups=[{"params": HEAD, "lr": 2.0}], clip_norm=clip_norm, schedule=schedule)
    net, ws = mlp(), og.Workspace(seed=0)
    grads = sgd.minimize(net, "loss")
    ws.run(net.init)
    step = ws.compile(net, [sgd.grad_norm, sgd.scheduled_lr, sgd.groups[0].scheduled_lr, *grads.values()])
    for factor in (0.5, 1, 0.5, 0.5):
        before, (norm, body_lr, head_lr, *values) = ws["scores_b"], step(batch())
        wanted = np.linalg.norm(np.concatenate([each.ravel() for each in values]))
        np.testing.assert_allclose([norm, body_lr, head_lr], [wanted, 0.1 * factor, 2 * factor], rtol=1e-6)
        shrink = clip_norm / (norm + 1e-6) if clip_norm else 1
        np.testing.assert_allclose(before - ws["scores_b"], head_lr * shrink * values[-1], rtol=1e-4)
    assert [op.type for op in net.for_inference(["prob"]).ops] == ["FC", "Tanh", "FC", "Softmax"]


def test_the_norm_merges_a_tables_repeated_rows():
    net, sgd, ws = og.Net(), og.optim.SGD(), og.Workspace()
    sgd.minimize(net, net.param("table", (5, 4))[np.array([1, 1, 1])].sum())
    ws.run(net.init)
    assert ws.compile(net, [sgd.grad_norm])()[0] == 6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": [{"params": ["score_w"]}]}, "Did you mean 'scores_w'"),
        ({"groups": [{"params": HEAD}, {"params": HEAD[0]}]}, "in two groups"),
        ({"groups": [{"params": HEAD, "weightdecay": 0}]}, "Did you mean 'weight_decay'"),
        ({"groups": [{"params": HEAD, "lr": -1}]}, "lr must be"),
        ({"groups": {"params": HEAD}}, "is a list such as"),
        ({"schedule": lambda step: min(step, 1)}, "og.math.where"),
        ({"schedule": lambda step: [1, 0.1][step]}, "tensor code"),
    ],
)
def test_a_mistake_is_named(options, message):
    with pytest.raises(og.Error, match=message):
        trainer(og.optim.SGD(**options))


def test_optimizers_of_one_loss_share_its_backward_pass():
    shared, apart = mlp(), mlp()
    optimizers = {"scores_w": og.optim.SGD, "hidden_w": og.optim.Adam, "hidden_b": og.optim.SGD}
    grads = {}
    for param, kind in optimizers.items():
        grads |= kind(0.1).minimize(shared, "loss", [param])
        kind(0.1).apply(apart, apart.add_gradient_ops("loss", [param]))
    assert [op.type for op in shared.ops].count("SoftmaxWithLossGradient") == 1
    assert list(grads.values()) == [f"{param}@grad" for param in optimizers]
    assert_same_blobs(trained(shared), trained(apart))


def test_a_pass_that_was_differentiated_again_is_left_alone():
    net = mlp()
    first = og.optim.SGD(0.1).minimize(net, "loss", HEAD)
    curvature, before = net.add_gradient_ops((first["scores_w"] ** 2).sum(), "x")["x"], net.ops
    og.optim.SGD(0.1).minimize(net, "loss", BODY)
    assert [op for op in net.ops if op in before] == before
    assert curvature.shape == ("batch", 6)


def test_the_norm_is_taken_before_the_totals_are_cleared():
    update, sgd, ws = og.Net(), og.optim.SGD(), og.Workspace()
    sgd.apply(update, {update.param("w", (4,)): (total := update.state("total", (4,), value=3.0))})
    update.FillLike(total, total)
    ws.run(update.init)
    assert ws.compile(update, [sgd.grad_norm])() == (6,)


def test_a_new_group_leaves_the_others_rate_where_it_is():
    plain, grouped = og.optim.SGD(0.1), og.optim.SGD(0.1, groups=[{"params": BODY, "lr": 0.1}])
    for optimizer in (plain, grouped):
        optimizer.minimize(mlp(), "loss")
    assert plain.lr == grouped.lr != grouped.groups[0].lr
