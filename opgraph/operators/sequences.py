"""Caffe2's operators for sequences of different lengths, which are padded, masked or cut down."""

import functools
from math import inf, prod
from typing import Annotated, Any, Literal

import numpy as np
import pydantic

from opgraph import ir, math
from opgraph.dims import Dim, FreeDim, differ, known
from opgraph.dtypes import DTYPES, INDICES, INTEGERS, Array, is_float
from opgraph.ir import Tensor, math as m, value_of
from opgraph.operators import functions, shapes
from opgraph.operators.declare import builtin, require
from opgraph.operators.segments import LENGTHS
from opgraph.operators.tensors import pad_axis
from opgraph.schema import Args, Port, TensorSpec
from opgraph.tensor_code import Blob
from opgraph.tensor_code.expressions import axis_of

declare = functools.partial(builtin, "sparse", dtypes=DTYPES)


class UnpackArgs(Args):
    max_length: int = pydantic.Field(-1, ge=-1)
    """The size of the padded axis, to which longer segments are cut. With -1, none is cut."""


class PackArgs(UnpackArgs):
    pad_minf: bool = False
    """Pad floats with minus infinity, not 0."""
    return_presence_mask: bool = False

    def padding(self, x: TensorSpec | Tensor) -> Any:
        return -inf if self.pad_minf and is_float(x.dtype) else 0


pack_segments = declare(
    "PackSegments",
    "Pads consecutive segments of rows to one length. Without `max_length`, new lengths plan the step again.",
    inputs={"lengths": LENGTHS, "x": "Rows."},
    outputs={
        "packed": "Of shape (segments, `max_length` or else the greatest length, ...).",
        "presence_mask": Port("Which rows are not padding.", dtypes=("bool",), optional=True),
    },
    args=PackArgs,
    output_count=lambda args, inputs: 2 if args.return_presence_mask else 1,
)


@pack_segments.shape
def pack_segments_shape(args: PackArgs, lengths: TensorSpec, x: TensorSpec) -> list[TensorSpec]:
    shapes.require_rank(lengths, 1, 1)
    shapes.require_rank(x, 1)
    longest: Dim = args.max_length
    if args.max_length < 0:
        longest = FreeDim(f"max({lengths.blob})") if lengths.value is None else int(lengths.value.max(initial=0))
        fits = not known(longest, x.shape[0]) or longest <= x.shape[0]
        require(fits, f"input {lengths} has a length of {longest}, which exceeds the rows of {x}")
    return [x.with_shape((lengths.size, longest, *x.shape[1:])), TensorSpec((lengths.size, longest), "bool")]


@pack_segments.lowering
def pack_segments_lowering(args: PackArgs, lengths: Tensor, x: Tensor) -> list[Tensor]:
    longest = int(value_of(lengths).max(initial=0)) if args.max_length < 0 else args.max_length
    count, rows = lengths.size, x.shape[0]
    valid = ir.checked(lengths, 0, rows, "a length in {lengths}").astype("int64").reshape(count, 1)
    padding_row = ir.checked(valid.sum(), rows, rows, "the sum of {lengths}")
    starts = ir.running.RunningSum()(valid.reshape(1, count, 1)).reshape(count, 1) - valid
    steps = ir.iota((1, longest), 1)
    sources = m.where(steps < valid, starts + steps, padding_row)
    return [ir.take(pad_axis(x, 0, 0, 1, args.padding(x)), sources), steps < valid]


unpack_segments = declare(
    "UnpackSegments",
    "The rows that are not padding: the inverse of PackSegments. New lengths plan the step again.",
    inputs={"lengths": LENGTHS, "packed": "Of shape (segments, time, ...)."},
    outputs={"y": "Rows."},
    args=UnpackArgs,
)


@unpack_segments.shape
def unpack_segments_shape(args: UnpackArgs, lengths: TensorSpec, packed: TensorSpec) -> TensorSpec:
    shapes.require_rank(packed, 2)
    shapes.require_rank(lengths, 1, 1)
    shapes.require_size(lengths, packed.shape[0], f"one for each segment of {packed}")
    time, values, cuts = packed.shape[1], lengths.value, args.max_length >= 0
    require(not (cuts and differ(time, args.max_length)), f"axis 1 of {packed} must be `max_length`, {args.max_length}")
    if values is None or not known(time):
        return packed.with_shape((FreeDim(f"sum({lengths.blob})"), *packed.shape[2:]))
    require(values.min(initial=0) >= 0, f"input {lengths} has a negative length")
    require(cuts or values.max(initial=0) <= time, f"input {lengths} has a length that exceeds axis 1 of {packed}")
    return packed.with_shape((int(np.minimum(values, time).sum()), *packed.shape[2:]))


