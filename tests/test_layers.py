import itertools

import numpy as np
import pytest
import scipy.special

import opgraph as og
from tests.support.records.elementwise import sigmoid


def run(net, outputs, feeds):
    ws, rng = og.Workspace(seed=0), np.random.default_rng(1)
    ws.run(net.init)
    for name in net.params:  # so that biases count too
        ws[name] = ws[name] + rng.normal(0, 0.1, ws[name].shape)
    return ws, ws.compile(net, outputs)(feeds)


def test_lstm(rng):
    net, x, lengths = og.Net(), rng.standard_normal((3, 4, 5)), np.array([4, 2, 0])
    y, last = og.layers.lstm(
        net, net.input("x", ("n", 4, 5), "float64"), "rnn", 6, lengths=net.input("lengths", ("n",), "int32")
    )
    ws, (got, got_h, got_c) = run(net, [y, *last], {"x": x, "lengths": lengths})
    h = c = np.zeros((3, 6))
    for t in range(4):
        i, f, o, g = np.split(x[:, t] @ ws["rnn_x_w"].T + ws["rnn_x_b"] + h @ ws["rnn_h_w"].T, 4, 1)
        c = np.where((t < lengths)[:, None], sigmoid(f) * c + sigmoid(i) * np.tanh(g), c)
        h = np.where((t < lengths)[:, None], sigmoid(o) * np.tanh(c), h)
        np.testing.assert_allclose(got[:, t], h)
    np.testing.assert_allclose([got_h, got_c], [h, c])


def test_gru(rng):
    net, x, h = og.Net(), rng.standard_normal((3, 4, 5)), rng.standard_normal((3, 6))
    _, last = og.layers.gru(
        net, net.input("x", ("n", 4, 5), "float64"), "rnn", 6, state=net.input("h", ("n", 6), "float64")
    )
    ws, (got,) = run(net, [last], {"x": x, "h": h})
    for t in range(4):
        a, b = (np.split(v @ ws[f"rnn_{k}_w"].T + ws[f"rnn_{k}_b"], 3, 1) for k, v in (("x", x[:, t]), ("h", h)))
        z = sigmoid(a[1] + b[1])
        h = z * h + (1 - z) * np.tanh(a[2] + sigmoid(a[0] + b[0]) * b[2])
    np.testing.assert_allclose(got, h)


@pytest.mark.parametrize("layer", [og.layers.lstm, og.layers.gru])
def test_the_second_direction_starts_at_the_end_of_each_sequence(layer, rng):
    net, x, lengths = og.Net(), rng.standard_normal((3, 5, 2)), [5, 2, 1]
    both, _ = layer(
        net, net.input("x", ("n", "t", 2), "f8"), "rnn", 4, lengths=net.input("n", ("n",), "i8"), bidirectional=True
    )
    ws, (got,) = run(net, [both], {"x": x, "n": lengths})
    for name, features, order in [("rnn", slice(4), 1), ("rnn_reverse", slice(4, 8), -1)]:
        alone = og.Net()
        step = ws.compile(alone, [layer(alone, alone.input("x", (1, "t", 2), "f8"), name, 4)[0]])
        for i, length in enumerate(lengths):
            (want,) = step({"x": x[i : i + 1, :length][:, ::order]})
            np.testing.assert_allclose(got[i, :length, features], want[0, ::order])


def ctc_by_enumeration(scores, label):
    probabilities, total = scipy.special.softmax(scores, -1), 0
    for path in itertools.product(range(scores.shape[1]), repeat=len(scores)):
        if [c for c, _ in itertools.groupby(path) if c] == label:
            total += probabilities[range(len(scores)), path].prod()
    return -np.log(total) if total else np.inf


def ctc_step():
    net = og.Net()
    scores, labels = net.input("scores", ("n", "t", 3), "f8"), net.input("labels", ("n", "longest"), "i4")
    loss = og.layers.ctc_loss(net, scores, labels, *(net.input(name, ("n",), "i4") for name in ("frames", "letters")))
    return og.Workspace().compile(net, [loss, net.add_gradient_ops(loss, scores)[scores]])


def test_ctc_loss_sums_over_all_alignments(rng):
    labels, frames, scores = [[1, 2, 1], [2, 2], [], [1], [1, 1]], [5, 4, 3, 1, 2], rng.standard_normal((5, 5, 3))
    padded = [[*label, -1, -1, -1][:3] for label in labels]
    loss, gradient = ctc_step()({"scores": scores, "labels": padded, "frames": frames, "letters": [*map(len, labels)]})

    def wanted(scores):
        return np.array([ctc_by_enumeration(x[:n], label) for x, n, label in zip(scores, frames, labels, strict=True)])

    np.testing.assert_allclose(loss, wanted(scores))
    nudge = 1e-6 * rng.standard_normal(scores.shape)
    change = (wanted(scores + nudge)[:4] - wanted(scores - nudge)[:4]) / 2
    np.testing.assert_allclose((gradient * nudge).sum((1, 2))[:4], change, rtol=1e-6)
    assert not gradient[4].any()  # it has no alignment


