"""The CPU as a device, and the table of its kernels."""

import math
from collections.abc import Callable, Container, Sequence

from opgraph import mpi
from opgraph.dtypes import BFLOAT16, Array, DType
from opgraph.ir import Tensor
from opgraph.ir.attention import Attention, AttentionBack
from opgraph.ir.primitives.calls import Call
from opgraph.ir.primitives.checks import Check
from opgraph.ir.primitives.collectives import Allgather, Allreduce, FromRoot
from opgraph.ir.primitives.convolution import Bilinear
from opgraph.ir.primitives.elementwise import Binary
from opgraph.ir.primitives.indexing import Scatter, Segments, Take, TopK
from opgraph.ir.primitives.products import Contract
from opgraph.ir.primitives.reductions import Max, Min, Sum
from opgraph.ir.primitives.windows import Fold, PoolPick, PoolRoute, PoolSum
from opgraph.kernels.buffers import Buffer
from opgraph.kernels.cpu import (
    attention,
    checks,
    clamping,
    collectives,
    depthwise,
    gemm,
    host,
    indexing,
    maps,
    micro_kernels,
    operands,
    operations,
    packing,
    ranking,
    rows,
    running,
    windows,
    winograd,
    words,
)
from opgraph.kernels.cpu.guards import GuardedPlan
from opgraph.kernels.cpu.plan import CpuPlan
from opgraph.kernels.device import MAX_THREADS, Plan
from opgraph.kernels.instructions import Await, Gemm, Instruction, RowMaps
from opgraph.kernels.launches import Launch
from opgraph.kernels.reference.device import Reference
from opgraph.kernels.schedule import Group, Schedule


def _users_launches(instruction: Instruction[Call], threads: int) -> Sequence[Launch]:
    from opgraph.kernels.cpu import user_kernels  # which imports numba

    return user_kernels.launches(instruction, threads)


_KERNELS: dict[object, Callable[..., Sequence[Launch]]] = {
    **dict.fromkeys([Gemm, packing.PackedGemm, words.NarrowGemm, packing.PackedNarrowGemm], gemm.launches),
    **dict.fromkeys([PoolSum, PoolPick, PoolRoute, Fold], windows.launches),
    **dict.fromkeys([Allreduce, Await, FromRoot, Allgather], collectives.launches),
    **winograd.KERNELS,
    **depthwise.KERNELS,
    **attention.KERNELS,
    **running.KERNELS,
    packing.Pack: packing.launches,
    Check: checks.launches,
    Take: indexing.take_launches,
    Scatter: indexing.scatter_launches,
    Segments: indexing.segments_launches,
    TopK: ranking.launches,
    Call: _users_launches,
}
"""Each takes an instruction, the number of threads and, if it is a GEMM, its epilogue."""


class Cpu(Reference):
    largest_group = 64
    has_epilogues = True
    has_narrow_products = True

    def __init__(self, threads: int | None = None, check_memory: bool = False, **_: object) -> None:
        self._chosen_threads, self._checks_memory = threads, check_memory
        self.spare_bytes = math.inf if check_memory else 0  # each buffer needs room for guards of its own
        self._cores, self._quota = host.available_cores(), host.cpu_quota()

    @property
    def threads(self) -> int:
        """By default this rank's share of the host, which is known only once MPI has started."""
        world = mpi.current_world()
        share = min(self._cores // world.core_sharers, math.ceil(min(self._quota / world.neighbours, MAX_THREADS)))
        return self._chosen_threads or max(share, 1)

    @property
    def multiplies_bfloat16(self) -> bool:
        return micro_kernels.has_instruction(BFLOAT16, BFLOAT16)

    def has_kernel(self, kind: object, dtype: DType) -> bool:
        return kind in _KERNELS or kind in (Sum, Max, Min) or operations.has_code(kind, dtype)

    def can_fuse(self, rows: RowMaps) -> bool:
        return True

    def specialize(self, node: Tensor) -> Tensor | None:
        match node.primitive:
            case _ if node.is_constant:
                return None
            case Attention() | AttentionBack() as primitive:
                return attention.specialize(node, primitive, self.threads)
            case Bilinear() | Contract() if words.is_narrow(node.inputs[0]):
                return words.specialize(node)
            case Bilinear() as primitive if primitive.how.groups > 1:
                return depthwise.specialize(node, primitive)
            case Bilinear() if node.origin.engine != "direct":
                return winograd.specialize(node, self.threads)
            case Binary() as primitive if primitive in clamping.BOUNDED:
                return clamping.specialize(node, primitive)
        return None

    def prepare_operands(self, instructions: list[Instruction], invariant: Container[Buffer]) -> list[Instruction]:
        return operands.prepared(instructions, invariant)

    def launches(self, group: Group) -> Sequence[Launch]:
        if group.rows:
            return rows.launches(group.rows, self.threads)
        if group.main is None:
            assert group.map
            return maps.launches(group.map, self.threads)
        epilogue = [group.map] if group.map else []
        return _KERNELS[group.main.primitive.kind](group.main, self.threads, *epilogue)

    def plan(self, schedule: Schedule) -> Plan[Array]:
        return (GuardedPlan if self._checks_memory else CpuPlan)(schedule, self)

    def __str__(self) -> str:
        return f"cpu, {self.threads} threads"


open_device = Cpu
