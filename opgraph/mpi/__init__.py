"""This process's place among MPI ranks. MPI starts when something first asks."""

import functools
import importlib
import os
import sys
import time
import traceback
from typing import Any, NoReturn

import numpy as np

from opgraph.errors import DistributedError
from opgraph.mpi import shutdown
from opgraph.mpi.heartbeat import Heartbeat
from opgraph.mpi.launchers import sign_of_other_ranks

_LEAVING = 0
"""The token of a rank that has no more to do. All other tokens are odd."""
_DEFAULT_TIMEOUT, _LONGEST_TIMEOUT = 300, 10**9
_SECONDS_TO_ABORT = 10


class World:
    """The only rank of a job that has one. `MpiWorld` is one of several."""

    rank, size = 0, 1
    neighbours = 1
    """The ranks on this host, this one included."""
    core_sharers = 1
    """Those of them that may run on this one's cores."""

    def agree(self, token: int) -> None:
        """Waits for all ranks, and raises unless all give the same token, which stands for what they do next."""


class MpiWorld(World):
    def __init__(self, mpi: Any) -> None:
        self.mpi, self.comm = mpi, mpi.COMM_WORLD.Dup()  # so that the user's own messages never meet ours
        self.rank, self.size = self.comm.rank, self.comm.size
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        neighbours_cores = self.comm.Split_type(mpi.COMM_TYPE_SHARED).allgather(cores)
        self.neighbours = len(neighbours_cores)
        self.core_sharers = sum(not cores.isdisjoint(each) for each in neighbours_cores)
        shutdown.unlink_shared_memory()  # every rank on this host has opened it by now

        # Rank 0's setting holds for all, as some launchers pass no variables to other hosts.
        self._timeout = _parse_timeout(self.comm.bcast(os.environ.get("OPGRAPH_RANK_TIMEOUT")))
        allows_threads = self.comm.allreduce(mpi.Query_thread() == mpi.THREAD_MULTIPLE, mpi.LAND)
        self._heartbeat = Heartbeat(mpi, self._timeout, self._abort_for_lost) if allows_threads else None

        sys.excepthook = lambda kind, error, trace: self.abort(error)
        shutdown.call_before_finalize(mpi, self._leave)
        shutdown.fail_on_sigquit()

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
        """Waits for the others to end too. If they begin a step instead, they would wait for ever, so it aborts."""
        if any(token != _LEAVING for token in self._exchange(_LEAVING)):
            self.abort(DistributedError("it ended while others still had steps to take"))
        if self._heartbeat:
            self._heartbeat.stop()

    def _abort_for_lost(self, ranks: list[int]) -> NoReturn:
        self.abort(
            DistributedError(
                f"nothing has come from {_ranks(ranks)} for {self._timeout} s, so a host or the network has probably "
                "failed. OPGRAPH_RANK_TIMEOUT sets how many seconds to wait"
            )
        )

    def abort(self, error: BaseException) -> NoReturn:
        """Ends the job, since the other ranks would wait for this one."""
        shutdown.exit_after(_SECONDS_TO_ABORT)  # MPI_Abort waits for the launcher, which may be out of reach
        sys.stdout.flush()
        report = "".join(traceback.format_exception(error))
        print(f"rank {self.rank} of {self.size} failed, which ends the job:\n{report}", file=sys.stderr, flush=True)
        time.sleep(0.1)  # a launcher may drop output that it has not yet passed on
        self.mpi.COMM_WORLD.Abort(1)
        raise SystemExit(1)


def _ranks(ranks: list[int]) -> str:
    return f"rank {ranks[0]} and {len(ranks) - 1} more" if len(ranks) > 1 else f"rank {ranks[0]}"


def _parse_timeout(setting: str | None) -> int:
    if not setting:
        return _DEFAULT_TIMEOUT
    if not (setting.isdecimal() and 1 <= int(setting) <= _LONGEST_TIMEOUT):
        raise DistributedError(
            f"OPGRAPH_RANK_TIMEOUT must be a whole number of seconds from 1 to {_LONGEST_TIMEOUT}, but is {setting!r}"
        )
    return int(setting)


@functools.cache
def world() -> World:
    """Starts MPI. Raises if a launcher started several ranks that cannot meet, since each would then train alone."""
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
    """`world()` if the program has already asked for it, and otherwise one rank. It never starts MPI."""
    return world() if world.cache_info().currsize else World()


def job() -> MpiWorld:
    """`world()` for collectives, which are planned only if there are several ranks."""
    found = world()
    assert isinstance(found, MpiWorld)
    return found
