"""A plan on the GPU. It queues everything on one stream, and waits once, for its results and its status."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opgraph.dtypes import DType
from opgraph.errors import KernelError
from opgraph.ir.primitives.calls import Call
from opgraph.kernels.buffers import COUNTER, STATUS, Buffer, array_at
from opgraph.kernels.cuda.memory import DeviceArray
from opgraph.kernels.cuda.stream import Stream, Thunk
from opgraph.kernels.device import Device, Plan, Storage
from opgraph.kernels.launches import Address, DeviceLaunch, Launch, PythonLaunch, address
from opgraph.kernels.schedule import Group, Schedule


class _Mirrored:
    """A device array with a page-locked twin, between which copies need no waiting."""

    def __init__(self, stream: Stream, shape: tuple[int, ...], dtype: DType) -> None:
        self._stream, self.device = stream, DeviceArray.empty(stream, shape, dtype)
        self._pinned, self._owner = stream.allocate(max(self.device.nbytes, 1), pinned=True)
        self.host = array_at(self._pinned, shape, dtype)

    def upload(self, array: Any) -> DeviceArray:
        self.host[...] = array
        self._stream.copy(self.device.address, self._pinned, self.device.nbytes)
        return self.device

    def start_download(self) -> None:
        self._stream.copy(self._pinned, self.device.address, self.device.nbytes)


class GpuPlan(Plan[DeviceArray]):
    def __init__(self, schedule: Schedule, device: Device[DeviceArray], stream: Stream, captures: bool) -> None:
        super().__init__(schedule, device)
        # A status of its own, since one of its Python kernels may run another plan.
        self._stream, self._status = stream, _Mirrored(stream, (STATUS.size,), STATUS.dtype)
        self._launches = [(group, launch) for group in self.schedule.groups for launch in group.launches]
        on_device = [(group, launch) for group, launch in self._launches if isinstance(launch, DeviceLaunch)]
        self._checks = [(group, launch.diagnosis) for group, launch in on_device if launch.diagnosis]
        self._captures = captures and len(on_device) == len(self._launches)
        self._constants: dict[Buffer, DeviceArray] = {}
        self._staged: dict[int, _Mirrored] = {}
        self._fetched = {i: _Mirrored(stream, y.shape, y.spec.dtype) for i, y in enumerate(schedule.fresh) if y.fetched}
        self._addresses: list[int] = []
        self._thunks: list[Thunk] = []
        self._runs_at_these_addresses = 0

    def run(self, arena: DeviceArray, inputs: Sequence[Storage], locks: object = None) -> list[Storage]:
        results = [
            self._fetched[i].device if each.fetched else self.device.empty(each.shape, each.spec.dtype)
            for i, each in enumerate(self.schedule.fresh)
        ]
        try:
            self._status.upload(0)
            on_device = [self._on_device(position, x) for position, x in enumerate(inputs)]
            for thunk in self._thunks_at([x.address for x in (arena, *on_device, *results)]):
                thunk()
            for mirror in self._fetched.values():
                mirror.start_download()
        finally:  # also after Ctrl-C, so that no copy is still reading the pinned memory
            self._finish()
        return [self._fetched[i].host.copy() if i in self._fetched else each for i, each in enumerate(results)]

    def stepwise(self, slots: tuple[DeviceArray, ...]) -> list[Callable[[], None]]:
        def run(thunks: list[Thunk]) -> None:
            for thunk in thunks:
                thunk()
            self._finish()

        self._status.upload(0)
        addresses = [x.address for x in slots]
        return [
            functools.partial(run, [self._thunk(group, launch, addresses) for launch in group.launches])
            for group in self.schedule.groups
        ]

    def _on_device(self, position: int, array: Storage) -> DeviceArray:
        if isinstance(array, DeviceArray):
            return array
        if position not in self._staged:
            self._staged[position] = _Mirrored(self._stream, array.shape, array.dtype)
        return self._staged[position].upload(array)

    def _thunks_at(self, addresses: list[int]) -> list[Thunk]:
        if addresses != self._addresses:
            self._thunks = [self._thunk(group, launch, addresses) for group, launch in self._launches]
            self._addresses, self._runs_at_these_addresses = addresses, 0
        self._runs_at_these_addresses += 1
        if self._captures and self._thunks and self._runs_at_these_addresses == 2:  # cuBLAS allocates on its first run
            self._thunks = [self._stream.capture(self._thunks)]
        return self._thunks

    def _finish(self) -> None:
        self._status.start_download()
        self._stream.wait()
        if self._status.host[0]:
            for group, diagnose in self._checks:
                with group.origin.blamed():
                    diagnose(self._status.host)

    def _address(self, word: Address, addresses: Sequence[int]) -> int:
        buffer = word.buffer
        if buffer is COUNTER or buffer is STATUS:
            return word.offset + (self._status.device.address if buffer is STATUS else 0)
        if buffer.contents is None:
            slot, offset = self.schedule.places[buffer]
            return addresses[slot] + offset + word.offset
        if buffer not in self._constants:
            assert isinstance(buffer.contents, np.ndarray)
            self._constants[buffer] = DeviceArray.empty(self._stream, buffer.contents.shape, buffer.dtype)
            self._constants[buffer][...] = buffer.contents
        return self._constants[buffer].address + word.offset

    def _thunk(self, group: Group, launch: Launch, addresses: Sequence[int]) -> Thunk:
        if isinstance(launch, DeviceLaunch):
            words = [self._address(word, addresses) if isinstance(word, Address) else word for word in launch.words]
            return launch.prepare(self._stream, words)
        assert isinstance(launch, PythonLaunch)
        arrays = [
            DeviceArray(self._stream, self._address(address(view), addresses), view.shape, view.dtype, None)
            for view in launch.words
        ]
        on_host = group.origin.on_host or not isinstance(group.instructions[0].primitive, Call)
        return functools.partial(self._on_host if on_host else self._users_kernel, group, launch, arrays)

    def _on_host(self, group: Group, launch: PythonLaunch, arrays: list[DeviceArray]) -> None:
        self._finish()
        copies, outputs = [np.asarray(x) for x in arrays], len(group.instructions[0].outputs)
        with group.origin.blamed():
            launch.function(*copies)
        for y, copy in zip(arrays[-outputs:], copies[-outputs:], strict=True):
            y[...] = copy

    def _users_kernel(self, group: Group, launch: PythonLaunch, arrays: list[DeviceArray]) -> None:
        if self._checks:  # it cannot see the status, and after a refusal might take unwritten memory for indices
            self._finish()
        call = group.instructions[0].primitive
        if threads := max(x.size for x in arrays):
            with group.origin.blamed():
                try:
                    self._stream.run_users_kernel(call.function, threads, call.arguments_for(arrays))
                except Exception as error:
                    raise KernelError(f"its CUDA kernel raised {type(error).__name__}: {error}") from error
