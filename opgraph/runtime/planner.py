"""Runs the passes, from lazy tensors to a plan."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from opgraph.kernels.lazy import Tensor
from opgraph.kernels.storage import Buffer, View
from opgraph.kernels.work import Instruction, Work
from opgraph.runtime import fusion, memory, steady
from opgraph.runtime.devices import Device
from opgraph.runtime.engines import Origin
from opgraph.runtime.layout import Layout
from opgraph.runtime.loops import as_map
from opgraph.runtime.memory import FIRST_INPUT_SLOT, Lifetimes, Place, Task
from opgraph.runtime.plan import Blueprint, Fresh, Plan, Preparation
from opgraph.runtime.rewrites import Rewrites
from opgraph.runtime.simplify import simplify


class Result(NamedTuple):
    tensor: Tensor
    destination: int | None
    """The input that it replaces, or None for a fresh array."""
    fetched: bool = False


def make_plan(
    inputs: Sequence[Tensor],
    steady_slots: Collection[int],
    results: Sequence[Result],
    checks: Sequence[Tensor],
    device: Device,
) -> Plan:
    """`steady_slots` are the inputs that seldom change."""
    roots = simplify([*(result.tensor for result in results), *checks], device.expand)
    roots = simplify(roots, Rewrites(roots))
    changed = [
        (root, result.destination)
        for root, result in zip(roots, results, strict=False)
        if result.destination is None or root is not inputs[result.destination]
    ]
    sources = [Buffer(x.size, x.dtype) for x in inputs]
    layout = Layout(sources, device.fuses_epilogues)
    targets = layout.place([root for root, _ in changed], roots[len(results) :])

    unchanging = {sources[slot] for slot in steady_slots}
    instructions = device.refine(layout.instructions, steady.steady_buffers(layout.instructions, unchanging))
    early = steady.preparation(instructions, unchanging, set(targets))
    preparing, main = ([each for each in instructions if (each in early) == first] for first in (True, False))
    read_later = {view.buffer for each in main for view in [*each.reads, *each.outputs]}
    prepared = list(dict.fromkeys(y.buffer for each in preparing for y in each.outputs if y.buffer in read_later))
    preparation, tasks = _tasks(preparing, prepared, device), _tasks(main, targets, device)

    fresh = [target for target, (_, destination) in zip(targets, changed, strict=True) if destination is None]
    placed = {buffer: Place(FIRST_INPUT_SLOT + slot) for slot, buffer in enumerate(sources + fresh)}
    prepared_bytes = memory.keep(prepared, placed)
    lives, reserved, commits = Lifetimes(tasks), {*sources, *targets, *prepared}, []
    for new, (root, destination) in zip(targets, changed, strict=True):
        if destination is not None and new.size:
            old = sources[destination]
            chain = lives.in_place_chain(old, new, reserved)
            placed.update(dict.fromkeys(chain, placed[old]))
            if not chain:
                commits.append(_task(_copy(new, old, root.origin), device))
    tasks += commits
    arena_bytes = device.allocate(preparation + tasks, placed)

    def needed(tasks: list[Task]) -> list[Task]:
        return [task for task in tasks if not (task.copied and placed.get(task.copied[0]) == placed[task.copied[1]])]

    made = [
        Fresh(tensor.shape, tensor.dtype, fetched) for tensor, destination, fetched in results if destination is None
    ]
    plan = device.plan(Blueprint(needed(tasks), placed, arena_bytes, made))
    if preparation:
        used = {buffer for task in preparation for buffer in task.buffers}
        watched = [slot for slot in steady_slots if sources[slot] in used]
        preparing_plan = device.plan(Blueprint(needed(preparation), placed, arena_bytes, []))
        plan.preparation = Preparation(preparing_plan, prepared_bytes, watched)
    return plan


def _tasks(instructions: Sequence[Instruction], results: Collection[Buffer], device: Device) -> list[Task]:
    return [_task(work, device) for work in fusion.fuse(instructions, results, device.fuses_epilogues)]


def _task(work: Work, device: Device) -> Task:
    with Task(work, []).blamed():
        return Task(work, device.launches(work))


def _copy(source: Buffer, target: Buffer, origin: Origin) -> Work:
    copy = Instruction("cast", [View(source, (source.size,), (1,))], [View(target, (target.size,), (1,))], (), origin)
    return Work([copy], None, as_map([copy], [copy]))
