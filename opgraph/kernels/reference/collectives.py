"""Exchanges among ranks through mpi4py, for the reference engine and for tensors staged from a GPU."""

from typing import Any

from numpy.typing import NDArray

from opgraph.kernels import mpi
from opgraph.kernels.work import Instruction, PythonLaunch


def launch(instruction: Instruction) -> PythonLaunch:
    job, op = mpi.job(), instruction.op

    def run(*arrays: NDArray[Any]) -> None:
        if op == "allreduce":  # nonblocking, as only that matches a rank on the tuned engine
            job.comm.Iallreduce(job.mpi.IN_PLACE, arrays[0], getattr(job.mpi, instruction.attrs[0].upper())).Wait()
        elif op == "from_root":
            job.comm.Bcast(arrays[0], *instruction.attrs)
        elif op == "allgather":
            job.comm.Allgather(*arrays)

    return PythonLaunch(run, instruction.reads[: len(instruction.inputs)] + instruction.outputs)
