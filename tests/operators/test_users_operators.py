import math

import numba
import numpy as np
import pydantic
import pytest

import opgraph as og
from tests.support.nets import assert_same_blobs, evaluate, f32


def unary(name, kernel, **options):
    schema = og.operator(name, doc="A test.", inputs={"x": "A tensor."}, outputs={"y": "A tensor."}, **options)
    schema.shape(lambda args, x: x)
    schema.kernel(device="cpu")(kernel)
    return schema


@pytest.mark.parametrize(
    ("name", "reads"),
    [
        ("Sin", "x"),
        ("Log", "x"),
        *((name, "y") for name in ("Tanh", "Sigmoid", "Relu", "Elu", "Exp", "Sqrt", "Softplus")),
    ],
)
def test_a_unary_maker_emits_one_registered_operator(name, reads):
    net = og.Net()
    net.add_gradient_ops({net.add(name, "x", "y"): "dy"})
    assert [(op.type, op.inputs) for op in net.ops[1:]] == [(name + "Gradient", (reads, "dy"))]
    assert list(og.registry[name + "Gradient"].inputs) == [reads, "dy"]


def test_a_formula_gives_a_schema_and_any_order():
    @og.elementwise("Wave")
    def wave(x, y, *, rate: float = 1.0):
        """A wave."""
        return og.math.sin(rate * x) * y

    assert (og.registry["Wave"].doc, list(og.registry["Wave"].inputs)) == ("A wave.", ["x", "y"])
    net, x = og.Net(), np.linspace(0, 1, 5)
    derivative = net.Wave(["x", "y"], rate=2)
    for _ in range(5):
        derivative = net.add_gradient_ops(derivative, ["x"])["x"]
    np.testing.assert_allclose(evaluate(net, [derivative], {"x": x, "y": np.array(3.0)})[0], 96 * np.cos(2 * x))


def test_several_results_a_flag_and_a_stated_gradient():
    og.elementwise("Both")(lambda x, *, flip=False: (x > 0, -x if flip else x * x, 1))
    assert [y.tolist() for y in og.ops.Both(f32(-2, 3), flip=True)] == [[False, True], [2, -3], [1, 1]]
    og.testing.check_gradient("Both", f32(-2, 3), orders=2)
    og.elementwise("Grow", gradient=lambda y, dy, rate: dy * rate * y)(lambda x, *, rate=1: og.math.exp(rate * x))
    og.testing.check_operator("Grow", f32(0, 1), rate=0.5, orders=3)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (lambda x: x if x > 0 else -x, "og.math.where"),
        (lambda x: max(x, 0), "og.math.maximum"),
        (lambda x: math.sin(x), "functions of og.math"),
        (lambda x: np.sin(x), "functions of og.math"),
        (lambda x, beta=1.0: x, r"after a `\*`"),
        (lambda x: None, "None came"),
    ],
)
def test_a_bad_formula_is_refused_where_it_is_declared(formula, message):
    with pytest.raises(og.Error, match=message):
        og.elementwise("Bad")(formula)
    assert "Bad" not in og.registry


def test_registering_again_replaces_a_users_operator_only():
    og.elementwise("Twice")(lambda x: 2 * x)
    net = og.Net()
    step = og.Workspace().compile(net, [net.Twice("x"), net.add_gradient_ops("Twice@1")["x"]])
    assert (*step({"x": f32(1)}), og.ops.Twice(f32(1))) == (2, 2, 2)
    og.elementwise("Twice")(lambda x: 3 * x)
    assert (*step({"x": f32(1)}), og.ops.Twice(f32(1))) == (3, 3, 3)
    for builtin in ("Sin", "SinGradient"):
        with pytest.raises(og.Error, match="built-in"):
            og.elementwise(builtin)(lambda x: x)


def test_a_numba_kernel_joins_the_native_plan_with_any_arguments():
    class Args(pydantic.BaseModel):
        scale: float = 1
        picks: list[int] = [0]
        mode: str = "add"
        limit: float | None = None

    @numba.njit
    def kernel(x, y, scale, picks, mode, limit):
        for i in picks:
            y[i] += scale * x[i].sum() if mode == "add" and limit is None else 0

    unary("Pick", kernel, args=Args)
    net = og.Net()
    step = og.Workspace().compile(net, [net.Negative(net.Pick(net.Negative("x"), scale=2, picks=(1, 1)))])
    assert step({"x": f32([1, 2], [3, 4])})[0].tolist() == [[0, 0], [28, 28]]
    assert "in Python" not in step.explain()


