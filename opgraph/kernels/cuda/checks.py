"""The check that data is in range. A failure is left in the status, for the host to read when the step ends."""

import itertools
from typing import Any

import numpy as np

from opgraph.dtypes import DType
from opgraph.ir.primitives.checks import Check
from opgraph.kernels.buffers import View
from opgraph.kernels.cuda.launching import Function, Kernel, blocks_for
from opgraph.kernels.cuda.machine import atomic_max, cuda, load, store
from opgraph.kernels.instructions import Instruction
from opgraph.kernels.launches import DeviceLaunch
from opgraph.sizes import concrete

# The words of the status. The first bad element is the one with the most elements from it to the end.
_REFUSER, _REMAINING, _VALUE = range(3)

_identities = itertools.count(1)


def launches(instruction: Instruction[Check]) -> list[DeviceLaunch]:
    (x,), identity = instruction.reads, next(_identities)
    bounds = View.of_table(instruction.primitive.bounds(x.dtype))

    def raise_if_refuser(status: np.ndarray[Any, Any]) -> None:
        if status[_REFUSER] == identity:
            index = np.unravel_index(x.size - status[_REMAINING], concrete(x.shape))
            raise instruction.primitive.concrete().refusal(status[_VALUE:].view(x.dtype)[0], index)

    kernel = Kernel(_checking, (x.dtype, bounds.dtype))
    recording = kernel.launch(x.size, x, bounds, identity, 1, blocks=1, threads=1)
    searching = kernel.launch(x.size, x, bounds, identity, 0, blocks=blocks_for(x.size))
    return [searching, recording._replace(diagnosis=raise_if_refuser)]


def _checking(dtype: DType, bounds_dtype: DType) -> Function:
    number, bound = dtype.type, bounds_dtype.type
    value_cell = _VALUE * 8 // dtype.itemsize

    def check(status: int, count: int, x: int, bounds: int, identity: int, record: int) -> None:
        refuser = load(np.int64, status, _REFUSER)
        if record and refuser == identity:  # now, as cuBLAS runs on and may reuse the memory
            store(number, status, value_cell, load(number, x, count - load(np.int64, status, _REMAINING)))
        if not record and (refuser == 0 or refuser == identity):
            for index in range(cuda.grid(1), count, cuda.gridsize(1)):
                if not load(bound, bounds, 0) <= load(number, x, index) <= load(bound, bounds, 1):
                    store(np.int64, status, _REFUSER, identity)
                    atomic_max(np.int64, status, _REMAINING, count - index)

    return check
