"""If, Loop, Scan and recurrent operators of a free length, against ONNX Runtime."""

import numpy as np
import pytest

import opgraph as og
from tests.support.counting import counting_plans
from tests.support.onnx_models import parse, session, workspace, written

rng = np.random.default_rng(0)

MODELS = {
    "a branch on data": """(float[n, 3] x) => (float[n, 3] y) {
        total = ReduceSum <keepdims = 0> (x)
        c = Greater (total, zero)
        y = If (c) <then_branch = t () => (a) { a = Sin (x) }, else_branch = e () => (b) { b = Mul (x, total) }>
    }""",
    "branches of different ranks": """(float[n, 3] x) => (y) {
        total = ReduceSum <keepdims = 0> (x)
        c = Greater (total, zero)
        z = If (c) <
            then_branch = t () => (a) { a = Sin (x) },
            else_branch = e () => (b) { b = ReduceMax <axes = [0], keepdims = 0> (x) }
        >
        y = Softmax (z)
    }""",
    "two such branches in a row": """(float[n, 3] x) => (y) {
        total = ReduceSum <keepdims = 0> (x)
        c = Greater (total, zero)
        z = If (c) <then_branch = t () => (a) { a = Sin (x) }, else_branch = e () => (b) { b = Unsqueeze (x, one) }>
        size = Abs (total)
        d = Greater (size, thirty)
        y = If (d) <then_branch = t () => (p) { p = Unsqueeze (z, one) }, else_branch = e () => (q) { q = Neg (z) }>
    }""",
    "a scan from the end": """(float[n, 3] x) => (float[3] last, float[3, n] ys) {
        first = ReduceMax <axes = [0], keepdims = 0> (x)
        last, ys = Scan (first, x) <
            num_scan_inputs = 1, scan_input_directions = [1], scan_output_axes = [1],
            body = b (float[3] s, float[3] row) => (next, y) { next = Add (s, row)  y = Mul (s, first) }
        >
    }""",
    "a loop that stacks until its test fails": """(float[n, 3] x) => (float last, float[m, n, 3] ys) {
        first = ReduceL2 <keepdims = 0> (x)
        last, ys = Loop ("", yes, first) <body = b (int64 i, bool c, float s) => (bool more, next, y) {
            next = Add (s, s)
            more = Less (next, hundred)
            y = Div (x, s)
        }>
    }""",
    "an LSTM in two directions": """(float[n, 3] x) => (float[n, 2, 1, 2] y, float[2, 1, 2] h) {
        sequence = Unsqueeze (x, one)
        y, h = LSTM <hidden_size = 2, direction = "bidirectional"> (sequence, w, r)
    }""",
}
CONSTANTS = {"zero": np.float32(0), "thirty": np.float32(30), "hundred": np.float32(100), "yes": True, "one": [1]}
CONSTANTS |= {"w": rng.standard_normal((2, 8, 3), "f4"), "r": rng.standard_normal((2, 8, 2), "f4")}


@pytest.mark.parametrize("name", MODELS)
def test_it_agrees_at_any_length(name, tmp_path):
    path = written(parse(f"g {MODELS[name]}", **CONSTANTS), tmp_path)
    net, blobs = og.load(path)
    step = workspace(blobs).compile(net)
    for length, mean in [(4, 2), (4, -2), (7, 2), (1, -9)]:
        feeds = {"x": rng.standard_normal((length, 3), "f4") + mean}
        for got, want in zip(step(feeds), session(path).run(None, feeds), strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-6, strict=True)


def test_constants_before_a_size_from_data_stay_constants():
    net = og.Net()
    x, shape = net.input("x", (6,)), net.constant([2, 3])
    count = og.math.arange(x.argmax())
    step = og.Workspace().compile(net, [count, net.Reshape([x, shape])])
    with counting_plans() as plans:
        assert [y.shape for y in step({"x": np.arange(6)})] == [(5,), (2, 3)]
    assert len(plans) == 2
    assert "GivenTensorFill" not in step.explain()
