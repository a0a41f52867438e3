"""Exchanges among ranks, as calls from the native plan into the MPI library that mpi4py has loaded."""

import ctypes
from typing import Any

from llvmlite import ir

from opgraph import mpi
from opgraph.errors import DistributedError
from opgraph.ir.primitives.collectives import Allgather, Allreduce, FromRoot
from opgraph.kernels.buffers import View
from opgraph.kernels.cpu import calling
from opgraph.kernels.cpu.intrinsics import Pointer
from opgraph.kernels.cpu.jit import cgutils, intrinsic, native, types, words_type
from opgraph.kernels.cpu.vector import INT32, INT64
from opgraph.kernels.instructions import Await, Instruction
from opgraph.kernels.launches import NativeLaunch, PythonLaunch, Word, address

_ARGUMENTS = 7
_LARGEST_COUNT = 2**31 - 1
_STATUS_WORDS = 8


def launches(instruction: Instruction, threads: int) -> list[NativeLaunch]:
    job, y = mpi.job(), instruction.outputs[0]
    if y.size > _LARGEST_COUNT:
        raise DistributedError(f"MPI exchanges at most {_LARGEST_COUNT} elements at once, but {y.size} came")
    kind, comm = job.mpi.Datatype.fromcode(y.dtype.char).handle, job.comm.handle
    arguments: list[Word]
    match instruction.primitive, instruction.reads:
        case Allreduce(operation), _:
            reduction, request = getattr(job.mpi, operation.upper()).handle, instruction.outputs[1]
            name = "Iallreduce"
            arguments = [int(job.mpi.IN_PLACE), address(y), y.size, kind, reduction, comm, address(request)]
        case Await(), [request, _]:  # y is listed only to keep its memory, which MPI is still using
            status = View.allocate([_STATUS_WORDS], request.dtype)
            name, arguments = "Wait", [address(request), address(status), address(y)]
        case FromRoot(root), _:
            name, arguments = "Bcast", [address(y), y.size, kind, root, comm]
        case Allgather(), [x, *_]:
            name, arguments = "Allgather", [address(x), x.size, kind, address(y), x.size, kind, comm]

    def fail() -> None:
        raise DistributedError(f"MPI_{name} failed")

    function = ctypes.cast(getattr(ctypes.CDLL(job.mpi.__file__), f"MPI_{name}"), ctypes.c_void_p).value
    words = [ctypes.c_int64(x).value if isinstance(x, int) else x for x in arguments]  # handles are unsigned
    unused = [0] * (_ARGUMENTS - len(arguments))
    launch = calling.launch(call_mpi, function, words + unused)
    return [launch._replace(diagnosis=PythonLaunch(fail, []))]


@intrinsic
def _call_with_words(typing: Any, function: Any, words: Any) -> Any:
    """Handles are ints in one MPI and pointers in another. A 64-bit ABI passes either as a word, and ignores extras."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        pointer = builder.inttoptr(values[0], ir.FunctionType(INT32, [INT64] * _ARGUMENTS).as_pointer())
        return builder.call(pointer, [builder.load(cgutils.gep(builder, values[1], i)) for i in range(_ARGUMENTS)])

    return types.int32(types.int64, words_type()), generate


@native
def call_mpi(task: int, worker: int, function: int, arguments: Pointer) -> Any:
    return _call_with_words(function, arguments) != 0
