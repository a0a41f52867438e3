import os
from concurrent.futures import ThreadPoolExecutor

import numba
import pytest
from numba.core.compiler_lock import global_compiler_lock

import opgraph as og
from opgraph.kernels.cpu import host, machine_code, prange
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


def version_1(folder, quota):
    return {f"cpu/{folder}cpu.cfs_quota_us": f"{quota}\n", f"cpu/{folder}cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("files", "threads"),
    [
        ({}, 64),
        ({"cpu.max": "max 100000\n"}, 64),
        ({"cpu.max": "200000 100000\n"}, 2),
        ({"cpu.max": "50000 100000\n"}, 1),
        (version_1("", 300000), 3),
        (version_1("", -1), 64),
        ({"own": "0::/a/b\n", "a/b/cpu.max": "400000 100000\n", "other/cpu.max": "100000 100000\n"}, 4),
        ({"own": "0::/a/b\n", "a/b/cpu.max": "max 100000\n", "a/cpu.max": "250000 100000\n"}, 3),
        ({"own": "0::/a/b\n", "a/b/cpu.max": "800000 100000\n", "cpu.max": "200000 100000\n"}, 2),
        ({"own": "4:cpu,cpuacct:/a/b\n3:cpuset:/\n0::/\n", **version_1("a/b/", -1), **version_1("a/", 500000)}, 5),
        ({"own": "1:cpu:/docker/id/job\n", **version_1("", 800000), **version_1("job/", 200000)}, 2),
        ({"own": "1:cpu:/docker/id\n", **version_1("", 800000)}, 8),
    ],
)
def test_a_containers_quota_limits_the_threads(monkeypatch, tmp_path, files, threads):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(host, "CGROUP", tmp_path)
    monkeypatch.setattr(host, "OWN_CGROUPS", tmp_path / "own")
    assert og.Workspace().threads == threads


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
