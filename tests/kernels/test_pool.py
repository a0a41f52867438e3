import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import opgraph as og
from opgraph.kernels.cpu import host
from tests.nets import assert_same_blobs, batch, trainer


def train(threads=3):
    _, ws, step = trainer(threads=threads)
    feeds = batch(30_000)
    for _ in range(20):
        step(feeds)
    assert "tasks" in step.explain()
    return dict(ws)


def test_four_threads_with_a_workspace_each_get_the_same_bits():
    alone = train()
    with ThreadPoolExecutor(4) as executor:
        for blobs in executor.map(train, [3] * 4):
            assert_same_blobs(blobs, alone)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_runs_on_a_pool_of_its_own(python):
    code = """
        import os, threading
        from tests.kernels.test_pool import assert_same_blobs, train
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
        from tests.kernels.test_pool import assert_same_blobs, train
        pool.size = 3
        alone = train()
        print(threading.active_count())
        pool.size = 1
        assert_same_blobs(train(), alone)
        print(threading.active_count())
    """
    assert python(code) == "1\n3\n"


def test_a_small_step_starts_no_thread(python):
    code = "import threading; from tests.nets import *; trainer(threads=4)[2](batch()); print(threading.active_count())"
    assert python(code) == "1\n"


@pytest.mark.parametrize(
    ("files", "threads"),
    [
        ({}, 64),
        ({"cpu.max": "max 100000\n"}, 64),
        ({"cpu.max": "200000 100000\n"}, 2),
        ({"cpu.max": "50000 100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "300000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
    ],
)
def test_a_containers_quota_limits_the_threads(monkeypatch, tmp_path, files, threads):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(host, "CGROUP", tmp_path)
    assert og.Workspace().threads == threads
