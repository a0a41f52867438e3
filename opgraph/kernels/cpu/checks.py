"""The check that data is in range. If it fails, the primitive runs again in NumPy to raise the error."""

from typing import Any

from opgraph.ir.primitives.checks import Check
from opgraph.kernels.buffers import View
from opgraph.kernels.cpu import calling
from opgraph.kernels.cpu.intrinsics import Pointer
from opgraph.kernels.cpu.jit import native
from opgraph.kernels.instructions import Instruction
from opgraph.kernels.launches import NativeLaunch
from opgraph.kernels.reference.launches import in_python


def launches(instruction: Instruction[Check], threads: int) -> list[NativeLaunch]:
    (x,) = instruction.reads
    bounds = View.of_table(instruction.primitive.bounds(x.dtype))
    return [calling.launch(any_outside, x, x.size, bounds)._replace(diagnosis=in_python(instruction))]


@native
def any_outside(task: int, worker: int, x: Pointer, size: int, bounds: Pointer) -> Any:
    inside = True
    for i in range(size):
        inside &= (x[i] >= bounds[0]) & (x[i] <= bounds[1])
    return not inside
