"""Sets aside work on weights that a step does not change, such as packing them, to be done only when they change."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from opgraph.kernels.buffers import COUNTER, Buffer, View
from opgraph.kernels.instructions import Gemm, Instruction


def invariant_buffers(instructions: Sequence[Instruction], inputs: Collection[Buffer]) -> set[Buffer]:
    """Those that depend only on constants and on these inputs."""
    invariant, varying = {COUNTER, *inputs}, set()
    for each in instructions:
        invariant.update(view.buffer for view in each.reads if view.buffer.contents is not None)
        outputs = [y.buffer for y in each.outputs]
        if not (each.primitive.is_pure and all(view.buffer in invariant for view in each.reads)):
            varying.update(outputs)
        invariant.update(outputs)
        invariant.difference_update(varying.intersection(outputs))
    return invariant


def hoist(
    instructions: Sequence[Instruction], inputs: Collection[Buffer], outputs: Collection[Buffer]
) -> tuple[list[Instruction], list[Instruction], list[Buffer]]:
    """What runs once, what runs each time, and the buffers that pass from the first to the second."""
    candidates = _weight_work(instructions, invariant_buffers(instructions, inputs).difference(outputs))
    once, each_run, written = [], [], set[Buffer]()
    for each in instructions:
        if each in candidates and written.isdisjoint(view.buffer for view in each.reads + each.outputs):
            once.append(each)
        else:
            each_run.append(each)
            written.update(y.buffer for y in each.outputs)
    used = {view.buffer for each in each_run for view in each.reads + each.outputs}
    return once, each_run, list(dict.fromkeys(y.buffer for each in once for y in each.outputs if y.buffer in used))


def _weight_work(instructions: Sequence[Instruction], invariant: set[Buffer]) -> set[Instruction]:
    """Those whose results serve only as weights. So a step does its real work even if all its inputs are stored."""
    chosen: set[Instruction] = set()
    readers: dict[Buffer, list[tuple[Instruction, View]]] = defaultdict(list)
    for each in reversed(instructions):
        uses = [use for y in each.outputs for use in readers[y.buffer]]
        is_invariant = not each.updates and all(y.buffer in invariant for y in each.outputs)
        if uses and is_invariant and all(reader in chosen or _is_weight(view, reader) for reader, view in uses):
            chosen.add(each)
        for view in each.reads:
            readers[view.buffer].append((each, view))
    return chosen


def _is_weight(view: View, reader: Instruction) -> bool:
    return view.is_broadcast if reader.is_map else isinstance(reader.primitive, Gemm) and view is not reader.inputs[0]
