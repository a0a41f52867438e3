"""A plan as text."""

from collections import Counter
from collections.abc import Iterator, Sequence

from opgraph.kernels.work import NativeLaunch, PythonLaunch
from opgraph.runtime.engines import Options
from opgraph.runtime.memory import Task
from opgraph.runtime.program import Program, Variant
from opgraph.schema import PLAIN, TUNED, Array
from opgraph.schema.op_schema import CUBLAS
from opgraph.text import printable


def explain(name: str, program: Program, inputs: Sequence[Array], options: Options) -> str:
    variant = program.variant(inputs)
    plan = variant.plan
    header = (
        f"{name} on {options.device}: {len(variant.origins)} operators in "
        f"{len(plan.tasks)} steps, with {plan.arena_bytes / 2**20:.3f} MiB of memory for temporaries"
    )
    rows = [
        (str(number), engine_of(task), operators_of(task), kernel_of(task), _notes(task))
        for number, task in enumerate(plan.tasks)
    ]
    lines = table(("step", "engine", "operators", "kernel", "notes"), rows).splitlines()
    return "\n".join(map(printable, [header, *lines, *_remarks(variant, options)]))


def table(header: Sequence[str], rows: Sequence[Sequence[str]], numeric: Sequence[int] = (0,)) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell.rjust(widths[i]) if i in numeric else cell.ljust(widths[i]) for i, cell in enumerate(row)
        ).rstrip()
        for row in (header, *rows)
    )


def engine_of(task: Task) -> str:
    engine = str(task.work.instructions[0].origin.engine)
    return TUNED if engine == CUBLAS and task.is_guarded else engine  # cuBLAS takes only an operator's products


def operators_of(task: Task) -> str:
    """Such as `FC + Relu`: the operators that were fused into one step."""
    origins = dict.fromkeys(instruction.origin for instruction in task.work.instructions)
    counts = Counter(
        origin.op.type if origin.op.name is None else f"{origin.op.type} {origin.op.name!r}" for origin in origins
    )
    return " + ".join(name if count == 1 else f"{count} {name}" for name, count in counts.items())


def kernel_of(task: Task) -> str:
    primitive, work = task.work.primitive, task.work.map
    if primitive is None:
        assert work is not None
        reductions = dict.fromkeys(reduction for _, reduction in work.formula.results if reduction)
        kinds = ["map", *reductions] if work.formula.operations else [*reductions] or ["copy"]
        return f"{' and '.join(kinds)} {_sizes(work.shape)}"
    if primitive.is_product:
        batch, rows, columns = primitive.result_shape
        sizes = _sizes([batch] * (batch > 1) + [rows, primitive.depth, columns])
        return f"{primitive.op.replace('_', ' ')} {sizes}{' with epilogue' * (work is not None)}"
    return f"{primitive.op} {_sizes((primitive.outputs or primitive.reads)[0].shape)}"


def _sizes(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "scalar"


def _notes(task: Task) -> str:
    launch, work = task.launches[0], task.work.map
    notes = ["in Python"] * isinstance(launch, PythonLaunch)
    if isinstance(launch, NativeLaunch) and launch.parallel and launch.tasks > 1:
        notes.append(f"{launch.tasks} tasks")
    if work and not task.work.primitive:
        views = [view for view in work.stored if not view.is_broadcast]
        if not all(view.is_contiguous for view in views):
            notes.append("strided")
    return ", ".join(notes)


def _remarks(variant: Variant, options: Options) -> Iterator[str]:
    for origin in variant.origins:
        who = origin.op.describe(origin.index)
        for engine, reason in origin.declined:
            yield f"{who}: engine {engine!r} declined ({reason}), so {origin.engine!r} runs it"
        if origin.device != options.device.name:
            yield f"{who}: it runs on the CPU, with copies of its inputs to the host and of its outputs back"
        for blob, layout in origin.reordered:
            yield f"{who}: a Reorder of {blob!r} from {layout} is inserted"
        if origin.layout != PLAIN:
            yield f"{who}: its result has layout {origin.layout}"
    if preparation := variant.plan.preparation:
        steps, size = len(preparation.plan.tasks), preparation.nbytes / 2**20
        yield f"Weights are prepared when they change, in {steps} more steps and {size:.3f} MiB."
    if variant.following:
        yield "The shapes of the remaining operators depend on data, so they are planned as the step runs."
