"""Takes the body of a loop through the passes on instructions."""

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
    """The device's pass of that name, in the bodies of loops too."""
    invariant, prepared = invariant_buffers(instructions, weights), []
    for each in device.prepare_operands(instructions, invariant):
        prepared += _prepared_loop(each, invariant, device) if isinstance(each.primitive, LoopOnViews) else [each]
    return prepared


def _prepared_loop(instruction: Instruction[LoopOnViews], invariant: set[Buffer], device: Device) -> list[Instruction]:
    """The work that is the same in each iteration, such as packing a weight, and then the loop without it.

    A branch may not run at all, so only work on weights moves out of one.
    """
    loop = instruction.primitive
    fixed = [x for x in _captured(loop) if loop.course.repeats or x in invariant]
    body = prepare_operands(list(loop.body), fixed, device)
    unchanging = invariant_buffers(body, fixed).difference(loop.results)
    movable = [each for each in body if each.outputs and all(y.buffer in unchanging for y in each.outputs)]
    before = _computable(movable, fixed)
    loop = dataclasses.replace(loop, body=[each for each in body if each not in before])
    scanned = [slot.view for row, slot in loop.rows.items() if row not in loop.results]
    captured = [Slot.of(buffer).view for buffer in _captured(loop)]
    return [*before, dataclasses.replace(instruction, primitive=loop, inputs=[*scanned, *captured])]


def _computable(instructions: list[Instruction], available: Collection[Buffer]) -> list[Instruction]:
    """Those that need nothing but the available buffers, constants and one another."""
    ready, kept = {COUNTER, *available}, []
    for each in instructions:
        if all(x.buffer in ready or x.buffer.contents is not None for x in each.reads):
            ready.update(y.buffer for y in each.outputs)
            kept.append(each)
    return kept


def _captured(loop: LoopOnViews) -> list[Buffer]:
    """The buffers from outside that the body reads."""
    own = {COUNTER, *loop.carries, *loop.rows, *(y.buffer for each in loop.body for y in each.outputs)}
    read = dict.fromkeys(x.buffer for each in loop.body for x in each.reads)
    return [buffer for buffer in read if buffer not in own and buffer.contents is None]


def launch_of(loop: LoopOnViews, schedule: Scheduler) -> LoopLaunch:
    inputs = [*loop.carries, *(row for row in loop.rows if row not in loop.results), *_captured(loop)]
    body = schedule(loop.body, inputs, loop.results)
    stacked = [buffer for buffer, result in loop.results.items() if result.destination is None]
    arena = Buffer(body.arena_bytes, BYTE)
    slots = [loop.rows.get(buffer) or Slot.of(buffer) for buffer in [arena, *inputs, *stacked]]
    return LoopLaunch(loop.course, body, slots, View.allocate([2], INT64))
