"""A plan on the GPU. It queues everything on one stream, and waits once, for its results and its status."""

import functools
from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from typing import Any, TypeAlias

import numpy as np

from opgraph.dtypes import BOOL
from opgraph.errors import KernelError
from opgraph.ir.primitives.calls import Call
from opgraph.ir.primitives.sources import Table
from opgraph.kernels.buffers import COUNTER, STATUS, Buffer
from opgraph.kernels.cuda.batching import batched, uses_any
from opgraph.kernels.cuda.memory import DeviceArray, MirroredArray
from opgraph.kernels.cuda.stream import Stream, Thunk
from opgraph.kernels.device import Device, Plan, Storage
from opgraph.kernels.interrupts import let_signals_in
from opgraph.kernels.launches import Address, DeviceLaunch, Launch, PythonLaunch, Word, address
from opgraph.kernels.loops import CONDITION_SLOT, LoopLaunch, all_launches, blaming_iteration, launches_of
from opgraph.kernels.schedule import Group, Schedule
from opgraph.sizes import concrete

Locator: TypeAlias = Callable[[Buffer], int]
"""Gives the address of a buffer that has a place."""

_COPIED_PER_LAUNCH = 2**22  # bytes, which a GPU copies in less time than the host takes to pack one launch


def _diagnoses(groups: Sequence[Group]) -> list[tuple[Group, Callable[[Any], None]]]:
    """Of all the checks among these groups, in loops too."""
    launches = all_launches(groups)
    return [(group, each.diagnosis) for group, each in launches if isinstance(each, DeviceLaunch) and each.diagnosis]


def _rows_of(loop: LoopLaunch) -> set[Buffer]:
    """The buffers of its body whose addresses change with each iteration."""
    return {buffer for buffer, place in loop.body.places.items() if loop.slots[place.slot].step}


def _batched_bodies(schedule: Schedule, moving: Container[Buffer] = ()) -> dict[LoopLaunch, list[tuple[Group, Any]]]:
    """The launches of each loop's body. A loop that uses the rows of an outer one moves with them as a whole."""
    bodies = {}
    for _, loop in launches_of(schedule.groups):
        if isinstance(loop, LoopLaunch):
            inner = loop.body.places if uses_any(loop, moving) else _rows_of(loop)
            bodies[loop] = batched(loop.body, inner)
            bodies |= _batched_bodies(loop.body, inner)
    return bodies


