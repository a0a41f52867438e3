"""The GPU as a workspace's device. Importing this imports CUDA."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from opgraph.kernels.cuda import engine, machine
from opgraph.kernels.cuda.memory import DeviceArray
from opgraph.kernels.cuda.stream import Stream
from opgraph.kernels.work import Launch, PythonLaunch, Work
from opgraph.runtime import arrays
from opgraph.runtime.devices import Device
from opgraph.runtime.gpu_plan import GpuPlan, Status
from opgraph.runtime.interrupts import interruptibly
from opgraph.runtime.plan import Blueprint, Plan, Storage
from opgraph.schema.op_schema import CUBLAS
from opgraph.schema.tensor_spec import NATIVE_DTYPES


def open_stream(tf32: bool) -> Stream:
    if machine.IS_SIMULATED:
        from opgraph.kernels.cuda.simulated_stream import SimulatedStream

        return SimulatedStream(tf32)
    from opgraph.kernels.cuda.driver_stream import DriverStream

    return DriverStream(tf32)


class Gpu(Device):
    name, fuses_epilogues = "cuda", False

    def __init__(self, *, tf32: bool, cuda_graph: bool) -> None:
        self._stream, self._captures = open_stream(tf32), cuda_graph

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Storage:
        return DeviceArray.empty(self._stream, shape, dtype)

    def accept(self, name: str, value: Any, dtype: np.dtype[Any] | None) -> Storage:
        value = value.detach() if getattr(value, "requires_grad", False) else value
        if hasattr(value, "__cuda_array_interface__"):
            value = DeviceArray.borrow(self._stream, value)
            if isinstance(value, DeviceArray) and value.dtype in (NATIVE_DTYPES if dtype is None else [dtype]):
                return value
        return arrays.clean(name, value, dtype)

    def may_overlap(self, a: Storage, b: Storage) -> bool:
        return isinstance(a, DeviceArray) and a.address < b.address + b.nbytes and b.address < a.address + a.nbytes

    def launches(self, work: Work) -> Sequence[Launch]:
        first = work.instructions[0]
        launches = engine.launches(work, with_cublas=first.origin.engine == CUBLAS)
        if first.op == "call" and isinstance(launch := launches[0], PythonLaunch):
            return [launch._replace(function=functools.partial(interruptibly, launch.function))]
        return launches

    def plan(self, blueprint: Blueprint) -> Plan:
        """It has a status of its own, since one of its Python kernels may run another plan."""
        return GpuPlan(blueprint, self._stream, Status(self._stream), self._captures)

    def __str__(self) -> str:
        return "cuda" + ", simulated" * machine.IS_SIMULATED + ", as a graph" * self._captures
