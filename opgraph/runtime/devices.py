"""Where a workspace's tensors live and its kernels run."""

import abc
import importlib.util
import math
from collections.abc import Container, Sequence
from typing import Any

import numba
import numpy as np

from opgraph.errors import DefinitionError, DeviceError, suggest
from opgraph.kernels import cpu, mpi, reference
from opgraph.kernels.cpu import host, operands, winograd
from opgraph.kernels.cpu.host import CACHE_LINE
from opgraph.kernels.cpu.pool import MAX_THREADS
from opgraph.kernels.lazy import Tensor, convolution
from opgraph.kernels.storage import Buffer
from opgraph.kernels.work import Instruction, Launch, Work
from opgraph.runtime import arrays, memory
from opgraph.runtime.cpu_plan import CpuPlan, out_of_memory
from opgraph.runtime.plan import Blueprint, Plan, Storage
from opgraph.schema import REFERENCE
from opgraph.schema.op_schema import DEVICES
from opgraph.schema.tensor_spec import NATIVE_DTYPES

DIRECT = "direct"
"""The tuned engine without Winograd's algorithm."""


class Device(abc.ABC):
    name: str
    fuses_epilogues: bool

    @property
    def threads(self) -> int:
        return 1

    @abc.abstractmethod
    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Storage: ...

    @abc.abstractmethod
    def accept(self, name: str, value: Any, dtype: np.dtype[Any] | None) -> Storage:
        """A user's array as a plan can take it, without a copy where it can."""

    @abc.abstractmethod
    def may_overlap(self, a: Storage, b: Storage) -> bool: ...

    @abc.abstractmethod
    def launches(self, work: Work) -> Sequence[Launch]: ...

    @abc.abstractmethod
    def plan(self, blueprint: Blueprint) -> Plan: ...

    def expand(self, node: Tensor) -> Tensor | None:
        """A composite node in terms of what this device has kernels for."""
        return convolution.expand(node)

    def refine(self, instructions: list[Instruction], steady: Container[Buffer]) -> list[Instruction]:
        """Adds what its kernels need. The `steady` buffers seldom change."""
        return instructions

    def allocate(self, tasks: Sequence[memory.Task], placed: dict[Buffer, memory.Place]) -> int:
        return memory.allocate(tasks, placed)

    def copy(self, array: Storage) -> Storage:
        copy = self.empty(array.shape, array.dtype)
        copy[...] = array
        return copy


class Cpu(Device):
    name, fuses_epilogues = "cpu", True

    def __init__(self, threads: int | None = None) -> None:
        self._chosen_threads = threads
        self._cores, self._quota = host.available_cores(), host.cpu_quota()

    @property
    def threads(self) -> int:
        """By default this rank's share of the host, which is known only once MPI has started."""
        world = mpi.current_world()
        share = min(self._cores // world.core_sharers, math.ceil(min(self._quota / world.neighbours, MAX_THREADS)))
        return self._chosen_threads or max(share, 1)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Storage:
        """It starts on a cache line, so that no vector straddles two."""
        try:
            block = np.empty(math.prod(shape) * dtype.itemsize + CACHE_LINE, np.uint8)
        except MemoryError as error:
            raise out_of_memory(error) from None
        return np.ndarray(shape, dtype, block, -block.ctypes.data % CACHE_LINE)

    def accept(self, name: str, value: Any, dtype: np.dtype[Any] | None) -> Storage:
        if (
            type(value) is np.ndarray
            and value.flags.carray
            and (value.dtype is dtype or (dtype is None and value.dtype in NATIVE_DTYPES))
        ):
            return value
        return arrays.clean(name, value, dtype)

    def may_overlap(self, a: Storage, b: Storage) -> bool:
        return np.may_share_memory(a, b)

    def expand(self, node: Tensor) -> Tensor | None:
        quicker = winograd.expand(node, self.threads) if node.origin.engine not in (REFERENCE, DIRECT) else None
        return super().expand(node) if quicker is None else quicker

    def refine(self, instructions: list[Instruction], steady: Container[Buffer]) -> list[Instruction]:
        return operands.with_prepared_operands(instructions, steady, lambda each: each.origin.engine != REFERENCE)

    def launches(self, work: Work) -> Sequence[Launch]:
        first = work.instructions[0]
        in_numpy = first.origin.engine == REFERENCE and first.op != "call"
        return [reference.launch(first)] if in_numpy else cpu.launches(work, self.threads)

    def plan(self, blueprint: Blueprint) -> Plan:
        return CpuPlan(blueprint, self.threads)

    def __str__(self) -> str:
        return f"cpu, {self.threads} threads"


def open_device(name: str, threads: int | None, **gpu_options: bool) -> Device:
    if name not in DEVICES:
        hint = suggest(name, DEVICES) + " CUDA_VISIBLE_DEVICES picks among GPUs." * str(name).startswith("cuda")
        raise DefinitionError(f"the device is one of {DEVICES}, but {name!r} came.{hint}")
    if name == "cpu":
        return Cpu(threads)
    if not (numba.config.ENABLE_CUDASIM or importlib.util.find_spec("numba_cuda")):
        raise DeviceError('the `cuda` extra is not installed: pip install "opgraph[cuda]"')
    from opgraph.runtime.gpu import Gpu

    return Gpu(**gpu_options)