class GpuPlan(Plan[DeviceArray]):
    def __init__(self, schedule: Schedule, device: Device[DeviceArray], stream: Stream, captures: bool) -> None:
        super().__init__(schedule, device)
        # A status of its own, since one of its Python kernels may run another plan.
        self._stream, self._status = stream, MirroredArray(stream).shaped((STATUS.size,), STATUS.dtype)
        self._launches, self._bodies = batched(schedule), _batched_bodies(schedule)
        self._checks = _diagnoses(schedule.groups)
        self._captures = captures and all(isinstance(launch, DeviceLaunch) for _, launch in self._launches)
        self._constants: dict[Buffer, DeviceArray] = {}
        self._staged: dict[int, MirroredArray] = defaultdict(lambda: MirroredArray(stream))
        self._fetched = {i: MirroredArray(stream) for i, y in enumerate(schedule.fresh) if y.fetched}
        self._addresses: list[int] = []
        self._thunks: list[Thunk] = []
        self._runs_at_these_addresses = 0

    def run(self, arena: DeviceArray, inputs: Sequence[Storage], locks: object = None) -> list[Storage]:
        with self._stream.current:
            results: list[Storage] = self.values.applied(self._run, arena, inputs)
        return results

    def _run(self, arena: DeviceArray, inputs: Sequence[Storage]) -> list[Storage]:
        results = [
            self._fetched[i].shaped(*each).device if i in self._fetched else self.device.empty(*each)
            for i, each in enumerate(self.fresh)
        ]
        try:
            self._status.upload(0)
            on_device = [self._on_device(position, x) for position, x in enumerate(inputs)]
            for thunk in self._thunks_at([x.address for x in (arena, *on_device, *results)]):
                thunk()
            for mirror in self._fetched.values():
                mirror.start_download()
            self._finish()
        except BaseException:  # Ctrl-C too, so that no copy is still reading the pinned memory
            self._stream.wait()
            raise
        return [self._fetched[i].host.copy() if i in self._fetched else each for i, each in enumerate(results)]

    def stepwise(self, slots: tuple[DeviceArray, ...]) -> list[Callable[[], None]]:
        def run(thunks: list[Thunk]) -> None:
            with self._stream.current:
                for thunk in thunks:
                    thunk()
                self._finish()

        self._status.upload(0)
        addresses = self._located(self.schedule, [x.address for x in slots])
        with self._stream.current:
            thunks = [[self._thunk(group, x, addresses) for x in group.launches] for group in self.schedule.groups]
        return [functools.partial(self.values.applied, run, each) for each in thunks]

    def _on_device(self, position: int, array: Storage) -> DeviceArray:
        """A feed is copied to a fixed address, unless the copy would take longer than packing all launches again."""
        if isinstance(array, DeviceArray):
            is_large = array.nbytes > _COPIED_PER_LAUNCH * len(self._launches)
            if not array.is_foreign or (is_large and array.is_readable):
                return array
        return self._staged[position].shaped(array.shape, array.dtype).upload(array)

    def _thunks_at(self, addresses: list[int]) -> list[Thunk]:
        if addresses != self._addresses:
            located = self._located(self.schedule, addresses)
            self._thunks = [self._thunk(group, launch, located) for group, launch in self._launches]
            self._addresses, self._runs_at_these_addresses = addresses, 0
        self._runs_at_these_addresses += 1
        if self._captures and self._thunks and self._runs_at_these_addresses == 2:  # cuBLAS allocates on its first run
            graph = self._stream.capture(self._thunks)
            self._thunks = [graph] if graph else self._thunks
        return self._thunks

    def _finish(self) -> None:
        """Waits for the GPU, and raises if a check has failed."""
        self._status.start_download()
        self._stream.wait()
        if self._status.host[0]:
            for group, diagnose in self._checks:
                with group.origin.blamed():
                    diagnose(self._status.host)

    @staticmethod
    def _located(schedule: Schedule, slots: Sequence[int]) -> Locator:
        return lambda buffer: slots[schedule.places[buffer].slot] + schedule.places[buffer].offset

    def _address(self, word: Address, addresses: Locator) -> int:
        buffer = word.buffer
        if buffer is COUNTER:
            return word.offset
        if buffer is STATUS:
            return self._status.device.address + word.offset
        if buffer.contents is None:
            return addresses(buffer) + word.offset
        is_fixed = isinstance(buffer.contents, np.ndarray)
        uploaded: dict[Any, DeviceArray] = self._constants if is_fixed else self.cache
        if buffer not in uploaded:
            contents = self.evaluated(buffer.contents) if isinstance(buffer.contents, Table) else buffer.contents
            uploaded[buffer] = self.device.copy(contents)
        return uploaded[buffer].address + word.offset

    def _word(self, word: Word, addresses: Locator) -> int:
        if isinstance(word, Table):
            return int(self.evaluated(word).view(f"i{word.dtype.itemsize}").item())
        return int(self._address(word, addresses) if isinstance(word, Address) else word)

    def _thunk(self, group: Group, launch: Launch | LoopLaunch, addresses: Locator) -> Thunk:
        if isinstance(launch, DeviceLaunch):
            return launch.prepare(self._stream, [self._word(word, addresses) for word in launch.words])
        if isinstance(launch, LoopLaunch):
            return self._loop(group, launch, addresses)
        assert isinstance(launch, PythonLaunch)
        arrays = [
            DeviceArray(self._stream, self._word(address(view), addresses), view.shape, view.dtype, None)
            for view in map(concrete, launch.words)
        ]
        on_host = group.origin.on_host or not isinstance(group.instructions[0].primitive, Call)
        return functools.partial(self._on_host if on_host else self._users_kernel, group, launch, arrays)

    def _loop(self, group: Group, loop: LoopLaunch, addresses: Locator) -> Thunk:
        """The host queues each iteration, and waits for conditions and checks. Launches on rows are packed anew."""
        first = [self._word(address(slot.view), addresses) for slot in loop.slots]
        steps = [int(slot.step) * slot.view.dtype.itemsize for slot in loop.slots]
        launches, rows = self._bodies[loop], _rows_of(loop)
        packed_once = {
            number: self._thunk(each, launch, self._located(loop.body, first))
            for number, (each, launch) in enumerate(launches)
            if not uses_any(launch, rows)
        }
        has_checks = bool(_diagnoses(loop.body.groups))

        def goes_on() -> bool:
            self._finish()
            return bool(np.asarray(DeviceArray(self._stream, first[CONDITION_SLOT], (), BOOL, None)))

        def run() -> None:
            if has_checks:  # so that no earlier refusal is blamed on an iteration
                self._finish()
            for iteration in loop.iterations():
                if loop.course.is_conditional and not goes_on():
                    break
                located = self._located(loop.body, [x + iteration * step for x, step in zip(first, steps, strict=True)])
                with blaming_iteration(group, loop, iteration):
                    for number, (each, launch) in enumerate(launches):
                        thunk = packed_once.get(number) or self._thunk(each, launch, located)
                        thunk()
                    if has_checks:
                        self._finish()
                if loop.course.is_interruptible:
                    let_signals_in()

        return run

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
