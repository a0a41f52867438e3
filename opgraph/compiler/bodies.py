"""The passes on instructions, for those that hold a loop's body."""

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence

from opgraph.compiler.hoist import invariant_buffers
from opgraph.dtypes import BYTE, INT64
from opgraph.kernels.buffers import COUNTER, Buffer, View
from opgraph.kernels.device import Device
from opgraph.kernels.instructions import Instruction
from opgraph.kernels.loops import LoopLaunch, LoopOnViews, Slot
from opgraph.kernels.schedule import Result, Schedule

Scheduler = Callable[[Sequence[Instruction], list[Buffer], Mapping[Buffer, Result]], Schedule]


def prepare_operands(instructions: list[Instruction], weights: Collection[Buffer], device: Device) -> list[Instruction]:
    """The device's pass, in bodies too. What it adds there for operands that stay the same goes before the loop.

    Out of a branch, only work on weights does.
    """
    invariant, prepared = invariant_buffers(instructions, weights), []
    for each in device.prepare_operands(instructions, invariant):
        if isinstance(loop := each.primitive, LoopOnViews):
            fixed = [x for x in _captured(loop) if loop.course.repeats or x in invariant]
            body = prepare_operands(list(loop.body), fixed, device)
            steady = invariant_buffers(body, fixed).difference(loop.results)
            before = [x for x in body if x.outputs and all(y.buffer in steady for y in x.outputs)]
            before = _closed(before, fixed)
            loop = dataclasses.replace(loop, body=[x for x in body if x not in before])
            scanned = [slot.view for row, slot in loop.rows.items() if row not in loop.results]
            prepared += before
            each = dataclasses.replace(
                each, primitive=loop, inputs=[*scanned, *(Slot.of(x).view for x in _captured(loop))]
            )
        prepared.append(each)
    return prepared


def _closed(instructions: list[Instruction], available: Collection[Buffer]) -> list[Instruction]:
    """Those that need nothing but these buffers, constants and each other."""
    ready, kept = {COUNTER, *available}, []
    for each in instructions:
        if all(x.buffer in ready or x.buffer.contents is not None for x in each.reads):
            ready.update(y.buffer for y in each.outputs)
            kept.append(each)
    return kept


def _captured(loop: LoopOnViews) -> list[Buffer]:
    own = {COUNTER, *loop.carries, *loop.rows, *(y.buffer for each in loop.body for y in each.outputs)}
    read = dict.fromkeys(x.buffer for each in loop.body for x in each.reads)
    return [buffer for buffer in read if buffer not in own and buffer.contents is None]


def launch_of(loop: LoopOnViews, schedule: Scheduler) -> LoopLaunch:
    inputs = [*loop.carries, *(row for row in loop.rows if row not in loop.results), *_captured(loop)]
    body = schedule(loop.body, inputs, loop.results)
    stacked = [buffer for buffer, result in loop.results.items() if result.destination is None]
    slots = [loop.rows.get(buffer) or Slot.of(buffer) for buffer in [Buffer(body.arena_bytes, BYTE), *inputs, *stacked]]
    return LoopLaunch(loop.course, body, slots, View.allocate([2], INT64))
