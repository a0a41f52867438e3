"""A plan as text."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from opgraph.errors import printable
from opgraph.kernels.device import Device
from opgraph.kernels.instructions import Gemm
from opgraph.kernels.launches import NativeLaunch, PythonLaunch
from opgraph.kernels.loops import LoopLaunch, LoopOnViews
from opgraph.kernels.schedule import Group
from opgraph.runtime.plans import Stage


def explain(title: str, stage: Stage) -> str:
    return str(stage.plan.values.applied(_explain, title, stage))


def _explain(title: str, stage: Stage) -> str:
    schedule, device, origins = stage.plan.schedule, stage.plan.device, stage.planned.origins
    header = (
        f"{title}: {len(origins)} operators in "
        f"{len(schedule.groups)} steps, with {stage.arena_bytes / 2**20:.3f} MiB of memory for temporaries"
    )
    rows = list(_rows(schedule.groups, device))
    lines = table(("step", "engine", "operators", "kernel", "types", "notes"), rows).splitlines()
    lines += [f"{origin.title}: {remark}" for origin in origins for remark in origin.remarks]
    if schedule.preparation:
        steps = len(schedule.preparation.groups)
        size = sum(each.nbytes for each in schedule.prepared) / 2**20
        lines.append(f"Weights are prepared when they change, in {steps} more steps and {size:.3f} MiB.")
    if stage.planned.following:
        lines.append("The shapes of the remaining operators depend on data, so they are planned as the step runs.")
    return "\n".join(map(printable, [header, *lines]))


def _rows(groups: Sequence[Group], device: Device, loop: str = "") -> Iterator[tuple[str, ...]]:
    """Step 2 of the body of step 5 is 5.2."""
    for number, group in enumerate(groups):
        yield (
            f"{loop}{number}",
            device.engine_of(group),
            operators_of(group),
            kernel_of(group),
            _types(group),
            ", ".join(_notes(group)),
        )
        if isinstance(launch := group.launches[0], LoopLaunch):
            yield from _rows(launch.body.groups, device, f"{loop}{number}.")


def table(header: Sequence[str], rows: Sequence[Sequence[str]], numeric: Sequence[int] = (0,)) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell.rjust(widths[i]) if i in numeric else cell.ljust(widths[i]) for i, cell in enumerate(row)
        ).rstrip()
        for row in (header, *rows)
    )


def operators_of(group: Group) -> str:
    """Such as `FC + Relu`: the operators that were fused into one group."""
    counts = Counter(origin.label for origin in dict.fromkeys(each.origin for each in group.instructions))
    return " + ".join(name if count == 1 else f"{count} {name}" for name, count in counts.items())


def kernel_of(group: Group) -> str:
    main = group.main
    if group.rows:
        widest = max((each.shape for each in group.maps), key=math.prod)
        return f"{len(group.maps)} maps by rows {_sizes([math.prod(widest[:-2]), math.prod(widest[-2:])])}"
    if main is None:
        assert group.map
        reductions = dict.fromkeys(each.primitive.name for each in group.instructions if each.is_reduction)
        kinds = ["map", *reductions] if group.map.body.operations else reductions
        return f"{' and '.join(kinds) or 'copy'} {_sizes(group.map.shape)}"
    if isinstance(loop := main.primitive, LoopOnViews):
        if loop.course.length is None:
            return "while"
        return f"loop {loop.course.length}" if loop.course.repeats else "branch"
    if not isinstance(gemm := main.primitive, Gemm):
        return f"{main.primitive.name} {_sizes((main.outputs or main.reads)[0].shape)}"
    batch, rows, columns = gemm.sizes(main.outputs[0].shape)
    sizes = _sizes([batch, rows, gemm.depth, columns] if batch > 1 else [rows, gemm.depth, columns])
    return f"{gemm.name} {sizes} with epilogue" if group.map else f"{gemm.name} {sizes}"


def _types(group: Group) -> str:
    """The dtypes that the group reads and writes. A product of narrow operands names those itself."""
    maps, main = group.maps, group.main
    if main:
        read = getattr(main.primitive, "operands", [x.dtype for x in main.reads])
        written = maps[-1].outputs if maps else main.outputs
    else:
        read, written = [x.dtype for x in maps[0].inputs], maps[-1].outputs
    sides = read, [y.dtype for y in written]
    return " -> ".join(" ".join(dict.fromkeys(map(str, side))) for side in sides if side)


def _sizes(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "scalar"


def _notes(group: Group) -> Iterator[str]:
    launch = group.launches[0]
    if isinstance(launch, PythonLaunch):
        yield "in Python"
    if isinstance(launch, NativeLaunch) and launch.parallel and launch.tasks > 1:
        yield f"{launch.tasks} tasks"
    if group.map and not group.main and not all(x.is_broadcast or x.is_contiguous for x in group.map.stored):
        yield "strided"
