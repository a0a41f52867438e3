"""Runs the passes, from lazy tensors to a plan."""

from collections.abc import Sequence
from typing import NamedTuple

from opgraph.kernels.lazy import Tensor
from opgraph.kernels.storage import Buffer, View
from opgraph.kernels.work import Instruction, Work
from opgraph.runtime import fusion, memory
from opgraph.runtime.devices import Device
from opgraph.runtime.engines import Origin
from opgraph.runtime.layout import Layout
from opgraph.runtime.memory import Lifetimes, Place, Task
from opgraph.runtime.plan import Blueprint, Fresh, Plan
from opgraph.runtime.simplify import simplify


class Result(NamedTuple):
    tensor: Tensor
    destination: int | None
    """The input that it replaces, or None for a fresh array."""
    fetched: bool = False


def make_plan(inputs: Sequence[Tensor], results: Sequence[Result], checks: Sequence[Tensor], device: Device) -> Plan:
    """A plan whose arrays are the arena, then the inputs, then the fresh results."""
    roots = simplify([*(result.tensor for result in results), *checks])
    changed = [
        (root, result.destination)
        for root, result in zip(roots, results, strict=False)
        if result.destination is None or root is not inputs[result.destination]
    ]
    sources = [Buffer(x.size, x.dtype) for x in inputs]
    layout = Layout(sources)
    targets = layout.place([root for root, _ in changed], roots[len(results) :])
    tasks = [_task(work, device) for work in fusion.fuse(layout.instructions, targets, device.fuses_epilogues)]

    fresh = [target for target, (_, destination) in zip(targets, changed, strict=True) if destination is None]
    placed = {buffer: Place(1 + slot) for slot, buffer in enumerate(sources + fresh)}
    lives, reserved, commits = Lifetimes(tasks), {*sources, *targets}, []
    for new, (root, destination) in zip(targets, changed, strict=True):
        if destination is not None and new.size:
            old = sources[destination]
            chain = lives.in_place_chain(old, new, reserved)
            placed.update(dict.fromkeys(chain, placed[old]))
            if not chain:
                commits.append(_task(_copy(new, old, root.origin), device))
    tasks += commits
    arena_bytes = memory.allocate(tasks, placed)
    needed = [task for task in tasks if not (task.copied and placed.get(task.copied[0]) == placed[task.copied[1]])]
    made = [
        Fresh(tensor.shape, tensor.dtype, fetched) for tensor, destination, fetched in results if destination is None
    ]
    return device.plan(Blueprint(needed, placed, arena_bytes, made))


def _task(work: Work, device: Device) -> Task:
    with Task(work, []).blamed():
        return Task(work, device.launches(work))


def _copy(source: Buffer, target: Buffer, origin: Origin) -> Work:
    copy = Instruction("cast", [View(source, (source.size,), (1,))], [View(target, (target.size,), (1,))], (), origin)
    return Work([copy], None, fusion.as_map([copy], [copy]))
