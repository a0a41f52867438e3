"""Loops and branches, against the same code run step by step in Python, where it unrolls into plain operators."""

import signal
import sys
import types

import numpy as np
import onnxruntime
import pytest

import opgraph as og
from tests.support.counting import counting_plans
from tests.support.nets import assert_same_blobs, evaluate, f32

m = og.math


def scan_in_python(body, init, xs=None, *, length=None, reverse=False, recompute=False):
    carry, ys = init, {}
    for t in list(range(length or xs.shape[0]))[:: -1 if reverse else 1]:
        carry, ys[t] = body(carry, None if xs is None else xs[t])
    return carry, None if ys[0] is None else m.stack([ys[t] for t in sorted(ys)])


def while_in_python(test, body, init, *, max_steps=None, steps):
    for _ in range(steps):
        init = body(init)
    return init


def recurrent(loops, x, w, **options):
    last, ys = loops.scan(lambda h, row: (m.tanh(h @ w + row), h * row), x[0] * 0.5, x, **options)
    return last.sum() + (ys * ys).sum()


def nested(loops, x, w):
    def outer(carry, row):
        (a, b), _ = loops.scan(lambda c, _: ((m.sin(c[1] @ w), c[0] * row), None), (carry, row), length=2)
        return a + b, None

    return loops.scan(outer, m.ones(3, "f8"), x)[0].sum()


def looked_up(loops, x, w):
    return loops.scan(lambda c, i: (c * w[i].sum() + x[i, 0], c), x.sum(), m.arange(x.shape[0]) % 3)[1].sum()


def halving(loops, x, w, steps=5):
    known = {} if isinstance(loops, og.Net) else {"steps": steps}
    body = lambda c: (c[0] + 1, m.sin(c[1] @ w) * 0.5 + x[0])  # noqa: E731
    return loops.while_loop(lambda c: c[0] < steps, body, (m.asarray(x[0, 0] * 0), x[1]), **known)[1].sum()


def while_in_a_scan(loops, x, w):
    return loops.scan(lambda c, _: (halving(loops, x * c, w, steps=35), None), x[2, 2], length=2)[0]


PROGRAMS = {
    "scan": recurrent,
    "reverse": lambda *inputs: recurrent(*inputs, reverse=True),
    "recompute": lambda *inputs: recurrent(*inputs, recompute=True),
    "recompute in reverse": lambda *inputs: recurrent(*inputs, recompute=True, reverse=True),
    "nested": nested,
    "looked up": looked_up,
    "while": halving,
    "while in a scan": while_in_a_scan,
}


def two_orders(program, feeds, unrolled, **options):
    net = og.Net()
    x, w = net.input("x", (7 if unrolled else "time", 3), "f8"), net.input("w", (3, 3), "f8")
    with net.adding_as("forward"):
        y = program(types.SimpleNamespace(scan=scan_in_python, while_loop=while_in_python) if unrolled else net, x, w)
    first = list(net.add_gradient_ops(y, [x, w]).values())
    second = net.add_gradient_ops((first[0] ** 2).sum() + m.sin(first[1]).sum(), [x, w])
    return evaluate(og.Net.from_definition(net.definition), [y, *first, *second.values()], feeds, **options)


@pytest.mark.parametrize("name", PROGRAMS)
def test_values_and_two_orders_of_gradient(name, rng):
    feeds = {"x": rng.standard_normal((7, 3)), "w": rng.standard_normal((3, 3)) / 2}
    wanted = two_orders(PROGRAMS[name], feeds, unrolled=True, bypass="all")
    for options in [{}, {"bypass": "all"}, {"check_memory": True}][: 3 if name == "scan" else 1]:
        for got, want in zip(two_orders(PROGRAMS[name], feeds, False, **options), wanted, strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-9, atol=1e-12)


def test_one_operator_and_one_plan_serve_any_length():
    net = og.Net()
    x = net.input("x", ("time",))
    net.outputs = [*net.scan(lambda total, row: (total + row, total), 0, x)]
    assert [op.type for op in net.ops].count("Scan") == 1
    step = og.Workspace().compile(net)
    with counting_plans() as plans:
        assert [step({"x": np.ones(n)})[0] for n in (5, 900, 2)] == [5, 900, 2]
    assert len(plans) == 1
    assert [y.tolist() for n in (0, 1) for y in step({"x": np.ones(n)})] == [0, [], 1, [0]]


def test_recomputing_keeps_the_square_root_of_the_steps():
    def megabytes(recompute):
        net = og.Net()
        last, _ = net.scan(lambda c, _: (m.sin(c), None), net.input("x", (1000,)), length=10_000, recompute=recompute)
        text = og.Workspace().compile(net, [net.add_gradient_ops(last)["x"]]).explain()
        return float(text.split(" MiB")[0].split()[-1])

    assert megabytes(recompute=True) < 1.5 < 38 < megabytes(recompute=False)


