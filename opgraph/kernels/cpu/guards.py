"""The checking mode: every buffer lies apart from the others, between guards, and starts as NaN.

A write past a buffer's end breaks a guard. A read past it, or of an element that nothing wrote, gives NaN.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opgraph.dtypes import BYTE, Array, DType
from opgraph.errors import KernelError
from opgraph.kernels.cpu.plan import CpuPlan
from opgraph.kernels.device import Device, Storage
from opgraph.kernels.schedule import ARENA_SLOT, Place, Schedule
from opgraph.sizes import concrete

_GUARD_BYTES = 4096
_POISON = 0xFF  # NaN in a float of any width, and -1 in an index


class GuardedPlan(CpuPlan):
    """Runs on guarded copies of its inputs and results too."""

    def __init__(self, schedule: Schedule, device: Device[Array]) -> None:
        super().__init__(schedule, device)
        self.is_one_call = False
        used = {each: (schedule.places[each], each.nbytes) for group in schedule.groups for each in group.buffers}
        # Each span of the original memory gets a slot of its own, so buffers that overwrite one another still do.
        self._spans = {span: slot for slot, span in enumerate(dict.fromkeys(used.values()))}
        self._places = {buffer: Place(self._spans[span], _GUARD_BYTES) for buffer, span in used.items()}
        self._apart = CpuPlan(schedule._replace(places=self._places, preparation=None), device)
        self._group_segments = [self._apart.segments([group]) for group in schedule.groups]

    def run(self, arena: Array, inputs: Sequence[Any], locks: object = None) -> list[Storage]:
        results: list[Any] = [self._poisoned(*each) for each in self.fresh]
        slots = (arena, *inputs, *results)
        blocks, copies, apart = [], [], self._apart.at(self.values)
        for (slot, offset), nbytes in self.values.applied(concrete, tuple(self._spans)):
            blocks.append(self._poisoned((nbytes + 2 * _GUARD_BYTES,), BYTE))
            if slot != ARENA_SLOT:
                original = slots[slot].reshape(-1).view(np.uint8)[offset : offset + nbytes]
                copy = blocks[-1][_GUARD_BYTES:-_GUARD_BYTES]
                copy[...] = original
                copies.append((original, copy))
        for group, segments in zip(self.schedule.groups, self._group_segments, strict=True):
            for segment in segments:
                segment(apart, tuple(blocks))
            for buffer in group.buffers:
                block = blocks[self._places[buffer].slot]
                if min(block[:_GUARD_BYTES].min(), block[-_GUARD_BYTES:].min()) != _POISON:
                    with group.origin.blamed():
                        size = self.values[buffer.size]
                        raise KernelError(f"its kernel wrote outside a buffer of {size} {buffer.dtype} elements")
        for original, copy in copies:
            if not np.array_equal(original, copy):  # a feed may be read-only
                original[...] = copy
        return results

    def _poisoned(self, shape: tuple[int, ...], dtype: DType) -> Array:
        array = self.device.empty(shape, dtype)
        array.reshape(-1).view(np.uint8).fill(_POISON)
        return array
