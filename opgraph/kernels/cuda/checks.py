"""The check that data is in range. A failure is left in the status, for the host to read when the step ends."""

import itertools
from typing import Any

import numpy as np

from opgraph.dtypes import DType
from opgraph.ir.primitives.checks import Check
from opgraph.kernels.buffers import STATUS, View
from opgraph.kernels.cuda.launching import Function, Piece, blocks_for
from opgraph.kernels.cuda.machine import BLOCK, atomic_max, load, store, thread_index
from opgraph.kernels.instructions import Instruction
from opgraph.kernels.launches import Address, DeviceLaunch
from opgraph.sizes import concrete

# The status has two words: a verdict, and the bad value. The verdict's upper bits identify the check. Its lower bits
# count the elements from the bad one to the end, so an atomic maximum finds the first bad one.
_VERDICT, _VALUE = range(2)
_COUNT_BITS = 40

_serials = itertools.count()


def launches(instruction: Instruction[Check]) -> list[DeviceLaunch]:
    (x,), identity = instruction.reads, 2**22 - next(_serials) % 2**22
    bounds = View.of_table(instruction.primitive.bounds(x.dtype))

    def raise_if_refuser(status: np.ndarray[Any, Any]) -> None:
        refuser, remaining = divmod(status[_VERDICT], 2**_COUNT_BITS)
        if refuser == identity:
            index = np.unravel_index(x.size - remaining, concrete(x.shape))
            raise instruction.primitive.concrete().refusal(status[_VALUE:].view(x.dtype)[0], index)

    # The first launch searches. The second, once that has ended, records the bad value.
    piece = Piece(_checking, (x.dtype, bounds.dtype), is_check=True)
    arguments = Address(STATUS, 0), x.size, x, bounds, identity
    searching = piece.launch(*arguments, 0, blocks=blocks_for(x.size))
    recording = piece.launch(*arguments, 1, blocks=1)
    return [searching, recording._replace(diagnosis=raise_if_refuser)]


def _checking(dtype: DType, bounds_dtype: DType) -> Function:
    number, bound = dtype.type, bounds_dtype.type
    value_cell = _VALUE * 8 // dtype.itemsize

    def check(
        block: int, blocks: int, status: int, count: int, x: int, bounds: int, identity: int, record: int
    ) -> None:
        refuser, remaining = divmod(load(np.int64, status, _VERDICT), 1 << _COUNT_BITS)
        if record and refuser == identity:  # now, as cuBLAS runs on and may reuse the memory
            store(number, status, value_cell, load(number, x, count - remaining))
        if not record and (refuser == 0 or refuser == identity):
            for index in range(block * BLOCK + thread_index(), count, blocks * BLOCK):
                if not load(bound, bounds, 0) <= load(number, x, index) <= load(bound, bounds, 1):
                    atomic_max(np.int64, status, _VERDICT, (identity << _COUNT_BITS) + count - index)

    return check
