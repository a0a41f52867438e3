"""Tensors in the host's memory, and kernels in NumPy."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opgraph.dtypes import NATIVE_DTYPES, Array, DType
from opgraph.errors import in_memory
from opgraph.ir import Shape
from opgraph.ir.primitives.calls import CustomVjp
from opgraph.kernels.buffers import ALIGNMENT
from opgraph.kernels.device import Device, Plan, Storage
from opgraph.kernels.launches import Launch
from opgraph.kernels.reference.launches import in_python
from opgraph.kernels.reference.plan import ReferencePlan
from opgraph.kernels.schedule import Group, Schedule
from opgraph.schema import REFERENCE, arrays


class Reference(Device[Array]):
    name = "cpu"
    largest_group = 1

    def empty(self, shape: Shape, dtype: DType) -> Array:
        with in_memory("the tensors of this step"):
            block = np.empty(math.prod(shape) * dtype.itemsize + ALIGNMENT, np.uint8)
        return np.ndarray(shape, dtype, block, -block.ctypes.data % ALIGNMENT)

    def accept(self, name: str, value: Any, dtype: DType | None) -> Storage:
        is_clean = type(value) is np.ndarray and (value.flags.carray or arrays.is_sealed(value))
        if is_clean and (value.dtype is dtype or (dtype is None and value.dtype in NATIVE_DTYPES)):
            return value  # type: ignore[no-any-return]
        return arrays.clean(name, value, dtype)

    def view(self, array: Array) -> Array:
        return np.lib.stride_tricks.as_strided(array)  # views of `array.view()` would not keep that object alive

    def may_overlap(self, a: Any, b: Array) -> bool:
        return np.may_share_memory(a, b)

    def has_kernel(self, kind: object, dtype: DType) -> bool:
        return kind is not CustomVjp

    def launches(self, group: Group) -> Sequence[Launch]:
        return [in_python(each) for each in group.instructions]

    def plan(self, schedule: Schedule) -> Plan[Array]:
        return ReferencePlan(schedule, self)

    def engine_of(self, group: Group) -> str:
        return REFERENCE if type(self) is Reference else super().engine_of(group)
