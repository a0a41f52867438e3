"""What the forward and the backward kernel share: their operands, a block's scores, and dropout."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from opgraph.dtypes import DType
from opgraph.ir import Shape, random
from opgraph.ir.attention import Attending
from opgraph.kernels.buffers import View
from opgraph.kernels.cpu import approximations, host, simd
from opgraph.kernels.cpu.axes import Axes, axes_of, list_multiples, offset_of
from opgraph.kernels.cpu.intrinsics import Pointer, at
from opgraph.kernels.cpu.jit import native
from opgraph.kernels.cpu.register_tile import TALLEST, WIDEST, Left, Matrix, multipliers, multiply_panel, panel_start
from opgraph.kernels.cpu.transposing import transpose_block
from opgraph.kernels.cpu.vector import Vector
from opgraph.sizes import ceil_divide

KEY_BLOCK = 96
"""At least FEWEST_EXACT_ROWS, so that only a last block needs spare rows."""


class Rows(NamedTuple):
    """A batch of matrices, whose rows are contiguous."""

    data: Pointer
    batch: Axes
    stride: int


class Mask(NamedTuple):
    has_bias: int
    bias: Rows
    """A row for each key."""
    varies_by_query: int
    hidden_score: float
    diagonal: int
    """Query i sees the keys up to i + diagonal."""


class Dropout(NamedTuple):
    key: Pointer
    threshold: int
    factor: float


class Job(NamedTuple):
    q: Rows
    k: Rows
    v: Rows
    mask: Mask
    dropout: Dropout
    scale: float
    queries: int
    keys: int
    features: int
    """The length of a row of q or k."""
    values: int
    """The length of a row of v."""
    multipliers: Pointer


class Block(NamedTuple):
    """Some of one head's queries."""

    head: int
    first: int
    queries: int
    vectors: int
    stride: int
    """Between the rows of a panel, which has a lane for each query."""


def rows_of(x: View, batch: Shape) -> Rows:
    spread = x.broadcast_to((*batch, *x.shape[-2:]))
    return Rows(x, axes_of(batch, spread.strides[:-2]), x.strides[-2] if x.shape[-2] != 1 else 0)


def job_for(how: Attending, batch: Shape, inputs: Sequence[View]) -> Job:
    q, k, v, key, *biases = inputs
    (queries, features), (keys, values) = q.shape[-2:], v.shape[-2:]
    bias = biases[0] if biases else q  # a stand-in of the same dtype, which is never read
    diagonal = keys if how.diagonal is None else how.diagonal
    mask = Mask(len(biases), rows_of(bias, batch), int(bias.shape[-1] != 1), float(how.hidden_score), diagonal)
    threshold = math.ceil(float(np.float32(how.dropout)) * 2**random.FLOAT32_DIGITS)
    dropout = Dropout(key, threshold, 1 / (1 - how.dropout))
    operands = rows_of(q, batch), rows_of(k, batch), rows_of(v, batch)
    return Job(*operands, mask, dropout, float(how.scale), queries, keys, features, values, multipliers(q.dtype))


def block_count(q: View) -> int:
    return ceil_divide(q.shape[-2], WIDEST * host.lanes(q.dtype))


def is_parallel(job: Job, heads: int) -> bool:
    vectors = ceil_divide(job.queries, host.lanes(job.q.data.dtype))
    return host.worth_sharing(heads * (vectors * job.keys + 8) * (job.features + job.values + 16), 0.5)


def scratch_for(sizes: Sequence[int], dtype: DType, threads: int) -> tuple[list[View], int]:
    """Arrays of these sizes for the first worker, and how far on the next worker's lie."""
    *starts, room = itertools.accumulate(sizes, initial=0)
    memory = View.allocate((threads, room), dtype)
    return [memory._replace(offset=start) for start in starts], room


@native
def row_of(x: Rows, head: int, row: int) -> Pointer:
    return at(x.data, offset_of(x.batch, head) + row * x.stride)


@native
def block_of(job: Job, head: int, number: int) -> Block:
    lanes = simd.lanes(job.q.data)
    vectors = (job.queries + lanes - 1) // lanes
    start, stop = panel_start(number, vectors), panel_start(number + 1, vectors)
    return Block(head, start * lanes, min(stop * lanes, job.queries) - start * lanes, stop - start, WIDEST * lanes)


@native
def visible_keys(job: Job, block: Block) -> int:
    return min(job.keys, block.first + block.queries + job.mask.diagonal)


class Offsets(NamedTuple):
    """Lists for left operands, each with spare entries that repeat its last."""

    features: Pointer
    values: Pointer
    k_rows: Pointer
    """For one block of keys."""
    v_rows: Pointer


@native
def offset_words(job: Job) -> int:
    return job.features + job.values + 2 * KEY_BLOCK + 4 * TALLEST


