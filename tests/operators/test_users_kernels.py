"""What a user's kernel is called with, and that no error in it is lost."""

import types

import numba
import numpy as np
import pydantic
import pytest

import opgraph as og
from tests.support.nets import f32

JITS = [numba.njit, lambda function: function]


class LineArgs(pydantic.BaseModel):
    slope: float = 2
    shift: float = 5


def declare(kernel, inputs=("x",), outputs=("y",), **options):
    ports = {name.rstrip("?"): og.Port("", optional=name.endswith("?")) for name in inputs}
    schema = og.operator("Bound", inputs=ports, outputs=dict.fromkeys(outputs, ""), **options)
    schema.shape(lambda args, *specs: [og.TensorSpec(specs[-1].shape)] * len(outputs))
    schema.kernel()(kernel)


def swapped(x, y, shift, slope):
    y[:] = slope * x + shift


def keyword_only(x, y, *, shift, slope):
    y[:] = slope * x + shift


def outputs_last(shift, x, slope, y):
    y[:] = slope * x + shift


def other_names(a, out, m, c):
    out[:] = m * a + c


def one_name(a, out, shift, m, unused=0):
    out[:] = m * a + shift + unused


@pytest.mark.parametrize("jit", JITS)
@pytest.mark.parametrize("kernel", [swapped, keyword_only, outputs_last, other_names, one_name])
def test_arguments_are_bound_by_name_or_else_in_order(kernel, jit):
    declare(jit(kernel), args=LineArgs)
    assert og.ops.Bound(f32(0, 1), slope=3).tolist() == [5, 8]


def test_a_kernel_may_take_any_keywords():
    declare(lambda x, y, **args: np.copyto(y, args["slope"] * x + args["shift"]), args=LineArgs)
    assert og.ops.Bound(f32(0, 1)).tolist() == [5, 7]


@pytest.mark.parametrize(
    "kernel",
    [
        lambda b, a, y: np.subtract(a, b, out=y),
        lambda y, a, b: np.subtract(a, b, out=y),
        lambda b, a, out: np.subtract(a, b, out=out),
        lambda x, y, out: np.subtract(x, y, out=out),
        np.subtract,
    ],
)
@pytest.mark.parametrize("inplace", [[], [(0, 0)], [(1, 0)]])
def test_tensors_are_bound_by_name_only_if_all_are_named(kernel, inplace):
    declare(kernel, inputs="ab", inplace=inplace)
    assert og.ops.Bound(f32(5), f32(2)).tolist() == [3]


def with_bias(x, b, y, slope, shift):
    for i in range(len(x)):
        y[i] = slope * x[i]
        if b is not None:
            y[i] += b[i]


@pytest.mark.parametrize("jit", JITS)
@pytest.mark.parametrize("inplace", [[], [(0, 0)]])
def test_an_absent_input_is_none(jit, inplace):
    declare(jit(with_bias), inputs=["x", "b?"], args=LineArgs, inplace=inplace)
    assert [og.ops.Bound(f32(1)).item(), og.ops.Bound(f32(1), f32(10)).item()] == [2, 12]


def test_a_kernel_that_does_not_fit_is_told_what_it_gets():
    declare(lambda x, y, slope: None, args=LineArgs)
    with pytest.raises(og.KernelError, match=r"takes \(x, y, slope\), but is called with \(x, y, slope, shift\)"):
        og.ops.Bound(f32(1))


@numba.njit
def pick(x, i):
    return x[i]


@numba.njit
def pick_deeply(x, i, depth):
    return pick(x, i) if depth == 0 else pick_deeply(x, i, depth - 1)


@numba.extending.register_jitable
def pick_jitable(x, i):
    return x[i]


@numba.njit
def pick_or_raise(x, i):
    if i >= len(x):
        raise ValueError("my own bounds")
    return x[i]


library = types.ModuleType("library")
library.pick = pick


def looping_over(helper):
    def kernel(x, indices, y):
        for k in numba.prange(len(y)):
            y[k] = helper(x, indices[k])

    return kernel


