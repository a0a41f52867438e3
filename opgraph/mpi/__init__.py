"""This process's place among MPI ranks. MPI starts when something first asks."""

import atexit
import ctypes
import functools
import importlib
import os
import signal
import sys
import time
import traceback
from typing import Any, NoReturn

import numpy as np

from opgraph.errors import DistributedError
from opgraph.mpi.launchers import sign_of_other_ranks

_LEAVING = 0


class World:
    """One rank, unless it is an `MpiWorld`."""

    rank, size = 0, 1
    neighbours = 1
    """The ranks on this host, this one included."""
    core_sharers = 1
    """Those of them that may run on this one's cores."""

    def agree(self, token: int) -> None:
        """Waits for all ranks, and raises unless they are about to do the same thing."""


class MpiWorld(World):
    def __init__(self, mpi: Any) -> None:
        self.mpi, self.comm = mpi, mpi.COMM_WORLD.Dup()  # so that the user's own messages never meet ours
        self.rank, self.size = self.comm.rank, self.comm.size
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        on_this_host = self.comm.Split_type(mpi.COMM_TYPE_SHARED).allgather(cores)
        self.neighbours, self.core_sharers = len(on_this_host), sum(bool(cores & each) for each in on_this_host)
        sys.excepthook = lambda kind, error, trace: self.abort(error)
        atexit.register(self._leave)
        if os.name == "posix" and signal.getsignal(signal.SIGQUIT) == signal.SIG_DFL:
            # After one rank is killed, gforker quits the rest, and reports success unless one exits with a status.
            # They are waiting inside MPI, where no Python handler runs.
            libc = ctypes.CDLL(None)
            libc.signal(signal.SIGQUIT, libc._exit)

    def agree(self, token: int) -> None:
        tokens = self._exchange(token | 1)
        if left := [rank for rank, each in enumerate(tokens) if each == _LEAVING]:
            raise DistributedError(f"{_ranks(left)} ended while others still had steps to take")
        if others := [rank for rank, each in enumerate(tokens) if each != tokens[0]]:
            raise DistributedError(
                f"{_ranks(others)} built a different net than rank 0, or would exchange tensors of other sizes"
            )

    def _exchange(self, token: int) -> list[int]:
        tokens = np.full(self.size, token, np.int64)
        self.comm.Allgather(self.mpi.IN_PLACE, tokens)
        return list(tokens.tolist())

    def _leave(self) -> None:
        """Meets the others' next step, if they have one, which would otherwise wait for ever."""
        if not self.mpi.Is_finalized() and any(self._exchange(_LEAVING)):
            self.abort(DistributedError("it ended while others still had steps to take"))

    def abort(self, error: BaseException) -> NoReturn:
        """Ends the job, since the other ranks would wait for this one."""
        sys.stdout.flush()
        report = "".join(traceback.format_exception(error))
        print(f"rank {self.rank} of {self.size} failed, which ends the job:\n{report}", file=sys.stderr, flush=True)
        time.sleep(0.1)  # a launcher may drop output that it has not yet passed on
        self.mpi.COMM_WORLD.Abort(1)
        raise SystemExit(1)


def _ranks(ranks: list[int]) -> str:
    return f"rank {ranks[0]} and {len(ranks) - 1} more" if len(ranks) > 1 else f"rank {ranks[0]}"


@functools.cache
def world() -> World:
    """Raises where a launcher started several ranks that cannot meet, since each would train alone on all the data."""
    try:
        mpi = importlib.import_module("mpi4py.MPI")
    except (ImportError, RuntimeError, OSError) as error:  # the last two, when it finds no MPI library
        problem = f'mpi4py or its MPI library is missing: pip install "opgraph[mpi]" ({error})'
    else:
        if mpi.COMM_WORLD.size > 1:
            return MpiWorld(mpi)
        problem = (
            f"mpi4py's {mpi.get_vendor()[0]} sees no other. Start them with that MPI's own mpiexec, give srun an "
            "`--mpi` that it speaks, or build mpi4py against the launcher's MPI"
        )
    if sign := sign_of_other_ranks():
        raise DistributedError(f"a launcher started several ranks ({sign}), but {problem}")
    return World()


def current_world() -> World:
    """The same, but without starting MPI for a program that has not asked for it."""
    return world() if world.cache_info().currsize else World()


def job() -> MpiWorld:
    """For collectives, which are planned only if there are several ranks."""
    found = world()
    assert isinstance(found, MpiWorld)
    return found
