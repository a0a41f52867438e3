"""Caffe's RNN and LSTM layers against their equations, at other lengths than the file declares."""

import numpy as np
import onnxruntime
import pytest

import opgraph as og
from opgraph.formats.caffe.messages import NetMessage
from tests.support.differences import assert_gradients

UNITS, FLAGS = 2, np.float32([[1, 0, 1], [1, 1, 0], [0, 1, 0.5], [1, 1, 1]])
STATES = {"RNN": ["h"], "LSTM": ["h", "c"]}


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def unrolled(kind, v):
    """The top, and the last states."""
    h, c, ys = v["h"][0], v["c"][0] if kind == "LSTM" else None, []
    for x, flags in zip(v["x"], v["cont"][..., None], strict=True):
        total = x.reshape(len(x), -1) @ v["r_x_w"].T + v["r_x_b"] + (flags * h) @ v["r_h_w"].T
        if "static" in v:
            total = total + v["static"] @ v["r_static_w"].T
        if kind == "RNN":
            h = np.tanh(total)
            ys.append(np.tanh(h @ v["r_out_w"].T + v["r_out_b"]))
        else:
            i, f, o, g = np.split(total, 4, axis=1)
            c = flags * sigmoid(f) * c + sigmoid(i) * np.tanh(g)
            h = sigmoid(o) * np.tanh(c)
            ys.append(h)
    return [np.stack(ys), *(state[None] for state in (h, c) if state is not None)]


def text(kind, shapes, tops=("y",), settings=f"num_output: {UNITS}"):
    inputs = "".join(f'input: "{name}" input_shape {{ dim: {shape} }}\n' for name, shape in shapes.items())
    wiring = f"bottom: {list(shapes)} top: {list(tops)}"
    return inputs + f'layer {{ name: "r" type: "{kind}" {wiring} recurrent_param {{ {settings} }} }}'


def loaded(folder, kind, *, static=False, exposed=False):
    """The net, its blobs, feeds for 4 steps of 3 streams, and the weights in the order of a `.caffemodel`."""
    rng, width, states = np.random.default_rng(0), UNITS * (4 if kind == "LSTM" else 1), STATES[kind] if exposed else []

    def bottoms(steps, streams):
        shapes = {"x": [steps, streams, 2, 3], "cont": [steps, streams]} | ({"static": [streams, 5]} if static else {})
        return shapes | {state: [1, streams, UNITS] for state in states}

    shapes = {"r_x_w": (width, 6), "r_x_b": (width,)} | ({"r_static_w": (width, 5)} if static else {})
    shapes |= {"r_h_w": (width, UNITS)} | ({"r_out_w": (UNITS, UNITS), "r_out_b": (UNITS,)} if kind == "RNN" else {})
    weights = {name: rng.standard_normal(shape, "f4") / 2 for name, shape in shapes.items()}
    stored = [{"shape": {"dim": w.shape}, "data": w.ravel().tolist()} for w in weights.values()]
    tops, settings = ["y", *(f"last_{state}" for state in states)], f"num_output: {UNITS} expose_hidden: {exposed}"
    (folder / "net.prototxt").write_text(text(kind, bottoms(7, 1), tops, settings))
    (folder / "net.caffemodel").write_bytes(NetMessage(layer=[{"name": "r", "blobs": stored}]).SerializeToString())
    feeds = {name: rng.standard_normal(shape, "f4") for name, shape in bottoms(4, 3).items()} | {"cont": FLAGS}
    return *og.load(folder / "net.prototxt", weights=folder / "net.caffemodel"), feeds, weights


def zeros(kind):
    return dict.fromkeys(STATES[kind], np.zeros((1, 3, UNITS), "f4"))


def assert_close(results, expected):
    for got, want in zip(results, expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize("exposed", [False, True])
@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize("kind", STATES)
def test_values_and_gradients(tmp_path, kind, static, exposed):
    net, blobs, feeds, weights = loaded(tmp_path, kind, static=static, exposed=exposed)
    assert net.params == list(weights)
    tops, values = list(net.outputs), zeros(kind) | feeds | weights
    wrt = [name for name in feeds | weights if name != "cont"]
    grads = net.add_gradient_ops(net.Sum([net.SumSqrElements(top) for top in tops]), wrt)
    ws = og.Workspace(engine="reference")
    ws.update(blobs)
    results = ws.compile(net, [*tops, *(grads[name] for name in wrt)])(feeds)

    def expected(values):
        return unrolled(kind, values)[: None if exposed else 1]

    assert_close(results[: len(tops)], expected(values))
    gradients = dict(zip(wrt, results[len(tops) :], strict=True))
    assert_gradients(lambda v: sum((y**2).sum() for y in expected(v)), values, gradients)


@pytest.mark.parametrize("kind", STATES)
def test_a_stream_goes_on_in_the_next_call_and_a_new_one_begins_with_zeros(tmp_path, kind):
    net, blobs, feeds, weights = loaded(tmp_path, kind)
    ws = og.Workspace()
    ws.update(blobs)
    step, whole = ws.compile(net), unrolled(kind, zeros(kind) | feeds | weights)[0]
    for part in (np.s_[:1, :1], np.s_[1:3, :1]):
        assert_close(step({name: x[part] for name, x in feeds.items()}), [whole[part]])
    wider = {name: np.concatenate([x[3:, :1], x[:1, 1:]], axis=1) for name, x in feeds.items()}
    assert_close(step(wider), [np.concatenate([whole[3:, :1], whole[:1, 1:]], axis=1)])


@pytest.mark.parametrize("kind", STATES)
def test_exposed_states_export_to_onnx(tmp_path, kind):
    net, blobs, feeds, weights = loaded(tmp_path, kind, static=True, exposed=True)
    og.save(tmp_path / "net.onnx", net, blobs)
    assert_close(onnxruntime.InferenceSession(tmp_path / "net.onnx").run(None, feeds), unrolled(kind, feeds | weights))


SEQUENCE = {"x": [4, 3, 6], "cont": [4, 3]}


@pytest.mark.parametrize(
    ("written", "message"),
    [
        (text("LSTM", SEQUENCE, settings=""), "`num_output` must be positive"),
        (text("LSTM", SEQUENCE, settings="num_output: 4000000000"), "absurd"),
        (text("LSTM", SEQUENCE, settings="num_output: 2 expose_hidden: true"), "takes 4 or 5 bottoms and 3 tops"),
        (text("RNN", SEQUENCE, ["y", "h"]), "without `expose_hidden` it takes 2 or 3 bottoms and 1 tops"),
        (text("RNN", SEQUENCE | {"x": [4, 3]}), "needs axes for the steps"),
        (text("RNN", SEQUENCE | {"cont": [3, 4]}), r"'cont' has shape \(3, 4\), but needs \(4, 3\)"),
        (text("LSTM", SEQUENCE | {"static": [4, 5]}), r"'static' has shape \(4, 5\)"),
    ],
    ids=range(7),
)
def test_a_layer_that_caffe_would_refuse_is_refused(tmp_path, written, message):
    (tmp_path / "net.prototxt").write_text(written)
    with pytest.raises(og.Error, match=f"layer 'r'.*{message}"):
        og.load(tmp_path / "net.prototxt")
