"""The everyday patterns of docs/training.md."""

import numpy as np
import pytest

import opgraph as og
from tests.support.nets import assert_same_blobs, batch, evaluate, mlp


def regularised(**options):
    net, ws = og.Net(), og.Workspace(seed=0, **options)
    h = og.layers.batch_norm(net, og.layers.fc(net, net.input("x", ("n", 6)), "fc", 32), "bn")
    scores = og.layers.fc(net, og.layers.dropout(net, net.Relu(h, h), ratio=0.2), "scores", 3)
    net.SoftmaxWithLoss([scores, net.input("label", ("n",), "int32")], ["prob", "loss"])
    og.optim.Adam(lr=0.02).minimize(net, "loss")
    ws.run(net.init)
    return net, ws, ws.compile(net, ["loss"])


def test_training_and_evaluating_in_one_workspace():
    net, ws, step = regularised()
    predict, test = ws.compile(net.for_inference(["prob"])), batch(200, seed=999)
    for seed in range(200):
        step(batch(32, seed))
    before, (prob,) = dict(ws), predict(test)
    assert (prob.argmax(1) == test["label"]).mean() > 0.9
    np.testing.assert_allclose(predict({"x": test["x"][:1]})[0], prob[:1], rtol=1e-4)  # no batch statistics, no dropout
    assert_same_blobs(dict(ws), before)
    assert ws["bn_mean"].any()


@pytest.mark.parametrize("bypass", [None, "all"])
def test_a_refused_step_leaves_statistics_state_and_randomness(bypass):
    (_, ws, step), (_, untouched, same_step) = regularised(bypass=bypass), regularised(bypass=bypass)
    with pytest.raises(og.DataError):
        step({**batch(), "label": np.full(16, 3)})
    assert_same_blobs(dict(ws), dict(untouched))
    assert step(batch()) == same_step(batch())


def test_in_place_relu_and_dropout_give_the_same_gradients():
    def gradients(in_place):
        net = og.Net()
        name = "h" if in_place else None
        y = net.Sqr(net.Dropout(net.Relu(net.FC(["x", "w"], name), name), name))
        return evaluate(net, list(net.add_gradient_ops(y).values()), {"x": batch()["x"], "w": batch(9, 1)["x"]}, seed=0)

    for a, b in zip(gradients(True), gradients(False), strict=True):
        np.testing.assert_array_equal(a, b)


def test_a_gan_with_two_optimizers():
    net = og.Net()
    fake = net.GaussianFill(shape=[128, 1]) * 0.5 + net.param("shift", (1,), "ConstantFill")

    def loss(x, is_real):
        with net.scope("critic", reuse=True):
            logit = og.layers.fc(net, net.Tanh(og.layers.fc(net, x, "hidden", 8)), "logit", 1)
        return net.AveragedLoss(net.SigmoidCrossEntropyWithLogits([logit, net.FillLike(logit, value=is_real)]))

    critic_loss, generator_loss = (
        loss(net.GaussianFill(shape=[128, 1], mean=2, std=0.5), 1) + loss(fake, 0),
        loss(fake, 1),
    )
    og.optim.Adam(lr=0.02, betas=(0.5, 0.999)).minimize(net, critic_loss, [p for p in net.params if p != "shift"])
    og.optim.Adam(lr=0.005, betas=(0.5, 0.999)).minimize(net, generator_loss, ["shift"])
    ws = og.Workspace(seed=0)
    ws.run(net.init)
    step = ws.compile(net, [])
    for _ in range(3000):
        step()
    assert ws["shift"] == pytest.approx(2, abs=0.15)


def test_gradient_accumulation_equals_one_large_batch():
    whole, expected = mlp(), og.Workspace(seed=0)
    og.optim.Adam(lr=0.1).minimize(whole, "loss")
    expected.run(whole.init)

    net, update, ws = mlp(), og.Net("update"), og.Workspace(seed=0)
    totals = {}
    for param, grad in net.add_gradient_ops("loss", net.params).items():
        totals[param] = net.state(f"{param}_total", net.spec(param).shape)
        net.Add([totals[param], grad / 4], totals[param])
    og.optim.Adam(lr=0.1).apply(update, totals)
    for total in totals.values():
        update.FillLike(total, total)
    ws.run(net.init)
    ws.run(update.init)

    accumulate, apply = ws.compile(net, []), ws.compile(update, [])
    for seed in range(3):
        feeds = batch(32, seed)
        expected.run(whole, feeds)
        for part in range(4):
            accumulate({name: x[part::4] for name, x in feeds.items()})
        apply()
    for param in net.params:
        np.testing.assert_allclose(ws[param], expected[param], atol=1e-4)