def doubled(x, y):
    y[...] = 2 * x


@pytest.mark.parametrize("jit", [numba.njit, numba.njit("void(f4[::1], f4[::1])"), lambda function: function])
@pytest.mark.parametrize("inplace", [[], [(0, 0)]])
def test_kernels_of_each_kind(jit, inplace):
    unary("Double", jit(doubled), inplace=inplace).gradient(lambda g: [g.op("Double", [g.output_grad(0)])])
    og.testing.check_operator("Double", f32(1, 2), expected=f32(2, 4), orders=2)


def raises(x, y):
    raise ValueError("no good")


def overruns(x, y):
    y[len(y) + 10**9] = 1


def returns(x, y):
    return x * 2


def overwrites(x, y):
    x[0] = 1


@pytest.mark.parametrize("jit", [numba.njit, lambda function: function])
@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (raises, "no good"),
        (overruns, "out of bounds"),
        (returns, "must write into"),
        (overwrites, "read-?only"),
        (lambda x: None, "argument"),
    ],
)
def test_a_faulty_kernel_refuses_the_step(jit, kernel, message):
    unary("Faulty", jit(kernel))
    net, ws = og.Net(), og.Workspace()
    y = net.Faulty(net.Scale("w", "w", scale=2))
    ws["w"] = f32(1, 2)
    with pytest.raises(og.KernelError, match=f"(?s)Faulty .*{message}"):
        ws.compile(net, [y])()
    assert_same_blobs(dict(ws), {"w": f32(1, 2)})


def test_a_shape_that_depends_on_data():
    positives = og.operator("Positives", inputs={"x": "A vector."}, outputs={"y": "Its positive elements."})
    positives.shape(lambda args, x: x.with_shape(["count" if x.value is None else (x.value > 0).sum()]))
    positives.kernel()(lambda x, y: np.copyto(y, x[x > 0]))
    net = og.Net()
    step = og.Workspace().compile(net, [net.Sqr(net.Positives(net.Negative(net.input("x", (3,)))))])
    assert [step({"x": x})[0].tolist() for x in ([1, -2, -3], [1, 2, -3], [1, 2, 3])] == [[4, 9], [9], []]


def test_an_edited_callee_of_a_users_kernel_runs_in_the_next_process(python, tmp_path):
    code = """
        import numba, opgraph as og
        from callee import factor
        op = og.operator("Times", inputs={"x": ""}, outputs={"y": ""})
        op.shape(lambda args, x: x)
        op.kernel()(numba.njit(lambda x, y: y.fill(x[0] * factor())))
        print(og.ops.Times([1.0]))
    """
    for factor in (2, 30):
        (tmp_path / "callee.py").write_text(f"import numba\nfactor = numba.njit(lambda: {factor})")
        assert python(code, cwd=tmp_path) == f"[{factor}.]\n"


def test_the_checkers_find_faults():
    schema = unary("Wrong", doubled)
    schema.gradient(lambda g: [g.op("Scale", [g.output_grad(0)], scale=2.01)])
    with pytest.raises(og.Error, match="finite differences"):
        og.testing.check_gradient("Wrong", f32(1, 2))
    schema.kernel(engine="reference")(lambda x, y: np.copyto(y, 3 * x))
    with pytest.raises(AssertionError, match=r"engine 'tuned', is 2.0 at \[0\], but 3.0"):
        og.testing.check_operator("Wrong", f32(1, 2))


def test_the_checker_finds_a_false_claim_to_work_in_place():
    def reverse(x, y):
        for i in range(len(x)):
            y[i] = x[-1 - i]

    unary("Reverse", reverse, inplace=[(0, 0)])
    with pytest.raises(og.Error, match="is expected"):
        og.testing.check_operator("Reverse", f32(1, 2, 3), expected=f32(3, 2, 1))


def test_the_checker_steps_aside_from_a_kink():
    assert og.testing.check_gradient("Relu", np.zeros(5)) is None
