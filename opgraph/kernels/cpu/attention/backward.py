"""The backward kernel. It computes each block of weights again, from the statistics that the forward one kept."""

import math
from typing import NamedTuple

from opgraph.ir.attention import Attending, Attention
from opgraph.ir.core import Shaped
from opgraph.kernels.buffers import View
from opgraph.kernels.cpu import calling, host, simd
from opgraph.kernels.cpu.attention import scores
from opgraph.kernels.cpu.attention.scores import KEY_BLOCK, Block, Job, Offsets, Rows, exp_less, row_of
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
    slopes: Pointer
    kept: Pointer
    means: Pointer
    """Of the weights' gradients, which is `sum(dy * y)`."""
    q_rows: Pointer
    dy_rows: Pointer
    dk: Pointer
    dv: Pointer


class Cut(NamedTuple):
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
    job, heads, width = scores.job_for(primitive.how, batch, inputs), math.prod(batch), WIDEST * lanes
    given = (scores.rows_of(x, batch) for x in (dy, y, statistics))
    tensors = Tensors(*given, *(scores.rows_of(x, x.shape[:-2]) for x in instruction.outputs))
    strides = [ceil_divide(count, lanes) * lanes for count in (job.features, job.values)]
    panel_rows = job.features, job.values, job.features + TALLEST, *[KEY_BLOCK + TALLEST] * 3, 1
    sizes = [rows * width for rows in panel_rows] + [
        rows * each for rows in (width, job.keys + TALLEST) for each in strides
    ]
    scratch, room = scores.scratch_for(sizes, y.dtype, threads)
    cut = Cut(heads, primitive.parts, scores.block_count(y), strides[0], strides[1], room)
    tasks, parallel = primitive.parts * heads, scores.is_parallel(job, 2 * heads)
    return [calling.launch(attend_back, job, tensors, Scratch(*scratch), cut, tasks=tasks, parallel=parallel)]


@native
def attend_back(task: int, worker: int, job: Job, tensors: Tensors, first: Scratch, cut: Cut) -> None:
    part, head = divmod(task, cut.heads)
    offsets = scores.offsets_for(job, stack_words(scores.offset_words(job)))
    own = all_at(first, worker * cut.room)
    for i in range((job.keys + TALLEST) * cut.feature_stride):
        own.dk[i] = 0
    for i in range((job.keys + TALLEST) * cut.value_stride):
        own.dv[i] = 0
    for number in range(part, cut.blocks, cut.parts):
        _add_block(job, scores.block_of(job, head, number), tensors, own, cut, offsets)
    dk, dv = row_of(tensors.dk, task, 0), row_of(tensors.dv, task, 0)
    _copy_rows(Matrix(own.dk, cut.feature_stride), job.keys, job.features, 1.0, Matrix(dk, tensors.dk.stride))
    _copy_rows(Matrix(own.dv, cut.value_stride), job.keys, job.values, 1.0, Matrix(dv, tensors.dv.stride))


