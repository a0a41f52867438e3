"""What it takes for a rank to end properly, whether it finishes, aborts or is killed."""

import atexit
import ctypes
import faulthandler
import os
import re
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any


def call_before_finalize(mpi: Any, action: Callable[[], None]) -> None:
    """Has `action` called once while MPI still works: when the program calls `MPI.Finalize`, or else at exit."""
    # MPI_Finalize begins by deleting the attributes of COMM_SELF.
    key = mpi.Comm.Create_keyval(delete_fn=lambda comm, key, value: action())
    mpi.COMM_SELF.Set_attr(key, True)

    @atexit.register
    def delete_attribute() -> None:  # when mpi4py itself finalizes, it is too late to run Python
        if not mpi.Is_finalized():
            mpi.COMM_SELF.Delete_attr(key)


def exit_after(seconds: float) -> None:
    """Starts a timer that exits with status 1. Unlike a Python thread, faulthandler's does not need the GIL."""
    faulthandler.dump_traceback_later(seconds, file=os.open(os.devnull, os.O_WRONLY), exit=True)


def fail_on_sigquit() -> None:
    """After one rank is killed, mpiexec.gforker quits the rest, and reports success unless one exits with a status.

    They are waiting inside MPI, where no Python handler runs, so the handler is C's `_exit`.
    """
    if os.name == "posix" and signal.getsignal(signal.SIGQUIT) == signal.SIG_DFL:
        libc = ctypes.CDLL(None)
        libc.signal(signal.SIGQUIT, libc._exit)


def unlink_shared_memory() -> None:
    """Removes the files of MPICH's shared memory. The memory itself lasts for as long as it is mapped.

    MPICH 5 removes them only at a clean end, and a later job that gets the same file name hangs or fails as it starts.
    Under mpiexec.gforker the name comes from the launcher's process ID, so it does come round again.
    """
    if sys.platform == "linux":
        for path in re.findall(rb"/dev/shm/mpich_\w+$", Path("/proc/self/maps").read_bytes(), re.MULTILINE):
            Path(path.decode()).unlink(missing_ok=True)
