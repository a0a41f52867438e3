"""A plan on the CPU: tables of launches for the native loop, with any Python kernels between them."""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from opgraph.dtypes import Array
from opgraph.errors import KernelError
from opgraph.kernels.cpu import loops
from opgraph.kernels.cpu.pool import pool
from opgraph.kernels.cpu.table import LaunchTable
from opgraph.kernels.device import Device, LockCalls
from opgraph.kernels.launches import NativeLaunch, PythonLaunch
from opgraph.kernels.loops import LoopLaunch, all_launches, blaming_iteration, launches_of
from opgraph.kernels.reference.plan import ReferencePlan, Segment
from opgraph.kernels.schedule import Group, Schedule
from opgraph.sizes import concrete


def _is_native(launch: object) -> bool:
    if isinstance(launch, LoopLaunch):
        return all(_is_native(each) for _, each in launches_of(launch.body.groups))
    return isinstance(launch, NativeLaunch)


class CpuPlan(ReferencePlan):
    def __init__(self, schedule: Schedule, device: Device[Array]) -> None:
        launches = [launch for _, launch in all_launches(schedule.groups)]
        # A loop that may run for long polls for signals.
        self._polls = any(isinstance(each, LoopLaunch) and each.course.is_interruptible for each in launches)
        super().__init__(schedule, device)
        self.is_one_call = not self._polls and not any(isinstance(each, PythonLaunch) for each in launches)

    def segments(self, groups: Sequence[Group]) -> list[Segment]:
        """One for each run of native launches, and one for each Python kernel or loop that has one."""
        segments: list[Segment] = []
        for is_native, run in itertools.groupby(launches_of(groups), key=lambda pair: _is_native(pair[1])):
            pairs = list(run)
            if is_native:
                segments.append(self._native(pairs))
            else:
                segments += [self.segment(group, launch) for group, launch in pairs]
        return segments

    def body_plan(self, body: Schedule) -> ReferencePlan:
        return CpuPlan(body, self.device)

    def _table(self, launches: Sequence[tuple[Group, Any]], schedule: Schedule) -> LaunchTable:
        def native(launch: Any) -> Any:
            if not isinstance(launch, LoopLaunch):
                return launch
            return loops.launch(launch, self._table(launches_of(launch.body.groups), launch.body), self._polls)

        listed = [native(launch) for _, launch in launches]
        return LaunchTable(listed, schedule.places, self.device.threads, is_body=schedule is not self.schedule)

    def _diagnose(self, launches: Sequence[tuple[Group, Any]], number: int, slots: Sequence[Array]) -> NoReturn:
        """Raises the error for which a launch refused the step. Launches are numbered from 1."""
        group, launch = launches[number - 1]
        if not isinstance(launch, LoopLaunch):
            self.call(group, launch.diagnosis, slots)
            with group.origin.blamed():
                raise KernelError("its kernel failed, but not when it was run again")
        refused, iteration = self.values.applied(lambda: self.array(concrete(launch.status), slots)).tolist()
        if refused == loops.INTERRUPTED:
            raise vars(loops.interruption).pop("error")
        body = CpuPlan(launch.body, self.device).at(self.values)
        with blaming_iteration(group, launch, iteration):
            body._diagnose(launches_of(launch.body.groups), refused, self.slots_at(launch, iteration, slots))

    def _native(self, launches: list[tuple[Group, Any]]) -> Segment:
        table = self._table(launches, self.schedule)

        def run(plan: CpuPlan, slots: tuple[Array, ...], locks: LockCalls | None = None) -> None:
            if table not in plan.cache:
                plan.cache[table] = table.at(plan.values, plan.evaluated)
            walk: Callable[..., int]
            walk, team, _, _ = plan.cache[table]
            if team > pool.size:
                pool.grow(team)
            if locks is None:
                refused = walk(slots)
            else:  # No bytecode runs between these calls, so no signal handler runs with a lock held.
                calls: Any = (*locks[0], functools.partial(walk, slots), *locks[1])
                refused = [*map(operator.call, calls)][len(locks[0])]
            if refused:
                plan._diagnose(launches, refused, slots)

        return run