def test_only_the_branch_that_is_taken_checks_its_data_and_passes_a_gradient():
    net = og.Net()
    x, i = net.input("x", (3,)), net.input("i", (), "int64")
    y = net.cond(i < 3, lambda v: m.sqrt(v[i]), lambda v: v.sum(), x)
    slope = net.add_gradient_ops(y, x)[x]
    step = og.Workspace().compile(net, [y, slope, net.add_gradient_ops(slope, x)[x]])
    with counting_plans() as plans:
        assert [y.tolist() for y in step({"x": [4, -1, 9], "i": 0})] == [2, [0.25, 0, 0], [-1 / 32, 0, 0]]
        assert [y.tolist() for y in step({"x": [4, -1, 9], "i": 99})] == [12, [1, 1, 1], [0, 0, 0]]
    assert len(plans) == 1


def test_a_branch_may_hold_a_size_that_depends_on_data():
    net = og.Net()
    x = net.input("x", ("n",))
    y = net.cond(x.sum() > 0, lambda: m.arange(x.argmax()).sum(), lambda: -1)
    step = og.Workspace().compile(net, [y])
    assert [step({"x": x})[0] for x in (f32(0, 0, 0, 9), f32(-1))] == [3, -1]


def test_a_while_loop_ends_by_its_test_or_its_limit():
    net = og.Net()
    x = net.input("x", ())
    ys = [net.while_loop(lambda c: c < 100, lambda c: c * 2, x, max_steps=limit) for limit in (None, 3, 0)]
    step = og.Workspace().compile(net, [*ys, net.add_gradient_ops(ys[0])[x]])
    assert [list(map(float, step({"x": x}))) for x in (1, 60, 500)] == [
        [128, 8, 1, 128],
        [120, 120, 60, 2],
        [500, 500, 500, 1],
    ]


@pytest.mark.parametrize("recompute", [False, True])
def test_each_iteration_draws_its_own_numbers_and_the_gradient_sees_them(recompute):
    net = og.Net()
    x = net.input("x", (10, 64))
    _, y = net.scan(lambda _, row: (None, net.Dropout(row)), None, x, recompute=recompute)
    ws, ones = og.Workspace(seed=0), {"x": np.ones((10, 64))}
    step = ws.compile(net, [y, net.add_gradient_ops(y)[x]])
    (first, slope), (second, _) = step(ones), step(ones)
    assert len({row.tobytes() for row in [*first, *second]}) == 20
    np.testing.assert_array_equal(first, slope)
    before = ws.checkpoint()
    assert (ws.compile(net.for_inference([y]))(ones)[0] == 1).all()
    assert_same_blobs(ws.checkpoint(), before)


def test_a_body_declares_parameters_and_updates_statistics():
    net, ws = og.Net(), og.Workspace()
    net.scan(lambda _, row: (None, og.layers.batch_norm(net, row, "bn", momentum=0.5)), None, net.input("x", (2, 3, 1)))
    ws.run(net.init)
    ws.run(net, {"x": [[[4]] * 3, [[8]] * 3]})
    assert (net.params, ws["bn_mean"]) == (["bn_w", "bn_b"], 5)


def test_a_users_kernel_and_its_maker_work_in_a_body():
    schema = og.operator("Thrice", inputs={"x": ""}, outputs={"y": ""})
    schema.shape(lambda args, x: x)
    schema.kernel()(lambda x, y: np.multiply(x, 3, out=y))
    schema.gradient(lambda g: [g.op("Thrice", [g.output_grad(0)])])
    net = og.Net()
    y, _ = net.scan(lambda c, _: (net.Thrice(c), None), net.input("x", (1,)), length=4)
    assert evaluate(net, [y, net.add_gradient_ops(y)["x"]], {"x": [2]}) == (162, 81)


def test_a_body_may_take_gradients():
    net = og.Net()
    target = net.input("target", ())
    y, _ = net.scan(lambda x, _: (x - 0.25 * net.add_gradient_ops((x - target) ** 2, x)[x], None), 0.0, length=3)
    assert evaluate(net, [y, net.add_gradient_ops(y)[target]], {"target": 8}) == (7, 7 / 8)


