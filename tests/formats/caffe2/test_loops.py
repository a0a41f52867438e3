"""Caffe2's operators that hold nets, laid out as its Python helpers write them."""

import numpy as np
import pytest

import opgraph as og
from tests.formats.caffe2.texts import LINKS, STEP, block, integer, op, recurrent, recurrent_gradient
from tests.support.caffe2_models import binary, given
from tests.support.differences import assert_gradients

_rng = np.random.default_rng(0)
X, H, W = (_rng.standard_normal(shape, "f4") for shape in [(4, 3, 2), (1, 3, 2), (2, 2)])
INIT = given("w", [2, 2], W.ravel().tolist()) + given("b", [2], [0.5, -1])
WEIGHTS = {"w": W, "b": np.float32([0.5, -1])}


@pytest.fixture
def load(tmp_path):
    def start(predict, init=None, engine="reference"):
        (tmp_path / "net").write_bytes(predict if isinstance(predict, bytes) else predict.encode())
        (tmp_path / "init").write_text(init or "")
        net, blobs = og.load(tmp_path / "net", weights=init and tmp_path / "init")
        ws = og.Workspace(**({"engine": engine} if engine else {}))
        ws.update(blobs)
        return net, ws

    return start


def assert_close(results, expected):
    for got, want in zip(results, expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, strict=True)


def unrolled(v):
    h, rows = v["h"], []
    for x in v["x"]:
        h = np.tanh(h @ v["w"].T + v["b"] + x)
        rows.append(h.reshape(x.shape))
    return np.stack(rows)


@pytest.mark.parametrize("h", [H, H[0], H[0, 0]], ids=np.ndim)
@pytest.mark.parametrize(
    "written", [binary(recurrent()), recurrent(step_net=str(STEP))], ids=["binary", "step as text"]
)
def test_a_recurrent_network_runs_for_any_length(load, written, h):
    net, ws = load(written, INIT)
    assert (net.params, net.outputs) == (["w", "b"], ["all", "last"])
    step, expected = ws.compile(net), unrolled({"x": X, "h": h} | WEIGHTS)
    for steps in (4, 1):
        assert_close(step({"x": X[:steps], "h": h}), [expected[:steps], expected[steps - 1 : steps]])


def test_an_lstm_holds_its_state_past_each_sequences_length(load):
    cell = op("LSTMUnit", "h_prev c_prev x_t lengths timestep", "h_t c_t", forget_bias=1.0, sequence_lengths=1)
    links = {
        "link_internal": ["h_prev", "h_t", "c_prev", "c_t", "x_t"],
        "link_external": ["hs", "hs", "cs", "cs", "x"],
        "link_offset": [0, 1, 0, 1, 0],
        "alias_src": ["hs", "cs"],
        "recurrent_states": ["hs", "cs"],
        "initial_recurrent_state_ids": [1, 2],
    }
    written = op("RecurrentNetwork", "x h c lengths", "all last scopes", **LINKS | links | {"step_net": cell})
    net, ws = load(written, engine=None)
    gates, lengths = np.random.default_rng(1).standard_normal((4, 3, 8), "f4"), np.int32([4, 2, 0])
    h, c, rows = H[0].copy(), -H[0], []
    for t, row in enumerate(gates):
        (i, f, o, g), on = np.split(row, 4, axis=1), t < lengths
        c[on] = (c / (1 + np.exp(-f - 1)) + np.tanh(g) / (1 + np.exp(-i)))[on]
        h[on] = (np.tanh(c) / (1 + np.exp(-o)))[on]
        rows.append(h.copy())
    assert_close(ws.compile(net)({"x": gates, "h": H, "c": -H, "lengths": lengths}), [np.stack(rows), c[None]])


def test_the_files_own_gradient_of_a_recurrent_network(load):
    net, ws = load(recurrent() + recurrent_gradient(), INIT)
    feeds = {"x": X, "h": H, "dy": np.cos(X)}
    gradients = dict(zip("xwbh", ws.compile(net, ["dx", "dw", "db", "dh"])(feeds), strict=True))
    assert_gradients(lambda v: (unrolled(v) * v["dy"]).sum(), feeds | WEIGHTS, gradients)