@native
def offsets_for(job: Job, words: Pointer) -> Offsets:
    values = at(words, job.features + TALLEST)
    list_multiples(1, job.features, TALLEST, words)
    list_multiples(1, job.values, TALLEST, values)
    k_rows = at(values, job.values + TALLEST)
    return Offsets(words, values, k_rows, at(k_rows, KEY_BLOCK + TALLEST))


@native
def multiply(job: Job, a: Left, b: Pointer, block: Block, c: Pointer, add: bool) -> None:
    """c = a b, or with `add` c += a b, where b and c are the block's panels."""
    multiply_panel(job.multipliers, a, Matrix(b, block.stride), block.vectors, Matrix(c, block.stride), add)


@native
def load_panel(x: Rows, block: Block, features: int, factor: float, panel: Pointer) -> None:
    """The block's rows of x as columns, times a factor. The lanes after the last are 0."""
    transpose_block(row_of(x, block.head, block.first), x.stride, block.queries, features, panel, block.stride)
    scale_panel(block, features, factor, panel)


@native
def scale_panel(block: Block, rows: int, factor: float, panel: Pointer) -> None:
    lanes = simd.lanes(panel)
    for row in range(rows):
        for lane in range(0, block.vectors * lanes, lanes):
            cell = row * block.stride + lane
            simd.store(panel, cell, lanes, simd.multiply(simd.load(panel, cell, block.queries - lane), factor))


@native
def multiply_by(block: Block, rows: int, factors: Pointer, panel: Pointer) -> None:
    lanes = simd.lanes(panel)
    for row in range(rows):
        for cell in range(row * block.stride, row * block.stride + block.vectors * lanes, lanes):
            product = simd.multiply(simd.load(panel, cell, lanes), simd.load(factors, cell, lanes))
            simd.store(panel, cell, lanes, product)


_biased = simd.lanewise(lambda score, bias, hidden: (bias == -math.inf).select(hidden, score + bias))
_unless_hidden = simd.lanewise(lambda x, bias: (bias == -math.inf).select(0, x))
times_unless_zero = simd.lanewise(lambda factor, x: (factor == 0).select(0, factor * x))
"""A factor of 0 gives 0, even for a NaN."""
exp_of_difference = simd.lanewise(lambda x, top: approximations.exp_of_nonpositive(x - top))


@native
def apply_bias(mask: Mask, block: Block, key: int, count: int, scores: Pointer, to_gradient: bool) -> None:
    """Adds the bias to the scores, or with `to_gradient` zeroes their gradients where it hides a key."""
    lanes, biases = simd.lanes(scores), row_of(mask.bias, block.head, key)
    for row in range(count):
        own = at(biases, row * mask.bias.stride)
        for vector in range(block.vectors):
            lane, cell = vector * lanes, row * block.stride + vector * lanes
            bias = simd.load(own, block.first + lane, block.queries - lane) if mask.varies_by_query else simd.splat(own)
            x = simd.load(scores, cell, lanes)
            result = _unless_hidden(x, bias) if to_gradient else _biased(x, bias, mask.hidden_score)
            simd.store(scores, cell, lanes, result)


@native
def compute_scores(job: Job, block: Block, key: int, count: int, offsets: Offsets, q: Pointer, scores: Pointer) -> None:
    """For `count` keys from `key` on."""
    if not key or count < KEY_BLOCK:  # the whole blocks between share their lists
        list_multiples(job.k.stride, count, TALLEST, offsets.k_rows)
        list_multiples(job.v.stride, count, TALLEST, offsets.v_rows)
    keys = Left(row_of(job.k, block.head, key), offsets.k_rows, count, offsets.features, job.features)
    multiply(job, keys, q, block, scores, False)
    if job.mask.has_bias:
        apply_bias(job.mask, block, key, count, scores, False)
    unhidden = block.first + job.mask.diagonal - key  # the last row that the first query sees
    for row in range(max(unhidden + 1, 0), count):
        for lane in range(min(row - unhidden, block.queries)):
            scores[row * block.stride + lane] = -math.inf


@simd.lanewise
def _kept(factor: Vector, key: Vector, first: Vector, step: Vector, threshold: Vector) -> Vector:
    """The factor in the lanes that dropout keeps, and else 0."""
    index = first + step * Vector.constant(factor.builder, range(factor.width), np.int64)
    bits = random.derive(key.view(np.uint64), index.view(np.uint64)) >> 64 - random.FLOAT32_DIGITS
    return (bits >= threshold.view(np.uint64)).select(factor, 0)


@native
def draw_factors(job: Job, block: Block, key: int, count: int, factors: Pointer) -> None:
    """Dropout's factor for each weight, from the same random numbers as in the decomposition."""
    lanes = simd.lanes(factors)
    seed, threshold, factor = job.dropout
    scaled = simd.add(simd.zeros(factors), factor)
    for row in range(count):
        for lane in range(0, block.vectors * lanes, lanes):
            first = (block.head * job.queries + block.first + lane) * job.keys + key + row
            simd.store(factors, row * block.stride + lane, lanes, _kept(scaled, seed[0], first, job.keys, threshold))
