"""A plan on the CPU: tables of launches for the native loop, with any Python kernels between them."""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from opgraph.dtypes import Array
from opgraph.errors import KernelError
from opgraph.kernels.cpu.pool import pool
from opgraph.kernels.cpu.table import LaunchTable
from opgraph.kernels.device import Around, Device
from opgraph.kernels.launches import NativeLaunch
from opgraph.kernels.reference.plan import ReferencePlan, Segment, in_a_segment
from opgraph.kernels.schedule import Group, Schedule


class CpuPlan(ReferencePlan):
    def __init__(self, schedule: Schedule, device: Device[Array]) -> None:
        super().__init__(schedule, device)
        self.is_one_call = all(isinstance(each, NativeLaunch) for group in schedule.groups for each in group.launches)

    def segments(self, groups: Sequence[Group]) -> list[Segment]:
        """One for each run of native launches, and one for each Python kernel."""
        launches = [(group, launch) for group in groups for launch in group.launches]
        segments: list[Segment] = []
        for is_native, run in itertools.groupby(launches, key=lambda pair: isinstance(pair[1], NativeLaunch)):
            pairs = list(run)
            segments += [self._native(pairs)] if is_native else itertools.starmap(in_a_segment, pairs)
        return segments

    def _native(self, launches: list[tuple[Group, Any]]) -> Segment:
        table = LaunchTable([launch for _, launch in launches], self.schedule.places, self.device.threads)

        def run(plan: CpuPlan, slots: tuple[Array, ...], locks: Around | None = None) -> None:
            if table not in plan.made:
                plan.made[table] = table.at(plan.values, plan.evaluated)
            walk: Callable[..., int]
            walk, team, _ = plan.made[table]
            if team > pool.size:
                pool.grow(team)
            if locks is None:
                refused = walk(slots)
            else:  # No bytecode runs between these calls, so no signal handler runs with a lock held.
                calls: Any = (*locks[0], functools.partial(walk, slots), *locks[1])
                refused = [*map(operator.call, calls)][len(locks[0])]
            if refused:
                group, launch = launches[refused - 1]
                plan.call(group, launch.diagnosis, slots)
                with group.origin.blamed():
                    raise KernelError("its kernel failed, but not when it was run again")

        return run