def test_a_parameter_that_no_step_reads_has_a_gradient_of_zeros(load):
    step = op("Add", "h_prev b", "t") + op("Mul", "t x_t", "h_t")
    net, ws = load(recurrent(step_net=step) + recurrent_gradient(step_net=step), INIT)
    gradients = ws.compile(net, ["dw", "db"])({"x": X[:1], "h": H, "dy": H})
    assert_close(gradients, [np.zeros_like(W), (X[0] * H[0]).sum(0)])


LAYER = block(op("FC", "y w b", "t") + op("Tanh", "t", "y"), "y w b", "y")


def layer(y, v=WEIGHTS):
    return np.tanh(y @ v["w"].T + v["b"])


@pytest.mark.parametrize(("otherwise", "expected"), [(op("Cos", "x", "y"), np.cos(H[0])), (None, np.sin(H[0]))])
def test_a_branch(load, otherwise, expected):
    net, ws = load(op("Sin", "x", "y") + op("If", "flag y w b", "y", then_net=LAYER, else_net=otherwise), INIT)
    assert (net.params, net.outputs) == (["w", "b"], ["y"])
    step = ws.compile(net)
    assert_close(step({"x": H[0], "flag": np.array(True)}), [layer(np.sin(H[0]))])
    assert_close(step({"x": H[0], "flag": np.array([False])}), [expected])


def test_a_block_binds_some_blobs_and_keeps_the_others_to_itself(load):
    inner = op("Add", "a b", "t") + op("Mul", "t a", "r") + op("Cos", "t", "unread")
    do = op("Do", "x t scope", "z scope", net=inner, inner_blobs=["a", "b", "r"], outer_blobs_idx=[0, 1, 2])
    net, ws = load(op("Sin", "x", "t") + op("CreateScope", "", "scope") + do + op("Sub", "z t", "y"))
    assert_close(ws.compile(net)({"x": X}), [(X + np.sin(X)) * X - np.sin(X)])


START = integer("i", 0) + integer("one", 1) + integer("two", 2) + op("Copy", "x", "y")
COUNT = op("Add", "i one", "i") + op("LE", "i n", "go")
BODY = op("LE", "i two", "early") + op("If", "early", "y", then_net=LAYER, else_net=op("Add", "y x", "y"))


@pytest.mark.parametrize("n", [0, 1, 4])
@pytest.mark.parametrize(
    "loop",
    [op("While", "go", "y i", loop_net=BODY, cond_net=COUNT), COUNT + op("While", "go", "y i", loop_net=BODY + COUNT)],
    ids=["cond_net", "plain"],
)
def test_a_loop_with_a_branch_inside_and_our_gradient_of_it(load, loop, n):
    def expected(v):
        y = v["x"]
        for i in range(n):
            y = layer(y, v) if i < 2 else y + v["x"]
        return y

    net, ws = load(START + loop, INIT)
    grads, values = net.add_gradient_ops(net.SumSqrElements("y"), list("xwb")), {"x": H[0]} | WEIGHTS
    y, i, *gradients = ws.compile(net, ["y", "i", *(grads[name] for name in "xwb")])({"x": H[0], "n": np.int32([n])})
    assert_close([y, i], [expected(values), np.int32([n + 1])])
    assert_gradients(lambda v: (expected(v) ** 2).sum(), values, dict(zip("xwb", gradients, strict=True)))


def test_a_loop_within_a_loop(load):
    test = op("Add", "j one", "j") + op("LE", "j i", "more")
    inner = integer("j", 0) + op("ConstantFill", "", "more", shape=[1], dtype=5)
    inner += op("While", "more", "y", loop_net=op("Add", "y j", "y"), cond_net=test)
    net, ws = load(START + op("While", "go", "y", loop_net=inner, cond_net=COUNT))
    assert ws.compile(net, ["y"])({"x": np.int32([100]), "n": np.int32([3])})[0] == 100 + 1 + (1 + 2) + (1 + 2 + 3)