@pytest.mark.parametrize("wrong", [{"labels": [[3]]}, {"frames": [3]}, {"letters": [2]}, {"letters": [-1]}])
def test_ctc_loss_refuses_what_is_out_of_range(wrong):
    with pytest.raises(og.DataError):
        ctc_step()({"scores": np.ones((1, 2, 3)), "labels": [[1]], "frames": [2], "letters": [1]} | wrong)


@pytest.mark.parametrize("causal", [False, True])
def test_attention(rng, causal):
    net, x, mask = og.Net(), rng.standard_normal((2, 5, 6)), np.array([True, True, False, True, True])
    y = og.layers.attention(
        net, net.input("x", ("n", "t", 6), "float64"), "a", 2, causal=causal, mask=net.input("mask", ("t",), bool)
    )
    assert net.spec(y).shape == ("n", "t", 6)
    ws, (got,) = run(net, [y], {"x": x, "mask": mask})
    q, k, v = (x @ ws["a_qkv_w"].T + ws["a_qkv_b"]).reshape(2, 5, 3, 2, 3).transpose(2, 0, 3, 1, 4)
    weights = np.exp(q @ k.mT / 3**0.5) * mask * (np.tri(5) if causal else 1)
    mixed = (weights / weights.sum(-1, keepdims=True) @ v).transpose(0, 2, 1, 3).reshape(2, 5, 6)
    np.testing.assert_allclose(got, mixed @ ws["a_w"].T + ws["a_b"])


def test_attention_to_a_memory_of_another_length():
    net = og.Net()
    y = og.layers.attention(net, net.input("x", (2, 3, 4)), "a", 2, memory=net.input("m", (2, 7, 5)))
    assert run(net, [y], {"x": np.ones((2, 3, 4)), "m": np.ones((2, 7, 5))})[1][0].shape == (2, 3, 4)


def test_scopes_and_shared_parameters():
    net = og.Net()
    x = net.input("x", (1, 3))
    with net.scope("tower"), net.scope("top"):
        first = og.layers.fc(net, x, "fc", 3)
        with pytest.raises(og.Error, match="reuse=True"):
            og.layers.fc(net, x, "fc", 3)
    with net.scope("tower/top", reuse=True):
        second = og.layers.fc(net, first, "fc", 3)
        with pytest.raises(og.Error, match=r"already, as a parameter: float32\[3, 3\]"):
            og.layers.fc(net, x, "fc", 4)
    assert (first, net.params) == ("tower/top/fc", ["tower/top/fc_w", "tower/top/fc_b"])
    ws, (a, b) = run(net, [first, second], {"x": [[1, 2, 3]]})
    np.testing.assert_allclose(b, a @ ws["tower/top/fc_w"].T + ws["tower/top/fc_b"], rtol=1e-5)


def test_an_embedding_refuses_a_negative_index():
    net = og.Net()
    y = og.layers.embedding(net, net.input("ids", ("n",), "int64"), "table", 5, 2)
    with pytest.raises(og.DataError, match=r"is -1 at \[0\], but must be from 0 to 4"):
        run(net, [y], {"ids": [-1]})


@pytest.mark.parametrize("order", ["NCHW", "NHWC"])
def test_group_norm_rms_norm_and_a_transposed_convolution(order, rng):
    net, x = og.Net(), rng.standard_normal((2, 4, 4, 4))
    image, axis = net.input("x", ("n", 4, 4, 4), "float64"), order.index("C")
    grouped, scaled = og.layers.group_norm(net, image, "gn", 2, order=order), og.layers.rms_norm(net, image, "rms")
    doubled = og.layers.conv_transpose(net, image, "up", 6, 2, stride=2, order=order)
    ws, got = run(net, [og.math.moveaxis(grouped, axis, -1), scaled, og.math.moveaxis(doubled, axis, -1)], {"x": x})
    last = np.moveaxis(x, axis, -1)
    groups = last.reshape(2, 16, 2, 2)
    normal = (groups - groups.mean((1, 3), keepdims=True)) / np.sqrt(groups.var((1, 3), keepdims=True) + 1e-5)
    spread = np.einsum("nhwc,cijm->nhiwjm", last, np.moveaxis(ws["up_w"], axis, -1)).reshape(2, 8, 8, 6)
    np.testing.assert_allclose(got[0], normal.reshape(last.shape) * ws["gn_w"] + ws["gn_b"])
    np.testing.assert_allclose(got[1], x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-6) * ws["rms_w"])
    np.testing.assert_allclose(got[2], spread + ws["up_b"])
