"""Small nets and helpers that several test files use."""

import numpy as np

import opgraph as og


def mlp(dtype="float32"):
    net = og.Net("mlp")
    x, label = net.input("x", ("batch", 6), dtype), net.input("label", ("batch",), "int32")
    h = net.Tanh(og.layers.fc(net, x, "hidden", units=8), "hidden")
    net.SoftmaxWithLoss([og.layers.fc(net, h, "scores", units=3), label], ["prob", "loss"])
    return net


def batch(size=16, seed=0):
    x = np.random.default_rng(seed).standard_normal((size, 6)).astype("f4")
    return {"x": x, "label": x[:, :3].argmax(1).astype("i4")}


def trainer(optimizer=None, **options):
    """An MLP with updates, a workspace that is ready for it, and its step."""
    net, ws = mlp(), og.Workspace(**{"seed": 0, **options})
    (optimizer or og.optim.SGD(lr=0.1, momentum=0.9)).minimize(net, "loss")
    ws.run(net.init)
    return net, ws, ws.compile(net, ["loss"])


def evaluate(net, outputs, feeds=None, **options):
    return og.Workspace(**options).compile(net, outputs)(feeds)


def assert_same_blobs(a, b):
    assert a.keys() == b.keys()
    for name in a:
        np.testing.assert_array_equal(a[name], b[name], err_msg=name)


def f32(*values):
    return np.array(values, "f4")


def train(threads=3):
    """The blobs after some steps that are large enough to share among threads."""
    _, ws, step = trainer(threads=threads)
    feeds = batch(30_000)
    for _ in range(20):
        step(feeds)
    assert "tasks" in step.explain()
    return dict(ws)
