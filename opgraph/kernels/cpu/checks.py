"""The check that data is in range, which comes before anything uses it as an index."""

from typing import Any

from opgraph.kernels import reference
from opgraph.kernels.cpu import calling
from opgraph.kernels.cpu.calling import native
from opgraph.kernels.cpu.intrinsics import Pointer
from opgraph.kernels.reference.primitives import bounds_of
from opgraph.kernels.storage import View
from opgraph.kernels.work import Instruction, NativeLaunch


def launches(instruction: Instruction, threads: int) -> list[NativeLaunch]:
    (x,) = instruction.reads
    bounds = View.of_constant(bounds_of(x.dtype, *instruction.attrs[:2]))
    return [calling.launch(any_outside, x, x.size, bounds)._replace(diagnosis=reference.launch(instruction))]


@native
def any_outside(task: int, worker: int, x: Pointer, size: int, bounds: Pointer) -> Any:
    inside = True
    for i in range(size):
        inside &= (x[i] >= bounds[0]) & (x[i] <= bounds[1])
    return not inside
