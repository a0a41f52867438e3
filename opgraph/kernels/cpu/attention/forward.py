"""The forward kernel. A task takes a block of one head's queries through all the keys."""

import math
from typing import NamedTuple

import numpy as np

from opgraph.ir import Shape
from opgraph.ir.attention import Attending, Attention
from opgraph.ir.core import Shaped
from opgraph.kernels.buffers import View
from opgraph.kernels.cpu import calling, host, simd
from opgraph.kernels.cpu.attention import scores
from opgraph.kernels.cpu.attention.scores import (
    KEY_BLOCK,
    Block,
    Job,
    Rows,
    exp_of_difference,
    row_of,
    times_unless_zero,
)
from opgraph.kernels.cpu.intrinsics import Pointer, all_at, at, stack_words
from opgraph.kernels.cpu.jit import native
from opgraph.kernels.cpu.register_tile import TALLEST, WIDEST, Left
from opgraph.kernels.cpu.transposing import transpose_block
from opgraph.kernels.cpu.vector import Vector
from opgraph.kernels.instructions import Instruction, OnRows
from opgraph.kernels.launches import NativeLaunch

_NONE, _HIDDEN, _UNDEFINED = range(3)  # the choices of `Attending.zero_rows`


class Attend(OnRows, Shaped):
    """The result, and for each query its greatest score and the factor that makes its weights sum to 1.

    The bias comes transposed.
    """

    how: Attending

    @staticmethod
    def statistics_shape(shape: Shape) -> Shape:
        return (*shape[:-2], 2, shape[-2])

    def results(self, q: View, *others: View) -> list[View]:
        return [self.laid_out_like(q, self.shape), View.allocate(self.statistics_shape(self.shape), q.dtype)]

    def flops(self, y: View, *inputs: View) -> int:
        return Attention(self.how).flops(y, *inputs)


class Results(NamedTuple):
    y: Rows
    statistics: Rows
    zero_rows: int
    lowest: float


class Panels(NamedTuple):
    """A worker's scratch memory, with a lane for each query."""

    q: Pointer
    weights: Pointer
    kept: Pointer
    """Dropout's factors."""
    sums: Pointer
    maxima: Pointer
    totals: Pointer


def launches(instruction: Instruction[Attend], threads: int) -> list[NativeLaunch]:
    (y, statistics), how, q = instruction.outputs, instruction.primitive.how, instruction.reads[0]
    batch, blocks = y.shape[:-2], scores.block_count(q)
    job, heads = scores.job_for(how, batch, instruction.reads), math.prod(batch)
    zero_rows = {"none": _NONE, "hidden": _HIDDEN, "undefined": _UNDEFINED}[how.zero_rows]
    lowest = float(np.finfo(y.dtype).min)
    results = Results(scores.rows_of(y, batch), scores.rows_of(statistics, batch), zero_rows, lowest)
    rows = Panels(
        q=job.features, weights=KEY_BLOCK + TALLEST, kept=KEY_BLOCK, sums=job.values + TALLEST, maxima=1, totals=1
    )
    panels, room = scores.scratch_for([each * WIDEST * host.lanes(y.dtype) for each in rows], y.dtype, threads)
    arguments = job, results, blocks, Panels(*panels), room
    return [calling.launch(attend, *arguments, tasks=heads * blocks, parallel=scores.is_parallel(job, heads))]


@native
def attend(task: int, worker: int, job: Job, results: Results, blocks: int, first: Panels, room: int) -> None:
    block = scores.block_of(job, task // blocks, task % blocks)
    offsets = scores.offsets_for(job, stack_words(scores.offset_words(job)))
    panels = all_at(first, worker * room)
    q, weights, kept, sums, _, _ = panels
    scores.load_panel(job.q, block, job.features, job.scale, q)
    for lane in range(block.stride):  # a finite maximum, so that hidden scores give 0 and not NaN
        panels.maxima[lane], panels.totals[lane] = results.lowest, 0

    key, stop = 0, max(scores.visible_keys(job, block), 1)
    while key < stop:
        count = min(KEY_BLOCK, stop - key)
        scores.compute_scores(job, block, key, count, offsets, q, weights)
        _update_softmax(block, count, job.values if key else 0, panels)
        if job.dropout.threshold:
            scores.draw_factors(job, block, key, count, kept)
            scores.multiply_by(block, count, kept, weights)
        values = Left(row_of(job.v, block.head, key), offsets.values, job.values, offsets.v_rows, count)
        scores.multiply(job, values, weights, block, sums, key > 0)
        key += count
    _finish(block, job.values, panels, results)


_greater = simd.lanewise(Vector.at_least)


@native
def _update_softmax(block: Block, count: int, summed_rows: int, panels: Panels) -> None:
    """Turns scores into weights relative to the greatest score so far, and rescales the earlier sums to match."""
    lanes, weights = simd.lanes(panels.q), panels.weights
    for lane in range(0, block.vectors * lanes, lanes):
        earlier = simd.load(panels.maxima, lane, lanes)
        maximum, other = earlier, earlier  # two chains of comparisons hide each other's latency
        for row in range((count + 1) // 2):
            maximum = _greater(maximum, simd.load(weights, row * block.stride + lane, lanes))
            other = _greater(other, simd.load(weights, (count - 1 - row) * block.stride + lane, lanes))
        maximum, total = _greater(maximum, other), simd.zeros(weights)
        for row in range(count):
            weight = exp_of_difference(simd.load(weights, row * block.stride + lane, lanes), maximum)
            simd.store(weights, row * block.stride + lane, lanes, weight)
            total = simd.add(total, weight)
        shrink = exp_of_difference(earlier, maximum)
        for row in range(summed_rows):
            cell = row * block.stride + lane
            simd.store(panels.sums, cell, lanes, simd.multiply(simd.load(panels.sums, cell, lanes), shrink))
        simd.store(panels.maxima, lane, lanes, maximum)
        earlier_total = simd.multiply(simd.load(panels.totals, lane, lanes), shrink)
        simd.store(panels.totals, lane, lanes, simd.add(earlier_total, total))


@native
def _finish(block: Block, values: int, panels: Panels, results: Results) -> None:
    """Stores the statistics, and the sums divided by the weights' totals."""
    lanes, totals = simd.lanes(panels.q), panels.totals
    maxima = at(row_of(results.statistics, block.head, 0), block.first)
    factors = at(maxima, results.statistics.stride)
    for lane in range(block.queries):
        total = totals[lane]
        is_zero = total == 0 or (total != total and results.zero_rows == _UNDEFINED)
        maxima[lane], factors[lane] = panels.maxima[lane], 0 if is_zero else 1 / total
        totals[lane] = math.nan if is_zero and results.zero_rows == _NONE else factors[lane]
    for lane in range(0, block.vectors * lanes, lanes):
        factor = simd.load(totals, lane, lanes)
        for row in range(values):
            cell = row * block.stride + lane
            simd.store(panels.sums, cell, lanes, times_unless_zero(factor, simd.load(panels.sums, cell, lanes)))
    y = row_of(results.y, block.head, block.first)
    transpose_block(panels.sums, block.stride, values, block.queries, y, results.y.stride)
