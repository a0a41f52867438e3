"""Work on weights that a step does not change, such as packing them, which is done again only when they change."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from opgraph.kernels.storage import COUNTER, Buffer, View
from opgraph.kernels.work import Instruction


def steady_buffers(instructions: Sequence[Instruction], inputs: Collection[Buffer]) -> set[Buffer]:
    """Those that depend only on constants and on these inputs."""
    steady, varying = {COUNTER, *inputs}, set()
    for each in instructions:
        steady.update(view.buffer for view in each.reads if view.buffer.contents is not None)
        outputs = [y.buffer for y in each.outputs]
        if each.may_fail or each.is_collective or not all(view.buffer in steady for view in each.reads):
            varying.update(outputs)
        steady.update(outputs)
        steady.difference_update(varying.intersection(outputs))
    return steady


def preparation(
    instructions: Sequence[Instruction], inputs: Collection[Buffer], results: Collection[Buffer]
) -> set[Instruction]:
    """The steady instructions whose results serve only as weights: as a right operand, or broadcast.

    A step still does its real work on every run, even if all its inputs are in the workspace.
    """
    steady, chosen = steady_buffers(instructions, inputs), set()
    readers: dict[Buffer, list[tuple[Instruction, View]]] = defaultdict(list)
    checked = {view.buffer for each in instructions if each.op == "check" for view in each.reads}
    for each in reversed(instructions):
        outputs = [y.buffer for y in each.outputs]
        uses = [use for buffer in outputs for use in readers[buffer]]
        as_weights = all(
            reader in chosen
            or (view.is_broadcast if reader.is_map else reader.is_product and view is not reader.inputs[0])
            for reader, view in uses
        )
        only_prepares = each.op in ("pack", "product", "packed_product") or each.is_map
        is_private = all(y in steady and y not in results and y not in checked for y in outputs)
        if uses and as_weights and only_prepares and is_private:
            chosen.add(each)
        for view in each.reads:
            readers[view.buffer].append((each, view))
    # What a chosen instruction reads must exist before the step begins.
    written: set[Buffer] = set()
    for each in instructions:
        if each in chosen and not written.isdisjoint(view.buffer for view in [*each.reads, *each.outputs]):
            chosen.remove(each)
        if each not in chosen:
            written.update(y.buffer for y in each.outputs)
    return chosen
