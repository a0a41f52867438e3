import os
from concurrent.futures import ThreadPoolExecutor

import numba
import pytest
from numba.core.compiler_lock import global_compiler_lock

import opgraph as og
from opgraph.kernels.cpu import machine_code, prange
from tests.support.nets import assert_same_blobs, train


def test_four_threads_with_a_workspace_each_get_the_same_bits():
    alone = train()
    with ThreadPoolExecutor(4) as executor:
        for blobs in executor.map(train, [3] * 4):
            assert_same_blobs(blobs, alone)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_runs_on_a_pool_of_its_own(python):
    code = """
        import os, threading
        from tests.support.nets import assert_same_blobs, train
        before = train()
        if not os.fork():
            assert_same_blobs(train(), before)
            os._exit(threading.active_count())
        print(os.waitstatus_to_exitcode(os.wait()[1]))
        assert_same_blobs(train(), before)
    """
    assert python(code) == "3\n"


def test_helpers_that_get_no_core_hold_nothing_up(python):
    """As when other processes keep the cores busy. Here the helpers never run, and the leader does their share."""
    code = """
        import threading
        from opgraph.kernels.cpu.pool import pool
        from tests.support.nets import assert_same_blobs, train
        pool.size = 3
        alone = train()
        print(threading.active_count())
        pool.size = 1
        assert_same_blobs(train(), alone)
        print(threading.active_count())
    """
    assert python(code) == "1\n3\n"


def test_a_small_step_starts_no_thread(python):
    code = "from tests.support.nets import *; trainer(threads=4)[2](batch())"
    assert python(f"{code}; import threading; print(threading.active_count())") == "1\n"


@pytest.mark.parametrize("is_jitted", [True, False])
def test_no_kernel_is_loaded_under_numbas_lock(is_jitted, monkeypatch):
    """It would deadlock with a thread that is loading another kernel, and waits for numba to compile it."""
    address_of, were_locked = machine_code.address_of, []

    def watched(*arguments):
        were_locked.append(global_compiler_lock.is_locked())
        return address_of(*arguments)

    @numba.njit(parallel=True)
    def double(x, y):
        for i in numba.prange(len(x)):
            y[i] = 2 * x[i]

    monkeypatch.setattr(machine_code, "address_of", watched)
    prange.load.cache_clear()
    schema = og.operator("Doubled", inputs={"x": ""}, outputs={"y": ""})
    schema.shape(lambda args, x: x)
    schema.kernel()(double if is_jitted else lambda x, y: double(x, y))
    assert og.ops.Doubled([1.0, 2.0]).tolist() == [2, 4]
    assert set(were_locked) == {False}
