"""The GPU as a device, and the table of its kernels. Importing this imports CUDA."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from opgraph.dtypes import NATIVE_DTYPES, DType
from opgraph.ir import Shape
from opgraph.ir.primitives.calls import Call
from opgraph.ir.primitives.checks import Check
from opgraph.ir.primitives.collectives import Allgather, Allreduce, FromRoot
from opgraph.ir.primitives.indexing import Scatter, Segments, Take, TopK
from opgraph.ir.primitives.reductions import Max, Min, Sum
from opgraph.ir.primitives.windows import Fold, PoolPick, PoolRoute, PoolSum
from opgraph.kernels.cuda import checks, cublas, gemm, indexing, machine, maps, ranking, scalar_code, windows
from opgraph.kernels.cuda.memory import DeviceArray
from opgraph.kernels.cuda.plan import GpuPlan
from opgraph.kernels.cuda.stream import Stream
from opgraph.kernels.device import Device, Plan, Storage
from opgraph.kernels.instructions import Await, Gemm, Instruction
from opgraph.kernels.launches import Launch
from opgraph.kernels.reference.launches import in_python
from opgraph.kernels.schedule import Group, Schedule
from opgraph.schema import TUNED, arrays


def _gemm_launches(product: Instruction[Gemm]) -> Sequence[Launch]:
    return (product.origin.engine == "cublas" and cublas.launches(product, maps.copying)) or gemm.launches(product)


_KERNELS: dict[object, Callable[[Instruction], Sequence[Launch]]] = {
    **dict.fromkeys([PoolSum, PoolPick, PoolRoute, Fold], windows.launches),
    **dict.fromkeys([Call, Allreduce, Await, FromRoot, Allgather], lambda instruction: [in_python(instruction)]),
    Gemm: _gemm_launches,
    Check: checks.launches,
    Take: indexing.take_launches,
    Scatter: indexing.scatter_launches,
    Segments: indexing.segments_launches,
    TopK: ranking.launches,
}


def open_stream(tf32: bool) -> Stream:
    if machine.IS_SIMULATED:
        from opgraph.kernels.cuda.simulated_stream import SimulatedStream

        return SimulatedStream(tf32)
    from opgraph.kernels.cuda.driver_stream import DriverStream

    return DriverStream(tf32)


class Gpu(Device[DeviceArray]):
    def __init__(self, *, tf32: bool, cuda_graph: bool, **_: object) -> None:
        self._stream, self._captures = open_stream(tf32), cuda_graph

    @property
    def engines(self) -> Sequence[str]:
        return [TUNED] if isinstance(cublas.library(), str) else super().engines

    def empty(self, shape: Shape, dtype: DType) -> DeviceArray:
        return DeviceArray.empty(self._stream, shape, dtype)

    def accept(self, name: str, value: Any, dtype: DType | None) -> Storage:
        value = value.detach() if getattr(value, "requires_grad", False) else value
        if hasattr(value, "__cuda_array_interface__"):
            value = DeviceArray.borrow(self._stream, value)
            if isinstance(value, DeviceArray) and value.dtype in (NATIVE_DTYPES if dtype is None else [dtype]):
                return value
        return arrays.clean(name, value, dtype)

    def view(self, array: DeviceArray) -> DeviceArray:
        return dataclasses.replace(array)

    def may_overlap(self, a: Storage, b: DeviceArray) -> bool:
        return isinstance(a, DeviceArray) and a.address < b.address + b.nbytes and b.address < a.address + a.nbytes

    def has_kernel(self, kind: object, dtype: DType) -> bool:
        return kind in _KERNELS or kind in (Sum, Max, Min) or scalar_code.has_code(kind, dtype)

    def launches(self, group: Group) -> Sequence[Launch]:
        if group.main is None:
            assert group.map
            return maps.launches(group.map)
        return _KERNELS[group.main.primitive.kind](group.main)

    def plan(self, schedule: Schedule) -> Plan[DeviceArray]:
        return GpuPlan(schedule, self, self._stream, self._captures)

    def engine_of(self, group: Group) -> str:
        is_own_kernel = super().engine_of(group) == "cublas" and all(launch.is_guarded for launch in group.launches)
        return TUNED if is_own_kernel else super().engine_of(group)

    def __str__(self) -> str:
        blas = cublas.library()
        notes = {"simulated": machine.IS_SIMULATED, "as a graph": self._captures, f"{blas}": isinstance(blas, str)}
        return ", ".join(["cuda", *(note for note, holds in notes.items() if holds)])


open_device = Gpu
