"""Sets aside work on weights that a step does not change, such as packing them, to be done only when they change."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from opgraph.dtypes import INT32
from opgraph.kernels.buffers import COUNTER, Buffer, View
from opgraph.kernels.instructions import Argument, Gemm, Instruction
from opgraph.kernels.launches import bits_of
from opgraph.kernels.loops import LoopOnViews
from opgraph.kernels.schedule import Prepared
from opgraph.sizes import is_concrete


def invariant_buffers(instructions: Sequence[Instruction], inputs: Collection[Buffer]) -> set[Buffer]:
    """The buffers that depend only on constants and on these inputs, and on no free size."""
    invariant, varying = {COUNTER, *inputs}, set()
    for each in instructions:
        invariant.update(view.buffer for view in each.reads if isinstance(view.buffer.contents, np.ndarray))
        outputs = [y.buffer for y in each.outputs]
        reads_invariants = each.primitive.is_pure and all(view.buffer in invariant for view in each.reads)
        if not (reads_invariants and all(map(_is_fixed, [*each.inputs, *each.outputs]))):
            varying.update(outputs)
        invariant.update(outputs)
        invariant.difference_update(varying.intersection(outputs))
    return invariant


def _is_fixed(x: Argument) -> bool:
    return is_concrete(*x, x.buffer.size) if isinstance(x, View) else isinstance(x, np.generic)


def hoist(
    instructions: Sequence[Instruction], inputs: Mapping[Buffer, tuple[int, str]], outputs: Collection[Buffer]
) -> tuple[list[Instruction], list[Instruction], dict[Buffer, Prepared]]:
    """What runs once, what runs each time, and the buffers that pass from the first to the second.

    `inputs` has the slot and the blob of each weight.
    """
    candidates = _weight_work(instructions, invariant_buffers(instructions, inputs).difference(outputs))
    once, each_run, written = [], [], set[Buffer]()
    for each in instructions:
        if each in candidates and written.isdisjoint(view.buffer for view in each.reads + each.outputs):
            once.append(each)
        else:
            each_run.append(each)
            written.update(y.buffer for y in each.outputs)
    used = {view.buffer for each in each_run for view in each.reads + each.outputs}
    made = _recipes(once, inputs)
    return once, each_run, {y.buffer: made[y.buffer] for each in once for y in each.outputs if y.buffer in used}


def _weight_work(instructions: Sequence[Instruction], invariant: set[Buffer]) -> set[Instruction]:
    """The invariant instructions whose results serve only as weights.

    Other invariant work stays in the step, which would otherwise do nothing when all its inputs are stored.
    """
    chosen: set[Instruction] = set()
    readers: dict[Buffer, list[tuple[Instruction, View]]] = defaultdict(list)
    for each in reversed(instructions):
        uses = [use for y in each.outputs for use in readers[y.buffer]]
        is_invariant = not each.updates and all(y.buffer in invariant for y in each.outputs)
        is_correction = each.is_reduction and each.outputs[0].dtype == INT32  # for the zero point of a product
        serves_as_weight = is_correction or all(reader in chosen or _is_weight(view, reader) for reader, view in uses)
        if uses and is_invariant and serves_as_weight:
            chosen.add(each)
        for view in each.reads:
            readers[view.buffer].append((each, view))
    return chosen


def _is_weight(view: View, reader: Instruction) -> bool:
    """Whether the reader takes it as a map takes a bias, or a product its right operand."""
    if isinstance(loop := reader.primitive, LoopOnViews):
        uses = [(x, each) for each in loop.body for x in each.reads if x.buffer is view.buffer]
        return bool(uses) and all(_is_weight(*use) for use in uses)
    if reader.is_map:
        return view.is_broadcast
    return isinstance(reader.primitive, Gemm) and view is not reader.inputs[0]


def _recipes(once: Sequence[Instruction], weights: Mapping[Buffer, tuple[int, str]]) -> dict[Buffer, Prepared]:
    """For each buffer, a hash of how it is made from blobs and constants, so that plans can share it."""
    recipes: dict[Buffer, object] = {COUNTER: None} | {buffer: blob for buffer, (_, blob) in weights.items()}
    sources: dict[Buffer, tuple[int, ...]] = {buffer: (slot,) for buffer, (slot, _) in weights.items()}
    made = {}

    def described(x: Argument) -> object:
        if not isinstance(x, View):
            return x.dtype, bits_of(x)
        if isinstance(x.buffer.contents, np.ndarray):
            recipes[x.buffer] = hashlib.sha256(x.buffer.contents.data).digest()
        return recipes.get(x.buffer, ...), x.dtype, x.shape, x.strides, x.offset

    for each in once:
        text = repr((each.primitive, [described(x) for x in (*each.inputs, *each.outputs)]))
        slots = tuple(dict.fromkeys(slot for x in each.reads + each.outputs for slot in sources.get(x.buffer, ())))
        for number, y in enumerate(each.outputs):
            made[y.buffer] = Prepared(hashlib.sha256(f"{number}{text}".encode()).digest(), slots, y.buffer.nbytes)
            recipes[y.buffer], sources[y.buffer] = made[y.buffer].recipe, slots
    return made
