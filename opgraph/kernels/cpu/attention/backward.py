"""The backward kernel. It computes each block of weights again, from the statistics that the forward one kept."""

import math
from typing import NamedTuple

from opgraph.ir.attention import Attending, Attention
from opgraph.ir.core import Shaped
from opgraph.kernels.buffers import View
from opgraph.kernels.cpu import calling, host, simd
from opgraph.kernels.cpu.attention import scores
from opgraph.kernels.cpu.attention.scores import (
    KEY_BLOCK,
    Block,
    Job,
    Offsets,
    Rows,
    exp_of_difference,
    row_of,
    times_unless_zero,
)
from opgraph.kernels.cpu.axes import list_multiples
from opgraph.kernels.cpu.intrinsics import Pointer, all_at, at, stack_words
from opgraph.kernels.cpu.jit import native
from opgraph.kernels.cpu.register_tile import TALLEST, WIDEST, Left, Matrix, multiply_whole
from opgraph.kernels.cpu.transposing import transpose_block
from opgraph.kernels.instructions import Instruction, OnRows
from opgraph.kernels.launches import NativeLaunch
from opgraph.sizes import ceil_divide


class AttendBack(OnRows, Shaped):
    """From dy, y, the statistics and the inputs of `Attend`: dq, and the parts of dk and of dv, for each head."""

    how: Attending
    parts: int

    def results(self, dy: View, y: View, statistics: View, *inputs: View) -> list[View]:
        counts = 1, self.parts, self.parts
        return [self.laid_out_like(x, (n, *y.shape[:-2], *x.shape[-2:])) for n, x in zip(counts, inputs, strict=False)]

    def flops(self, dq: View, dy: View, y: View, statistics: View, *inputs: View) -> int:
        return 5 * Attention(self.how).flops(y, *inputs) // 2


class Tensors(NamedTuple):
    dy: Rows
    y: Rows
    statistics: Rows
    dq: Rows
    dk: Rows
    dv: Rows


class Scratch(NamedTuple):
    """For one worker. Panels have a lane for each query, and matrices a row for each query or key."""

    q: Pointer
    dy: Pointer
    dq: Pointer
    weights: Pointer
    d_scores: Pointer
    """The gradients of the weights, and then of the scores."""
    kept: Pointer
    """Dropout's factors."""
    means: Pointer
    """The weighted mean of each query's weights' gradients, which is `sum(dy * y)`."""
    q_rows: Pointer
    dy_rows: Pointer
    dk: Pointer
    dv: Pointer


class Sizes(NamedTuple):
    heads: int
    parts: int
    blocks: int
    feature_stride: int
    value_stride: int
    room: int
    """Between two workers' scratch memory."""


def launches(instruction: Instruction[AttendBack], threads: int) -> list[NativeLaunch]:
    (dy, y, statistics, *inputs), primitive = instruction.reads, instruction.primitive
    batch, lanes = y.shape[:-2], host.lanes(y.dtype)
    job, heads = scores.job_for(primitive.how, batch, inputs), math.prod(batch)
    given = (scores.rows_of(x, batch) for x in (dy, y, statistics))
    tensors = Tensors(*given, *(scores.rows_of(x, x.shape[:-2]) for x in instruction.outputs))
    feature_stride, value_stride = (ceil_divide(count, lanes) * lanes for count in (job.features, job.values))
    width = WIDEST * lanes  # the queries of a block
    score_panel = (KEY_BLOCK + TALLEST) * width
    elements = Scratch(
        q=job.features * width,
        dy=job.values * width,
        dq=(job.features + TALLEST) * width,
        weights=score_panel,
        d_scores=score_panel,
        kept=score_panel,
        means=width,
        q_rows=width * feature_stride,
        dy_rows=width * value_stride,
        dk=(job.keys + TALLEST) * feature_stride,
        dv=(job.keys + TALLEST) * value_stride,
    )
    scratch, room = scores.scratch_for(elements, y.dtype, threads)
    sizes = Sizes(heads, primitive.parts, scores.block_count(y), feature_stride, value_stride, room)
    tasks, parallel = primitive.parts * heads, scores.is_parallel(job, 2 * heads)
    return [calling.launch(attend_back, job, tensors, Scratch(*scratch), sizes, tasks=tasks, parallel=parallel)]


@native
def attend_back(task: int, worker: int, job: Job, tensors: Tensors, first: Scratch, sizes: Sizes) -> None:
    part, head = divmod(task, sizes.heads)
    offsets = scores.offsets_for(job, stack_words(scores.offset_words(job)))
    own = all_at(first, worker * sizes.room)
    for i in range((job.keys + TALLEST) * sizes.feature_stride):
        own.dk[i] = 0
    for i in range((job.keys + TALLEST) * sizes.value_stride):
        own.dv[i] = 0
    for number in range(part, sizes.blocks, sizes.parts):
        _add_block(job, scores.block_of(job, head, number), tensors, own, sizes, offsets)
    dk, dv = row_of(tensors.dk, task, 0), row_of(tensors.dv, task, 0)
    _copy_rows(Matrix(own.dk, sizes.feature_stride), job.keys, job.features, 1.0, Matrix(dk, tensors.dk.stride))
    _copy_rows(Matrix(own.dv, sizes.value_stride), job.keys, job.values, 1.0, Matrix(dv, tensors.dv.stride))


