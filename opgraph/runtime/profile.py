"""Where a step's time goes."""

import json
import os
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opgraph.dtypes import BYTE
from opgraph.errors import DefinitionError
from opgraph.kernels.buffers import View
from opgraph.kernels.device import Device, Storage
from opgraph.kernels.schedule import Group
from opgraph.runtime.explain import kernel_of, operators_of, table
from opgraph.runtime.plans import Stage
from opgraph.sizes import concrete


@dataclass(frozen=True)
class Timing:
    """One step of a plan."""

    operators: str
    engine: str
    kernel: str
    seconds: float
    bytes: int
    """Each operand counted once."""
    flops: int
    """Two for a multiply-add, and one for each elementwise primitive."""


@dataclass(frozen=True, repr=False)
class Profile:
    """What `step.profile` returns. It prints as a table."""

    steps: list[Timing]

    @property
    def seconds(self) -> float:
        return sum(step.seconds for step in self.steps)

    def chrome_trace(self, path: str | os.PathLike[str] | None = None) -> dict[str, Any]:
        """The steps end to end, for chrome://tracing or Perfetto. With a path, it is also written there as JSON."""
        events, start = [], 0.0
        for step in self.steps:
            details = {"kernel": step.kernel, "bytes": step.bytes, "flops": step.flops}
            span = {"ph": "X", "ts": start * 1e6, "dur": step.seconds * 1e6, "pid": 0, "tid": 0}
            events.append({"name": step.operators, "cat": step.engine, **span, "args": details})
            start += step.seconds
        trace = {"traceEvents": events}
        if path is not None:
            Path(path).write_text(json.dumps(trace))
        return trace

    def __repr__(self) -> str:
        rows = [
            (
                str(number),
                f"{step.seconds * 1e6:.1f}",
                f"{step.seconds / self.seconds:.1%}",
                f"{step.bytes / step.seconds / 1e9:.1f}",
                f"{step.flops / step.seconds / 1e9:.1f}",
                step.engine,
                step.kernel,
                step.operators,
            )
            for number, step in enumerate(self.steps)
        ]
        header = ("step", "time (us)", "share", "GB/s", "GFLOP/s", "engine", "kernel", "operators")
        return f"{table(header, rows, numeric=range(5))}\ntotal {self.seconds * 1e3:.3f} ms"


def measure(stage: Stage | None, inputs: Sequence[Storage], device: Device, repeats: int) -> Profile:
    if repeats < 1:
        raise DefinitionError(f"repeats must be at least 1, but {repeats} came")
    timings = []
    arrays = [device.copy(array) for array in inputs]  # so that no state changes
    while stage:
        plan, following = stage.plan, stage.planned.following
        results = [device.empty(plan.values.applied(concrete, y.shape), y.spec.dtype) for y in plan.schedule.fresh]
        arena = device.empty((stage.arena_bytes,), BYTE)
        prepared = [device.empty((each.nbytes,), BYTE) for each in plan.schedule.prepared]
        if plan.preparation:
            plan.preparation.at(plan.values).run(arena, arrays + prepared)
        steps = plan.values.applied(plan.stepwise, (arena, *arrays, *prepared, *results))
        times: list[list[float]] = [[] for _ in steps]
        for _ in range(1 + repeats):  # the first run touches the memory
            for step, samples in zip(steps, times, strict=True):
                start = time.perf_counter()
                step()
                samples.append(time.perf_counter() - start)
        for group, samples in zip(plan.schedule.groups, times, strict=True):
            timings.append(plan.values.applied(_timing, group, plan.device, statistics.median(samples[1:])))
        arrays += results
        stage = following.stage(arrays) if following else None
    return Profile(timings)


def _timing(group: Group, device: Device, seconds: float) -> Timing:
    flops = sum(x.primitive.flops(x.outputs[0], *x.inputs) for x in group.instructions if x.outputs)
    return Timing(operators_of(group), device.engine_of(group), kernel_of(group), seconds, _bytes(group), flops)


def _bytes(group: Group) -> int:
    private = group.rows.private if group.rows else ()
    operands = (x for each in group.maps for x in [*each.inputs, *each.outputs])
    views = [x for x in operands if isinstance(x, View) and x.buffer not in private]
    if group.main:
        in_cache = {y.buffer for y in group.main.outputs if group.map}
        views = [view for view in views + group.main.reads + group.main.outputs if view.buffer not in in_cache]
    return sum(min(view.size, view.buffer.size) * view.dtype.itemsize for view in dict.fromkeys(views))
