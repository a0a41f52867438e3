"""A plan on the CPU: tables of launches for the native loop, with any Python kernels between them."""

import functools
import itertools
import operator
from collections.abc import Sequence
from threading import RLock
from typing import Any

from opgraph.dtypes import Array
from opgraph.errors import KernelError
from opgraph.kernels.buffers import COUNTER
from opgraph.kernels.cpu.pool import pool
from opgraph.kernels.cpu.table import Entry, Table
from opgraph.kernels.launches import Address, NativeLaunch
from opgraph.kernels.reference.plan import ReferencePlan, Segment
from opgraph.kernels.schedule import Group


class CpuPlan(ReferencePlan):
    @functools.cached_property
    def is_one_call(self) -> bool:  # type: ignore[override]
        return all(isinstance(launch, NativeLaunch) for group in self.schedule.groups for launch in group.launches)

    def segments(self, groups: Sequence[Group]) -> list[Segment]:
        """One for each run of native launches, and one for each Python kernel."""
        launches = [(group, launch) for group in groups for launch in group.launches]
        segments: list[Segment] = []
        for is_native, run in itertools.groupby(launches, key=lambda pair: isinstance(pair[1], NativeLaunch)):
            pairs = list(run)
            segments += [self._native(pairs)] if is_native else [functools.partial(self.call, *pair) for pair in pairs]
        return segments

    def _native(self, launches: list[tuple[Group, Any]]) -> Segment:
        table = Table([self._entry(launch) for _, launch in launches])

        def run(slots: tuple[Array, ...], lock: "RLock | None" = None) -> None:
            if table.team > pool.size:
                pool.grow(table.team)
            if lock is None:
                refused = table.run(slots)
            else:  # No bytecode runs between these calls, so no signal handler runs with the lock held.
                _, refused, _ = itertools.starmap(operator.call, ((lock.acquire,), (table.run, slots), (lock.release,)))
            if refused:
                group, launch = launches[refused - 1]
                self.call(group, launch.diagnosis, slots)
                with group.origin.blamed():
                    raise KernelError("its kernel failed, but not when it was run again")

        return run

    def _entry(self, launch: NativeLaunch) -> Entry:
        words, relocations = [], []
        for position, word in enumerate(launch.words):
            if not isinstance(word, Address):
                words.append(word)
            elif word.buffer.contents is not None:
                words.append(word.buffer.contents.ctypes.data + word.offset)
            elif word.buffer is COUNTER:
                words.append(word.offset)
            else:
                slot, offset = self.schedule.places[word.buffer]
                words.append(offset + word.offset)
                relocations.append((position, slot))
        team = min(self.device.threads, launch.tasks) if launch.parallel else 1
        return Entry(launch.address, launch.tasks, team, words, relocations)