@numba.njit(parallel=True)
def in_a_parallel_loop(x, indices, y):
    for k in numba.prange(len(y)):
        y[k] = x[indices[k]]


def through_a_parallel_helper(x, indices, y):
    in_a_parallel_loop(x, indices, y)


KERNELS = {
    "prange": in_a_parallel_loop,
    "helper": numba.njit(looping_over(pick)),
    "recursive helper": numba.njit(looping_over(numba.njit(lambda x, i: pick_deeply(x, i, 2)))),
    "helper in a module": numba.njit(looping_over(numba.njit(lambda x, i: library.pick(x, i)))),
    "jitable helper": numba.njit(looping_over(pick_jitable)),
    "helper in prange": numba.njit(parallel=True)(looping_over(pick)),
    "raise in prange": numba.njit(parallel=True, boundscheck=False)(looping_over(pick_or_raise)),
    "prange in a helper": numba.njit(through_a_parallel_helper),
    "prange under Python": through_a_parallel_helper,
    "helper under Python": looping_over(pick),
    "helper under two Python functions": looping_over(lambda x, i: library.pick(x, i)),
}


@pytest.mark.parametrize("kind", KERNELS)
def test_a_bad_index_anywhere_refuses_the_step(kind):
    assert pick(f32(1), 0) == 1  # so numba holds an unchecked version
    declare(KERNELS[kind], inputs=["x", "indices"])
    net, ws = og.Net(), og.Workspace()
    net.Add(["total", net.Bound(["x", "indices"])], "total")
    ws.update(x=f32(1, 2, 3), total=np.zeros(8, "f4"))
    step = ws.compile(net, [])
    for position in (0, 7):  # the first thread's share, and the last one's
        with pytest.raises(og.KernelError, match=r"Bound .*bounds"):
            step({"indices": 3 * np.eye(8, dtype=int)[position]})
    step({"indices": np.arange(8) % 3})
    assert ws["total"].tolist() == [1, 2, 3, 1, 2, 3, 1, 2]


def test_a_helper_keeps_its_declared_signature():
    whole = numba.njit("int64(float32)")(lambda x: x)
    declare(numba.njit(lambda x, y: y.fill(whole(x[0]))))
    assert og.ops.Bound(f32(2.5)).tolist() == [2]


def test_a_python_kernel_that_calls_a_helper_sees_its_globals_change(monkeypatch):
    declare(lambda x, y: y.fill(pick(x, 0) * len(JITS)))
    assert og.ops.Bound(f32(1)).item() == 2
    monkeypatch.setitem(globals(), "JITS", "abc")
    assert og.ops.Bound(f32(1)).item() == 3
    monkeypatch.setitem(globals(), "pick", numba.njit(lambda x, i: -x[i]))
    assert og.ops.Bound(f32(1)).item() == -3


def test_the_gpu_path_binds_and_checks_alike(python):
    code = """
        import numba, numpy as np, pydantic, opgraph as og
        from numba import cuda

        class Args(pydantic.BaseModel):
            slope: float = 2
            shift: float = 5

        def declare(name, device, kernel):
            op = og.operator(name, args=Args, inputs={"x": "", "b": og.Port("", optional=True)}, outputs={"y": ""})
            op.shape(lambda args, x, b=None: x)
            op.kernel(device)(kernel)
            net = og.Net()
            return og.Workspace("cuda").compile(net, [net.add(name, "x")])

        @cuda.jit
        def line(x, b, y, shift, slope):
            if cuda.grid(1) < len(y) and b is None:
                y[cuda.grid(1)] = slope * x[cuda.grid(1)] + shift

        print(declare("Line", "cuda", line)({"x": [0.0, 1.0]})[0])
        try:
            declare("Stray", "cpu", numba.njit(lambda x, b, y, shift, slope: y.fill(x[2])))({"x": [0.0, 1.0]})
        except og.KernelError as error:
            print("out of bounds" in str(error))
    """
    assert python(code, NUMBA_ENABLE_CUDASIM=1) == "[5. 7.]\nTrue\n"