@native
def _add_block(job: Job, block: Block, tensors: Tensors, own: Scratch, sizes: Sizes, offsets: Offsets) -> None:
    """Computes these queries' dq, and adds their share to dk and dv."""
    rows, lanes = stack_words(KEY_BLOCK + TALLEST), stack_words(block.stride)
    list_multiples(block.stride, KEY_BLOCK + TALLEST, 0, rows)
    list_multiples(1, block.stride, 0, lanes)
    _load_block(job, block, tensors, own, sizes)
    for key in range(0, max(scores.visible_keys(job, block), 1), KEY_BLOCK):
        count = min(KEY_BLOCK, job.keys - key)  # with hidden ones, as only the last block has spare rows to overhang
        scores.compute_scores(job, block, key, count, offsets, own.q, own.weights)
        values = Left(row_of(job.v, block.head, key), offsets.v_rows, count, offsets.values, job.values)
        scores.multiply(job, values, own.dy, block, own.d_scores, False)
        if job.dropout.threshold:
            scores.draw_factors(job, block, key, count, own.kept)
            scores.multiply_by(block, count, own.kept, own.d_scores)
        _through_softmax(block, count, tensors.statistics, own)
        if job.dropout.threshold:
            scores.multiply_by(block, count, own.kept, own.weights)
        if job.mask.has_bias and job.mask.hidden_score > -math.inf:
            scores.apply_bias(job.mask, block, key, count, own.d_scores, True)

        keys = Left(row_of(job.k, block.head, key), offsets.features, job.features, offsets.k_rows, count)
        scores.multiply(job, keys, own.d_scores, block, own.dq, key > 0)
        d_scores = Left(own.d_scores, rows, count, lanes, block.queries)
        weights = Left(own.weights, rows, count, lanes, block.queries)
        dk, dv = at(own.dk, key * sizes.feature_stride), at(own.dv, key * sizes.value_stride)
        multiply_whole(job.multipliers, d_scores, own.q_rows, dk, sizes.feature_stride, True)
        multiply_whole(job.multipliers, weights, own.dy_rows, dv, sizes.value_stride, True)
    scores.scale_panel(block, job.features, job.scale, own.dq)
    dq = row_of(tensors.dq, block.head, block.first)
    transpose_block(own.dq, block.stride, job.features, block.queries, dq, tensors.dq.stride)


@native
def _load_block(job: Job, block: Block, tensors: Tensors, own: Scratch, sizes: Sizes) -> None:
    lanes = simd.lanes(own.q)
    q = Matrix(row_of(job.q, block.head, block.first), job.q.stride)
    dy = Matrix(row_of(tensors.dy, block.head, block.first), tensors.dy.stride)
    _copy_rows(q, block.queries, job.features, job.scale, Matrix(own.q_rows, sizes.feature_stride))
    _copy_rows(dy, block.queries, job.values, 1.0, Matrix(own.dy_rows, sizes.value_stride))
    scores.load_panel(job.q, block, job.features, job.scale, own.q)
    scores.load_panel(tensors.dy, block, job.values, 1.0, own.dy)
    y = row_of(tensors.y, block.head, block.first)
    for query in range(block.vectors * lanes):
        products = simd.zeros(y)
        for column in range(0, job.values if query < block.queries else 0, lanes):
            left = job.values - column
            y_vector = simd.load(y, query * tensors.y.stride + column, left)
            dy_vector = simd.load(dy.data, query * dy.row_stride + column, left)
            products = simd.add(products, simd.multiply(y_vector, dy_vector))
        own.means[query] = simd.total(products)


@native
def _through_softmax(block: Block, count: int, statistics: Rows, own: Scratch) -> None:
    """Turns the scores into weights, and the weights' gradients into the scores'. A weight of 0 passes no NaN."""
    lanes, maxima = simd.lanes(own.q), at(row_of(statistics, block.head, 0), block.first)
    for lane in range(0, block.vectors * lanes, lanes):
        maximum = simd.load(maxima, lane, block.queries - lane)
        factor = simd.load(maxima, statistics.stride + lane, block.queries - lane)
        mean = simd.load(own.means, lane, lanes)
        for row in range(count):
            cell = row * block.stride + lane
            weight = times_unless_zero(factor, exp_of_difference(simd.load(own.weights, cell, lanes), maximum))
            centred = simd.subtract(simd.load(own.d_scores, cell, lanes), mean)
            simd.store(own.weights, cell, lanes, weight)
            simd.store(own.d_scores, cell, lanes, times_unless_zero(weight, centred))


@native
def _copy_rows(source: Matrix, rows: int, columns: int, factor: float, target: Matrix) -> None:
    lanes = simd.lanes(source.data)
    for row in range(rows):
        for column in range(0, columns, lanes):
            vector = simd.multiply(simd.load(source.data, row * source.row_stride + column, columns - column), factor)
            simd.store(target.data, row * target.row_stride + column, columns - column, vector)
