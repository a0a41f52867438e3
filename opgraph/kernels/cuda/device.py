"""The GPU as a device, and the table of its kernels. Importing this imports CUDA."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from opgraph.dtypes import NATIVE_DTYPES, DType
from opgraph.ir import Shape, Tensor
from opgraph.ir.attention import Attention, AttentionBack
from opgraph.ir.primitives.calls import Call
from opgraph.ir.primitives.checks import Check
from opgraph.ir.primitives.collectives import Allgather, Allreduce, FromRoot
from opgraph.ir.primitives.indexing import Scatter, Segments, Take, TopK
from opgraph.ir.primitives.reductions import Max, Min, Sum
from opgraph.ir.primitives.windows import Fold, PoolPick, PoolRoute, PoolSum
from opgraph.kernels.cuda import attention, checks, cublas, gemm, indexing, machine, maps, ranking, scalar_code, windows
from opgraph.kernels.cuda.memory import DeviceArray
from opgraph.kernels.cuda.plan import GpuPlan
from opgraph.kernels.cuda.stream import Stream
from opgraph.kernels.device import Device, Plan, Storage
from opgraph.kernels.instructions import Await, Gemm, Instruction, RowMaps
from opgraph.kernels.launches import Launch
from opgraph.kernels.reference.launches import in_python
from opgraph.kernels.schedule import Group, Schedule
from opgraph.schema import TUNED, arrays


def _gemm_launches(product: Instruction[Gemm]) -> Sequence[Launch]:
    on_cublas = cublas.launches(product, maps.copying) if product.origin.engine == "cublas" else None
    return on_cublas or gemm.launches(product)


_KERNELS: dict[object, Callable[[Instruction], Sequence[Launch]]] = {
    **dict.fromkeys([PoolSum, PoolPick, PoolRoute, Fold], windows.launches),
    **dict.fromkeys([Call, Allreduce, Await, FromRoot, Allgather], lambda instruction: [in_python(instruction)]),
    **dict.fromkeys([attention.AttendOnWarps, attention.AttendBackOnWarps], attention.launches),
    Gemm: _gemm_launches,
    Check: checks.launches,
    Take: indexing.take_launches,
    Scatter: indexing.scatter_launches,
    Segments: indexing.segments_launches,
    TopK: ranking.launches,
}


def open_stream(tf32: bool, gpu: int | None) -> Stream:
    if machine.IS_SIMULATED:
        from opgraph.kernels.cuda.simulated_stream import SimulatedStream

        return SimulatedStream(tf32)
    from opgraph.kernels.cuda.driver_stream import DriverStream

    return DriverStream(tf32, gpu)


class Gpu(Device[DeviceArray]):
    spare_bytes = 2**26  # a launch that reuses a buffer's memory must wait for those that used it

    def __init__(self, *, tf32: bool, cuda_graph: bool, index: int | None = None, **_: object) -> None:
        self._stream, self._captures = open_stream(tf32, index), cuda_graph

    @property
    def multiplies_bfloat16(self) -> bool:
        return cublas.takes_bfloat16() or "cublas" not in self.engines

    def can_fuse(self, rows: RowMaps) -> bool:
        return maps.can_fuse(rows)

    def specialize(self, node: Tensor) -> Tensor | None:
        if isinstance(node.primitive, Attention | AttentionBack) and not node.is_constant:
            return attention.specialize(node, node.primitive)
        return None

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
        if group.rows:
            return maps.row_launches(group.rows)
        if group.main is None:
            assert group.map
            return maps.launches(group.map)
        return _KERNELS[group.main.primitive.kind](group.main)

    def plan(self, schedule: Schedule) -> Plan[DeviceArray]:
        return GpuPlan(schedule, self, self._stream, self._captures)

    def engine_of(self, group: Group) -> str:
        # cuBLAS's calls are the only launches that are not guarded.
        is_own_kernel = super().engine_of(group) == "cublas" and all(launch.is_guarded for launch in group.launches)
        return TUNED if is_own_kernel else super().engine_of(group)

    def __str__(self) -> str:
        notes = [f"cuda:{self._stream.gpu}"]
        if machine.IS_SIMULATED:
            notes.append("simulated")
        if self._captures:
            notes.append("as a graph")
        if isinstance(why_no_cublas := cublas.library(), str):
            notes.append(why_no_cublas)
        return ", ".join(notes)


open_device = Gpu
