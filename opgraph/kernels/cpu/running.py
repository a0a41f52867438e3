"""Running sums, products and recurrences in one pass. Floats are carried in float64."""

from opgraph.dtypes import FLOAT64, INT64
from opgraph.ir.primitives.running import Recurrence, RunningProduct, RunningSum
from opgraph.kernels.buffers import View
from opgraph.kernels.cpu import calling, host
from opgraph.kernels.cpu.intrinsics import Pointer, at
from opgraph.kernels.cpu.jit import native
from opgraph.kernels.instructions import Instruction
from opgraph.kernels.launches import NativeLaunch
from opgraph.sizes import ceil_divide

_COLUMNS = 256  # in a task
_ROWS = 8  # done for each column in turn: few enough that their cache lines stay in the cache
_SUM, _PRODUCT, _RECURRENCE = range(3)
_KINDS: dict[object, int] = {RunningSum: _SUM, RunningProduct: _PRODUCT, Recurrence: _RECURRENCE}


def launches(instruction: Instruction, threads: int) -> list[NativeLaunch]:
    inputs, (y,), kind = instruction.reads, instruction.outputs, _KINDS[instruction.primitive.kind]
    factors, terms = inputs[0], inputs[-1]  # only a recurrence has both
    blocks, length, width = y.shape
    # Half of each row is a gap, so that no two workers write to one cache line.
    totals = View.allocate((threads, 2 * _COLUMNS), FLOAT64 if y.dtype.kind == "f" else INT64)
    tasks, parallel = blocks * ceil_divide(width, _COLUMNS), host.worth_sharing(y.size, 3.0)
    return [calling.launch(run, kind, factors, terms, y, length, width, totals, tasks=tasks, parallel=parallel)]


@native
def run(
    task: int,
    worker: int,
    kind: int,
    factors: Pointer,
    terms: Pointer,
    y: Pointer,
    length: int,
    width: int,
    scratch: Pointer,
) -> None:
    block, share = divmod(task, (width + _COLUMNS - 1) // _COLUMNS)
    corner, columns = block * length * width + share * _COLUMNS, min(_COLUMNS, width - share * _COLUMNS)
    totals = at(scratch, worker * 2 * _COLUMNS)
    rows = length if width == 1 else _ROWS
    for column in range(columns):
        totals[column] = y[corner + column] = terms[corner + column]
    for first in range(1, length, rows):
        for column in range(columns):
            total = totals[column]
            for row in range(first, min(first + rows, length)):
                cell = corner + row * width + column
                if kind != _SUM:
                    total *= type(total)(factors[cell])
                if kind != _PRODUCT:
                    total += type(total)(terms[cell])
                y[cell] = total
            totals[column] = total


KERNELS = dict.fromkeys(_KINDS, launches)