def test_a_failed_check_in_any_iteration_refuses_the_step():
    net, ws = og.Net(), og.Workspace()
    table, indices = net.state("table", (3,), value=1.0), net.input("i", (2, 3), "int64")
    total, _ = net.scan(lambda c, row: (net.scan(lambda c, i: (c + table[i], None), c, row)[0], None), 0.0, indices)
    net.Add([table, total], table)
    ws.run(net.init)
    with pytest.raises(og.DataError, match=r"iteration 1: Scan .*iteration 2: Gather .*test_control_flow.* is 7"):
        ws.compile(net, [])({"i": [[0, 1, 2], [0, 1, 7]]})
    assert ws["table"].tolist() == [1, 1, 1]


@pytest.mark.skipif(sys.platform == "win32", reason="it has no timer signal")
def test_a_signal_stops_a_loop_that_never_ends():
    net, ws = og.Net(), og.Workspace()
    count = net.state("count", (), value=1.0)
    net.Copy(net.while_loop(lambda c: c > net.input("limit", ()), lambda c: c + 1, count + 1), count)
    ws.run(net.init)
    step = ws.compile(net, [])
    step({"limit": 9})
    earlier = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        with pytest.raises(KeyboardInterrupt):
            step({"limit": 0})
    finally:
        signal.signal(signal.SIGALRM, earlier)
    assert ws["count"] == 2