def test_recurrent_state_is_carried_from_step_to_step(rng):
    def build(steps):
        net, ws = og.Net(), og.Workspace(seed=0)
        state = [net.state(name, (2, 4)) for name in "hc"]
        y, last = og.layers.lstm(net, net.input("x", (2, steps, 3)), "rnn", 4, state=state)
        for new, old in zip(last, state, strict=True):
            net.Copy(new, old)
        og.optim.SGD(lr=0).minimize(net, net.SumSqrElements(y))
        ws.run(net.init)
        return net, ws

    x, (net, ws), (whole, expected) = rng.standard_normal((2, 6, 3)), build(2), build(6)
    expected.update((param, ws[param]) for param in net.params)
    train, infer = ws.compile(net, ["rnn"]), ws.compile(net.for_inference(["rnn"]))
    parts = [step({"x": x[:, 2 * i : 2 * i + 2]})[0] for i, step in enumerate([train, infer, train])]
    np.testing.assert_allclose(np.concatenate(parts, 1), expected.compile(whole, ["rnn"])({"x": x})[0], atol=1e-6)


def test_a_gradient_penalty_trains(rng):
    net, ws = og.Net(), og.Workspace(seed=0)
    x = net.input("x", (8, 2, 6, 6))
    h = net.MaxPool(net.Tanh(og.layers.conv(net, x, "conv", 4, 3, pad=1)), kernel=2, stride=2)
    score = og.layers.fc(net, net.Softmax(net.Flatten(net.Transpose(h, axes=[0, 2, 3, 1]))), "fc", 1)
    penalty = net.SumSqrElements(net.ReduceL2(net.add_gradient_ops(score, [x])[x], axes=[1, 2, 3]) - 1, average=True)
    og.optim.Adam(lr=0.02).minimize(net, penalty)
    ws.run(net.init)
    step, feeds = ws.compile(net, [penalty]), {"x": rng.standard_normal((8, 2, 6, 6))}
    losses = [step(feeds)[0] for _ in range(300)]
    assert losses[-1] < 0.05 * losses[0]


def table_after_training(optimizer, dense, also_dense=False):
    net, ws = og.Net(), og.Workspace(seed=0)
    table, ids = net.param("table", (6, 3)), net.input("ids", ("n",), "int32")
    source = net.Scale(table) if dense else table
    rows = [net.Gather([source, ids]), net.SparseLengthsMean([source, ids, net.Shape(ids)])]
    if also_dense:
        rows.append(net.Sin(table))
    optimizer.minimize(net, [net.SumSqrElements(each) for each in rows])
    ws.run(net.init)
    step = ws.compile(net, [])
    for indices in ([1, 4, 1], [0, 0], [4]):
        step({"ids": indices})
    return ws["table"], any(op.type.startswith("Sparse") and op.role == "update" for op in net.ops)


@pytest.mark.parametrize(
    ("optimizer", "is_sparse"),
    [
        (lambda: og.optim.SGD(lr=0.1), True),
        (lambda: og.optim.SGD(lr=0.1, clip_norm=0.5), True),
        (lambda: og.optim.Adagrad(lr=0.1, lr_decay=0.1), True),
        (lambda: og.optim.Adagrad(lr=0.1, weight_decay=0.1), False),
        (lambda: og.optim.SGD(lr=0.1, momentum=0.9), False),
        (lambda: og.optim.Adam(lr=0.1), False),
    ],
)
@pytest.mark.parametrize("also_dense", [False, True])
def test_sparse_equals_dense(optimizer, is_sparse, also_dense):
    got, took_rows = table_after_training(optimizer(), False, also_dense)
    np.testing.assert_allclose(got, table_after_training(optimizer(), True, also_dense)[0], atol=1e-6)
    assert took_rows == (is_sparse and not also_dense)


def test_a_lazy_optimizer_leaves_the_other_rows():
    initial, _ = table_after_training(og.optim.SGD(lr=0), False)
    table, _ = table_after_training(og.optim.AdamW(lr=0.1, lazy=True), False)
    assert (table != initial).any(1).tolist() == [True, True, False, False, True, False]


@pytest.mark.parametrize("optimizer", [og.optim.SGD, og.optim.Adagrad])
def test_a_sparse_step_copies_no_table_and_checks_every_index_first(optimizer):
    net, ws = og.Net(), og.Workspace(seed=0)
    bags = [og.layers.embedding(net, net.input(name, (4,), "int64"), f"table_{name}", 100_000, 64) for name in "ab"]
    optimizer(lr=0.1).minimize(net, bags)
    ws.run(net.init)
    step, before = ws.compile(net, []), dict(ws)
    with pytest.raises(og.DataError, match="'b' is 100000"):
        step({"a": [1, 2, 3, 4], "b": [1, 2, 3, 100_000]})
    assert_same_blobs(dict(ws), before)
    assert "x100000x64" not in "".join(row for row in step.explain().splitlines() if "scatter" not in row)


def test_a_sparse_gradient_is_a_pair():
    net = og.Net()
    indices, rows = net.add_gradient_ops(net.Gather(["table", "ids"]), sparse=True)["table"]
    got = evaluate(net, [indices, rows], {"table": np.zeros((5, 2)), "ids": [[1, -1]]})
    assert [each.tolist() for each in got] == [[1, 4], [[1, 1], [1, 1]]]
