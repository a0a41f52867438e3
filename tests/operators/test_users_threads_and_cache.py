"""A user's kernel on our thread pool, and in the cache."""

import concurrent.futures

import numba
import numpy as np
import pytest

import opgraph as og

needs_two_cores = pytest.mark.skipif(numba.config.NUMBA_NUM_THREADS < 2, reason="numba sees one core")


@numba.njit(parallel=True)
def thread_ids(x, y):
    for k in numba.prange(len(y)):
        y[k] = numba.get_thread_id()


@numba.njit(parallel=True)
def total(x):
    result = 0.0
    for k in numba.prange(len(x)):
        result += x[k]
    return result


@numba.njit(parallel=True)
def row_totals(x, y):
    for row in numba.prange(len(x)):
        y[row] = total(x[row])
    y[0] = total(x.ravel())


def step_of(kernel, threads):
    schema = og.operator("Looping", inputs={"x": ""}, outputs={"y": ""})
    schema.shape(lambda args, x: x)
    schema.kernel()(kernel)
    net = og.Net()
    return og.Workspace(threads=threads).compile(net, [net.Looping("x")])


@needs_two_cores
@pytest.mark.parametrize("kernel", [thread_ids, lambda x, y: thread_ids(x, y)], ids=["jitted", "under Python"])
@pytest.mark.parametrize("threads", [1, 2])
def test_a_parallel_loop_obeys_threads(kernel, threads):
    thread_ids(np.zeros(4), np.zeros(4))  # so numba holds a version for its own threads
    assert step_of(kernel, threads)({"x": np.zeros(4)})[0].tolist() == [0, 0, threads - 1, threads - 1]


def test_nested_reductions_are_right_from_several_threads_at_once():
    step, x = step_of(row_totals, 2), np.arange(40_000.0).reshape(8, -1)
    with concurrent.futures.ThreadPoolExecutor(3) as executor:
        results = list(executor.map(lambda k: step({"x": x * k})[0][:, 0], range(60)))
    np.testing.assert_array_equal(results, np.outer(range(60), [x.sum(), *x.sum(1)[1:]]))


SCRIPT = """
import logging, sys, numba, numpy as np, opgraph as og, callee
op = og.operator("Times", inputs={"x": ""}, outputs={"y": ""})
op.shape(lambda args, x: x)

@op.kernel()
@numba.njit(cache=True, parallel=True)
def times(x, y):
    for k in numba.prange(len(x)):
        y[k] = x[int(x[k])] * callee.factor()

logging.basicConfig(stream=sys.stdout, level="INFO", format="%(message)s")
print(og.ops.Times([1.0, 0.0]))
try:
    og.ops.Times([0.0, 5.0])
except og.KernelError as error:
    print("out of bounds" in str(error))
"""


def test_a_cached_kernel_compiles_again_only_after_an_edit(python, tmp_path):
    (tmp_path / "callee.py").write_text("import numba\nfrom settings import N\nfactor = numba.njit(lambda: N)")
    for factor, compiles in [(2, True), (2, False), (30, True)]:
        (tmp_path / "settings.py").write_text(f"N = {factor}")
        (tmp_path / "kernel.py").write_text(f"{SCRIPT}# {tmp_path}")  # new to the cache on each run of this test
        *log, result, is_checked = python("import kernel", cwd=tmp_path).splitlines()
        assert (result, is_checked, "compiling times" in log) == (str(np.float32([0, factor])), "True", compiles)
