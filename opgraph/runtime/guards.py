"""The checking mode: every buffer lies apart from the others, between guards, and starts as NaN.

A write past a buffer's end breaks a guard. A read past it, or of an element that nothing wrote, gives NaN.
"""

from collections.abc import Sequence

import numpy as np

from opgraph.errors import KernelError
from opgraph.kernels.storage import Buffer
from opgraph.runtime.cpu_plan import CpuPlan
from opgraph.runtime.devices import Cpu
from opgraph.runtime.memory import ARENA_SLOT, Place, Task
from opgraph.runtime.plan import Blueprint, Plan
from opgraph.schema import Array

_GUARD_BYTES = 4096
_POISON = 0xFF  # NaN in a float of any width, and -1 in an index


class GuardedCpu(Cpu):
    def allocate(self, tasks: Sequence[Task], placed: dict[Buffer, Place]) -> int:
        arena_bytes = 0
        for buffer in (buffer for task in tasks for buffer in task.buffers if buffer not in placed):
            placed[buffer] = Place(ARENA_SLOT, arena_bytes)
            arena_bytes += buffer.nbytes + -buffer.nbytes % _GUARD_BYTES
        return arena_bytes

    def plan(self, blueprint: Blueprint) -> Plan:
        return GuardedPlan(blueprint, self)


class GuardedPlan(CpuPlan):
    """Runs on guarded copies of its inputs and results too."""

    def __init__(self, blueprint: Blueprint, device: Cpu) -> None:
        super().__init__(blueprint, device.threads)
        self._device, self.is_one_call = device, False
        used = {buffer: (self.places[buffer], buffer.nbytes) for task in self.tasks for buffer in task.buffers}
        self._spans = {span: slot for slot, span in enumerate(dict.fromkeys(used.values()))}
        apart = {buffer: Place(self._spans[span], _GUARD_BYTES) for buffer, span in used.items()}
        self._apart = CpuPlan(blueprint._replace(places=apart), device.threads)

    def run(self, arena: Array, prepared: Array, inputs: Sequence[Array], lock: object = None) -> list[Array]:
        results = [self._poisoned(shape, dtype) for shape, dtype, _ in self.results]
        slots = (arena, prepared, *inputs, *results)
        blocks, copies = [], []
        for (slot, offset), nbytes in self._spans:
            blocks.append(self._poisoned((nbytes + 2 * _GUARD_BYTES,), np.dtype(np.uint8)))
            if slot != ARENA_SLOT:
                original = slots[slot].reshape(-1).view(np.uint8)[offset : offset + nbytes]
                copy = blocks[-1][_GUARD_BYTES:-_GUARD_BYTES]
                copy[...] = original
                copies.append((original, copy))
        for task, run_task in zip(self.tasks, self._apart.stepwise(tuple(blocks)), strict=True):
            run_task()
            for buffer in task.buffers:
                block = blocks[self._apart.places[buffer].slot]
                if min(block[:_GUARD_BYTES].min(), block[-_GUARD_BYTES:].min()) != _POISON:
                    with task.blamed():
                        raise KernelError(f"its kernel wrote outside a buffer of {buffer.size} {buffer.dtype} elements")
        for original, copy in copies:
            if not np.array_equal(original, copy):  # a feed may be read-only
                original[...] = copy
        return results

    def _poisoned(self, shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> Array:
        array: Array = self._device.empty(shape, dtype)
        array.reshape(-1).view(np.uint8).fill(_POISON)
        return array