def test_they_print_draw_and_save(tmp_path, rng):
    net = og.Net()
    net.outputs = [while_in_a_scan(net, net.input("x", (3, 3), "f8"), net.input("w", (3, 3), "f8"))]
    feeds = {"x": rng.standard_normal((3, 3)), "w": rng.standard_normal((3, 3))}
    og.save(tmp_path / "net.safetensors", net, {})
    loaded, _ = og.load(tmp_path / "net.safetensors")
    assert loaded.definition == net.definition == og.NetDef.model_validate_json(net.definition.model_dump_json())
    assert evaluate(loaded, None, feeds) == evaluate(net, None, feeds)
    assert all("= While(" in str(net) and word in net.draw().source for word in ("Scan", "While", "Sin"))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda net, x: net.scan(lambda c, _: (c[1:], None), x, length=2), r"carry 0, 'x', begins as float32\[3\]"),
        (lambda net, x: net.while_loop(lambda c: c.sum() > 0, lambda c: c > 0, x), r"'x'.* makes it bool\[3\]"),
        (lambda net, x: net.while_loop(lambda c: c > 0, abs, x), "must give one bool"),
        (lambda net, x: net.scan(lambda c, row: c, x, x), "returns a pair"),
        (lambda net, x: net.scan(lambda c, row: ((c, c), None), x, x), "begins as 1 blobs"),
        (lambda net, x: net.scan(lambda c, row: (c, None), x), "`xs` or a `length`"),
        (lambda net, x: net.scan(lambda c, row: (c, None), x, x, length=4), "one length"),
        (lambda net, x: net.scan(lambda c, row: (c, None), x, length=np.int64(-1)), "0 or more"),
        (lambda net, x: net.cond(x[0] > 0, lambda: x, lambda: x[1:]), "but the other"),
        (lambda net, x: net.cond(x > 0, lambda: x, lambda: x), "1 element"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(mistake, message):
    net = og.Net()
    with pytest.raises(og.Error, match=message):
        mistake(net, net.input("x", (3,)))
    assert {"Scan", "While", "If"}.isdisjoint(op.type for op in net.ops)


def test_nesting_has_a_limit():
    net = og.Net()

    def nest(x, depth):
        return net.scan(lambda c, _: (nest(c, depth - 1), None), x, length=1)[0] if depth else -x

    with pytest.raises(og.Error, match="48"):
        nest(net.input("x", ()), 49)


def test_a_shape_may_not_depend_on_a_carry():
    net = og.Net()
    y, _ = net.scan(lambda c, _: (m.arange(c).sum(), None), net.input("n", (), "int64"), length=2)
    with pytest.raises(og.ShapeError, match="cannot depend on what it computes"):
        evaluate(net, [y], {"n": 3})


@pytest.mark.parametrize("name", ["reverse", "nested", "while in a scan"])
def test_they_export_and_are_read_back(name, tmp_path, rng):
    net = og.Net()
    x, w = net.input("x", ("time", 3)), net.input("w", (3, 3))
    with net.adding_as("forward"):
        y = PROGRAMS[name](net, x.astype("f8"), w.astype("f8"))
    net.outputs = [net.cond(y > 0, lambda: y * x, lambda: y - x)]
    og.save(tmp_path / "net.onnx", net, {})
    session, (loaded, blobs) = onnxruntime.InferenceSession(tmp_path / "net.onnx"), og.load(tmp_path / "net.onnx")
    for time in (3, 6):
        feeds = {"x": rng.standard_normal((time, 3), "f4"), "w": rng.standard_normal((3, 3), "f4") / 2}
        (want,) = session.run(None, feeds)
        for got in (evaluate(net, None, feeds), evaluate(loaded, None, feeds | blobs)):
            np.testing.assert_allclose(got[0], want, rtol=1e-9)


@pytest.mark.parametrize("declared", [[], ["float64"], ["float32", "float64"]], ids=str)
def test_a_weak_carry_keeps_its_digits_where_it_meets_no_float32(declared):
    net = og.Net()
    for dtype in declared:
        net.input(dtype, (), dtype)
    root = net.while_loop(lambda y: abs(y * y - 2) > 1e-15, lambda y: (y + 2 / y) / 2, np.float64(1), max_steps=50)
    assert abs(og.Workspace().compile(net, [root])()[0] - 2**0.5) < 1e-15


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_weak_values_pass_through_nested_bodies(dtype):
    net, times = og.Net(), np.array([0.1, 1 / 3])
    rate = net.input("rate", (), dtype)

    def advance(y, time):
        y = net.while_loop(lambda y: y > 0.2, lambda y: y * rate, y)
        return net.cond(time > 0.2, lambda y, time: y + time, lambda y, time: time, y, time), None

    last, _ = net.scan(advance, 0.7, times)
    (got,) = og.Workspace().compile(net, [last])({"rate": 0.5})
    assert got.dtype == dtype
    np.testing.assert_allclose(got, 0.1 + 1 / 3, rtol=2 * np.finfo(dtype).eps)


def test_a_carry_may_be_a_dict_in_any_order():
    net = og.Net()
    last, _ = net.scan(lambda c, _: ({"b": c["a"] + c["b"], "a": c["b"]}, None), {"a": 0, "b": 1}, length=10)
    assert og.Workspace().compile(net, [last["a"], last["b"]])() == (55, 89)
    with pytest.raises(og.DefinitionError, match=r"keys \['a'\], but the body gives \['b'\]"):
        net.scan(lambda c, _: ({"b": c["a"]}, None), {"a": 0}, length=1)
    with pytest.raises(og.DefinitionError, match="one branch gives the keys"):
        net.cond(True, lambda: {"a": 1}, lambda: {"b": 1})


def test_a_body_with_nothing_to_compute(rng):
    net = og.Net()
    last, _ = net.scan(lambda carry, _: (carry, None), net.input("x", (3,)), length=4)
    x = rng.standard_normal(3, "float32")
    np.testing.assert_array_equal(og.Workspace().compile(net, [last])({"x": x})[0], x)


def test_a_dict_keeps_its_order():
    net = og.Net()
    last, _ = net.scan(lambda d, _: (dict(zip("hc", d.values(), strict=True)), None), {"h": 1, "c": 2}, length=1)
    assert og.Workspace().compile(net, list(last.values()))() == (1, 2)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_in_a_net_of_one_dtype_a_weak_carry_has_it_at_once(dtype):
    net, seen = og.Net(), []

    def step(h, x):
        seen.append(h.dtype)
        return og.layers.fc(net, h, "fc", 3) + x, None

    assert net.scan(step, og.math.zeros((2, 3)), net.input("x", (4, 2, 3), dtype))[0].dtype == dtype
    assert seen == [dtype]


def test_a_body_that_is_called_again_declares_only_once():
    net = og.Net()
    x, _ = net.input("x", (4, 2, 3), "float64"), net.input("other", ())
    last, _ = net.scan(
        lambda h, x: (og.layers.fc(net, h, "fc", 3) + x * net.input("u", (3,)), None), np.zeros((2, 3)), x
    )
    ws = og.Workspace()
    ws.run(net.init)
    (got,) = ws.compile(net, [last])({"x": np.ones((4, 2, 3)), "u": np.zeros(3)})
    np.testing.assert_array_equal(got, np.zeros((2, 3)), strict=True)
    assert ws["fc_w"].dtype == np.float64


def test_weak_results_beside_undeclared_inputs():
    net = og.Net()
    x = net.Copy("x")
    chosen = net.cond(x.sum() > 0, lambda: 0.25, lambda: 0.5) * 2
    counted = net.scan(lambda n, row: (net.cond(row > 1, lambda: n + 1, lambda: n), None), 0.0, x)[0] * x.sum()
    assert og.Workspace().compile(net, [chosen, counted])({"x": np.float32([1, 2, 3])}) == (0.5, 12)


def test_a_constant_must_fit_the_dtype_that_it_takes():
    net = og.Net()
    small = net.input("small", (), "int8")
    with pytest.raises(og.DataError, match="cannot hold its value 1000"):
        net.cond(small < 0, lambda: 1000, lambda: small)
    with pytest.raises(og.DataError, match="cannot hold its value 1000"):
        net.scan(lambda total, _: (small, None), 1000, length=2)