@native
def _add_block(job: Job, block: Block, tensors: Tensors, own: Scratch, cut: Cut, offsets: Offsets) -> None:
    """Computes these queries' dq, and adds their share to dk and dv."""
    rows, lanes = stack_words(KEY_BLOCK + TALLEST), stack_words(block.stride)
    list_multiples(block.stride, KEY_BLOCK + TALLEST, 0, rows)
    list_multiples(1, block.stride, 0, lanes)
    _load_block(job, block, tensors, own, cut)
    for key in range(0, max(scores.visible_keys(job, block), 1), KEY_BLOCK):
        count = min(KEY_BLOCK, job.keys - key)  # even hidden ones, as a short block's tiles may overhang
        scores.compute_scores(job, block, key, count, offsets, own.q, own.weights)
        values = Left(row_of(job.v, block.head, key), offsets.of_values, count, offsets.values, job.values)
        scores.multiply(job, values, own.dy, block, own.slopes, False)
        if job.dropout.threshold:
            scores.draw_factors(job, block, key, count, own.kept)
            scores.multiply_by(block, count, own.kept, own.slopes)
        _through_softmax(block, count, tensors.statistics, own)
        if job.dropout.threshold:
            scores.multiply_by(block, count, own.kept, own.weights)
        if job.mask.has_bias and job.mask.hidden_score > -math.inf:
            scores.apply_bias(job.mask, block, key, count, own.slopes, True)

        keys = Left(row_of(job.k, block.head, key), offsets.features, job.features, offsets.of_keys, count)
        scores.multiply(job, keys, own.slopes, block, own.dq, key > 0)
        slopes, weights = (
            Left(own.slopes, rows, count, lanes, block.queries),
            Left(own.weights, rows, count, lanes, block.queries),
        )
        multiply_whole(
            job.multipliers, slopes, own.q_rows, at(own.dk, key * cut.feature_stride), cut.feature_stride, True
        )
        multiply_whole(
            job.multipliers, weights, own.dy_rows, at(own.dv, key * cut.value_stride), cut.value_stride, True
        )
    scores.scale_panel(block, job.features, job.scale, own.dq)
    dq = row_of(tensors.dq, block.head, block.first)
    transpose_block(own.dq, block.stride, job.features, block.queries, dq, tensors.dq.stride)


@native
def _load_block(job: Job, block: Block, tensors: Tensors, own: Scratch, cut: Cut) -> None:
    lanes = simd.lanes(own.q)
    q = Matrix(row_of(job.q, block.head, block.first), job.q.stride)
    dy = Matrix(row_of(tensors.dy, block.head, block.first), tensors.dy.stride)
    _copy_rows(q, block.queries, job.features, job.scale, Matrix(own.q_rows, cut.feature_stride))
    _copy_rows(dy, block.queries, job.values, 1.0, Matrix(own.dy_rows, cut.value_stride))
    scores.load_panel(job.q, block, job.features, job.scale, own.q)
    scores.load_panel(tensors.dy, block, job.values, 1.0, own.dy)
    y = row_of(tensors.y, block.head, block.first)
    for query in range(block.vectors * lanes):
        products = simd.zeros(y)
        for column in range(0, job.values if query < block.queries else 0, lanes):
            left = job.values - column
            pair = (
                simd.load(y, query * tensors.y.stride + column, left),
                simd.load(dy.data, query * dy.row_stride + column, left),
            )
            products = simd.add(products, simd.multiply(*pair))
        own.means[query] = simd.total(products)


_times_unless_zero = simd.lanewise(lambda x, y: (x == 0).select(0, x * y))


@native
def _through_softmax(block: Block, count: int, statistics: Rows, own: Scratch) -> None:
    """Turns the scores into weights, and the weights' gradients into the scores'. A weight of 0 passes no NaN."""
    lanes, tops = simd.lanes(own.q), at(row_of(statistics, block.head, 0), block.first)
    for lane in range(0, block.vectors * lanes, lanes):
        top, factor = (
            simd.load(tops, lane, block.queries - lane),
            simd.load(tops, statistics.stride + lane, block.queries - lane),
        )
        mean = simd.load(own.means, lane, lanes)
        for row in range(count):
            cell = row * block.stride + lane
            weight = _times_unless_zero(factor, exp_less(simd.load(own.weights, cell, lanes), top))
            slope = simd.subtract(simd.load(own.slopes, cell, lanes), mean)
            simd.store(own.weights, cell, lanes, weight)
            simd.store(own.slopes, cell, lanes, _times_unless_zero(weight, slope))


@native
def _copy_rows(source: Matrix, rows: int, columns: int, factor: float, target: Matrix) -> None:
    lanes = simd.lanes(source.data)
    for row in range(rows):
        for column in range(0, columns, lanes):
            vector = simd.multiply(simd.load(source.data, row * source.row_stride + column, columns - column), factor)
            simd.store(target.data, row * target.row_stride + column, columns - column, vector)