@unpack_segments.lowering
def unpack_segments_lowering(args: UnpackArgs, lengths: Tensor, packed: Tensor) -> Tensor:
    count, time, *row = packed.shape
    present = np.arange(int(time)) < value_of(lengths)[:, None]
    return ir.take(packed.reshape(count * time, *row), ir.constant(np.flatnonzero(present)))


boolean_mask = declare(
    "BooleanMask",
    "The rows whose flag is true, in order. A new mask plans the step again.",
    inputs={"x": "Rows, along axis 0.", "mask": Port("A flag for each row.", dtypes=("bool",))},
    outputs={"y": "Those rows.", "indices": Port("Where they were.", dtypes=("int64",), optional=True)},
)


@boolean_mask.shape
def boolean_mask_shape(args: Args, x: TensorSpec, mask: TensorSpec) -> list[TensorSpec]:
    shapes.require_rank(x, 1)
    shapes.require_size(mask, x.shape[0], f"one for each row of {x}")
    count = FreeDim(f"count({mask.blob})") if mask.value is None else int(np.count_nonzero(mask.value))
    return [x.with_shape((count, *x.shape[1:])), TensorSpec([count], "int64")]


@boolean_mask.lowering
def boolean_mask_lowering(args: Args, x: Tensor, mask: Tensor) -> list[Tensor]:
    indices = ir.constant(np.flatnonzero(value_of(mask)))
    return [ir.take(x, indices), indices]


unique = declare(
    "Unique",
    "The distinct elements of a vector, ascending. A new vector plans the step again.",
    inputs={"x": "A vector."},
    outputs={"y": "Each of them once.", "remapping": Port("Where each is in y.", dtypes=("int32",), optional=True)},
    dtypes=INDICES,
    differentiable=False,
)


@unique.shape
def unique_shape(args: Args, x: TensorSpec) -> list[TensorSpec]:
    shapes.require_rank(x, 1, 1)
    count = FreeDim(f"distinct({x.blob})") if x.value is None else len(np.unique(x.value))
    return [x.with_shape([count]), TensorSpec(x.shape, "int32")]


@unique.lowering
def unique_lowering(args: Args, x: Tensor) -> list[Tensor]:
    found: tuple[Array, Array] = np.unique(value_of(x), return_inverse=True)
    return [ir.constant(found[0], x.dtype), ir.constant(found[1], np.int32)]


def _positions(x: Blob, start: int, stop: int) -> Any:
    """Each element's number along these axes taken as one, shaped to broadcast with x."""
    sizes = x.shape[start:stop]
    return math.arange(prod(sizes)).reshape(*sizes, *[1] * (x.ndim - stop))


@functions.builtin(
    "sparse",
    "SequenceMask",
    "In the shape of x.",
    inputs={"x": "Floats.", "lengths": "For each row, its length or the centre of its window."},
)
def sequence_mask(
    x: Blob,
    lengths: Blob | None = None,
    *,
    mode: Literal["sequence", "window", "upper", "lower", "upperdiag", "lowerdiag"],
    axis: Annotated[int, pydantic.Field(description="Rows end, and columns begin, at this axis.")] = 1,
    batch: Annotated[int | None, pydantic.Field(description="Rows begin after this axis.")] = None,
    repeat_from_axis: Annotated[int | None, pydantic.Field(description="Columns end at this axis.")] = None,
    radius: int = 10,
    fill_val: float = -inf,
    grad: Annotated[bool, pydantic.Field(description="Fill with 0, whatever `fill_val` is.")] = False,
) -> Any:
    """Fills column j of row i where `j >= lengths[i]` (sequence), `abs(j - lengths[i]) > radius` (window),
    `j > i` (upper), `j < i` (lower), `j >= i` (upperdiag) or `j <= i` (lowerdiag)."""
    first, middle = 0 if batch is None else axis_of(x, batch) + 1, axis_of(x, axis)
    last = x.ndim if repeat_from_axis is None else axis_of(x, repeat_from_axis)
    require(is_float(x.dtype), "input 'x' must hold floats")
    require(first <= middle <= last, "`batch` must come before `axis`, and `repeat_from_axis` must not")
    takes_lengths = mode in ("sequence", "window")
    require(takes_lengths == (lengths is not None), f"mode {mode!r} takes {2 if takes_lengths else 1} inputs")
    i, j = _positions(x, first, middle), _positions(x, middle, last)
    if lengths is None:
        masked = {"upper": j > i, "lower": j < i, "upperdiag": j >= i, "lowerdiag": j <= i}[mode]
    else:
        rows = x.shape[first:middle]
        fits = lengths.dtype.name in INTEGERS and not differ(lengths.size, prod(rows))
        require(fits, f"input 'lengths' must hold an integer for each of {prod(rows)} rows")
        given = lengths.reshape(*rows, *[1] * (x.ndim - middle))
        masked = j >= given if mode == "sequence" else abs(j - given) > radius
    return math.where(masked, 0.0 if grad else fill_val, x)
