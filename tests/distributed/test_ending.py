"""When a job must end, when it must not, and what it leaves behind."""

import os
import re
import sys
from pathlib import Path

import pytest

from tests.distributed.launching import launch, needs_mpi

pytestmark = needs_mpi


def run(code, first="", **environment):
    """Two ranks start, run the code, and wait for each other as they exit."""
    lines = [first, "import opgraph as og", "rank = og.distributed.rank()", code, "print('finished')"]
    return launch(2, "-c", "\n".join(lines), **environment)


def test_a_slow_rank_is_waited_for():
    done = run("import time; time.sleep(7 * rank)", OPGRAPH_RANK_TIMEOUT="3")
    assert (done.returncode, done.stdout.count("finished"), done.stderr) == (0, 2, "")


@pytest.mark.parametrize("silent", [0, 1])
def test_a_silent_rank_ends_the_job(silent):
    """A call through PyDLL keeps the GIL, so nothing else runs in that process."""
    done = run(f"import ctypes\nif rank == {silent}: ctypes.PyDLL(None).sleep(100)", OPGRAPH_RANK_TIMEOUT="1")
    assert done.returncode
    assert f"nothing has come from rank {silent} for 1 s" in done.stderr


@pytest.mark.parametrize("setting", ["0", "5m"])
def test_a_bad_timeout_is_refused(setting):
    done = run("", OPGRAPH_RANK_TIMEOUT=setting)
    assert done.returncode
    assert "OPGRAPH_RANK_TIMEOUT must be a whole number of seconds" in done.stderr


def test_a_program_may_finalize_mpi_itself():
    done = run("import time; from mpi4py import MPI; MPI.Finalize(); time.sleep(0.5)", OPGRAPH_RANK_TIMEOUT="10")
    assert (done.returncode, done.stdout.count("finished"), done.stderr) == (0, 2, "")


def test_no_thread_calls_an_mpi_that_was_started_for_one():
    done = run(
        "import threading; assert threading.active_count() == 1",
        first="import mpi4py; mpi4py.rc.thread_level = 'funneled'",
    )
    assert (done.returncode, done.stdout.count("finished")) == (0, 2), done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_an_aborted_job_leaves_no_shared_memory_to_hang_a_later_one(tmp_path):
    maps = tmp_path / "maps"
    done = run(f"if rank == 0: print(open('/proc/self/maps').read(), file=open({str(maps)!r}, 'w'), flush=True); 1 / 0")
    assert "ZeroDivisionError" in done.stderr
    files = re.findall(r"/dev/shm/mpich\S+", maps.read_text())
    assert files
    assert not any(Path(file).exists() for file in files)


def test_no_rank_outlives_a_test_that_runs_out_of_time(tmp_path):
    """One rank never starts MPI, so the others spin inside its start."""
    code = f"""
import os, time
open(os.path.join({str(tmp_path)!r}, str(os.getpid())), "w")
if os.environ["PMI_RANK"] == "0":
    time.sleep(100)
from mpi4py import MPI
"""
    assert launch(3, "-c", code, timeout=5).returncode
    pids = [int(file.name) for file in tmp_path.iterdir()]
    assert len(pids) == 3
    for pid in pids:
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)