def test_a_blob_that_grows_in_a_loop_is_refused(load):
    net, ws = load(START + op("While", "go", "y", loop_net=op("Concat", "y x", "y dims", axis=0), cond_net=COUNT))
    with pytest.raises(og.Error, match=r"'y', begins as float32\[3, 2\], but the body makes it float32\[6, 2\]"):
        ws.compile(net, ["y"])({"x": H[0], "n": np.int32([2])})


def nested(depth):
    return op("If", "flag", "y", then_net=nested(depth - 1)) if depth else op("Sin", "y", "y")


def test_nets_nest_24_deep(load):
    net, ws = load(op("Cos", "x", "y") + nested(24))
    assert_close(ws.compile(net)({"x": X, "flag": np.array(True)}), [np.sin(np.cos(X))])


SIN = op("Sin", "x", "y")
REFUSED = [
    (nested(25), "nested more than 24 deep"),
    (binary(nested(25)), "nested more than 24 deep"),
    ('op { type: "If" arg { name: "then_net" n { ' * 2000 + "}}}" * 2000, "damaged"),
    (binary(recurrent())[:-20], "damaged"),
    (recurrent_gradient(), "list them as `external_output`"),
    (op("If", "", "y", then_net=SIN), "needs a condition"),
    (op("If", "flag", "y", then_net=3), "needs a net as its argument `then_net`"),
    (op("If", "flag", "y", then_net=SIN, elif_net=SIN), "unknown.*elif_net"),
    (op("If", "flag", "y", then_net=op("Unheard", "x", "y")), "not supported: 'Unheard'"),
    (op("If", "flag", "y", then_net=op("Sin", "x", "y", sped=1)), r"If \(operator 0\): Sin.*'sped'"),
    (op("If", "flag", "y", backward=True, then_net=SIN), "gradients of If, While and Do are not supported"),
    (op("While", "go", "y", loop_net=SIN), "could never end"),
    (op("While", "go", "y", loop_net=SIN, cond_net=op("While", "go", "y", loop_net=SIN, cond_net=COUNT)), "its own"),
    (op("Do", "x s", "y s", net=SIN, inner_blobs=["y"], outer_blobs_idx=[1]), "reads 'x', which `inner_blobs`"),
    (op("Do", "x s", "y s", net=SIN, inner_blobs=["x"], outer_blobs_idx=[2]), "refers to its blob 2"),
    (recurrent(step_net="op { type"), "text of a `step_net` is damaged"),
    (recurrent(step_net=SIN), "writes no blob that is linked"),
    (recurrent(step_net=STEP + op("Sin", "t", "h_prev")), "overwrites 'h_prev'"),
    (recurrent(step_net=STEP + recurrent_gradient()), "holds a RecurrentNetworkGradient"),
    (recurrent(link_offset=[0, 1]), "must have one length"),
    (recurrent(link_offset=["a", "b", "c"]), "must be of type int"),
    (recurrent(link_offset=[0, 1, 2]), "the offset 2"),
    (recurrent(link_window=[1, 1, 3]), "window of several steps"),
    (recurrent(alias_src=["states", "x"]), "none of its `recurrent_states`"),
    (recurrent(alias_dst=["all", "other"]), "no alias gives its output 'last'"),
    (recurrent() + recurrent_gradient(param=[2]), "do not fit its arguments"),
    (recurrent_gradient(step_net=STEP + op("Dropout", "h_t", "h_t mask", is_test=0)), "draws random numbers"),
]


@pytest.mark.parametrize(("written", "message"), REFUSED, ids=range(len(REFUSED)))
def test_what_is_damaged_or_unsupported_is_refused(load, written, message):
    with pytest.raises(og.Error, match=message):
        load(written)
