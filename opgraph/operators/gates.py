"""Operators that let part of a tensor through: PRelu, Glu, Dropout and the recurrent units."""

import functools
from typing import Any

import pydantic

from opgraph.gradients import GradientContext
from opgraph.kernels import lazy
from opgraph.kernels.lazy import Tensor, random
from opgraph.kernels.lazy import math as m
from opgraph.operators import shapes
from opgraph.operators.declare import builtin, require
from opgraph.operators.shapes import OrderArgs
from opgraph.schema import FLOATS, INDICES, Args, Port, TensorSpec
from opgraph.schema.dims import known, shapes_differ

declare = functools.partial(builtin, "nn", dtypes=FLOATS)

prelu = declare(
    "PRelu",
    "x above 0, and else `slope * x`.",
    inputs={"x": "A tensor with channels.", "slope": "One slope, or one for each channel."},
    outputs={"y": "In the shape of x."},
    args=OrderArgs,
    inplace=[(0, 0)],
)
prelu.lowering(
    lambda args, x, slope: m.where(
        x > 0, x, x * (slope.reshape() if slope.size == 1 else args.per_channel(slope, x.ndim))
    )
)


@prelu.shape
def prelu_shape(args: OrderArgs, x: TensorSpec, slope: TensorSpec) -> TensorSpec:
    if slope.size != 1:
        shapes.require_channels(args, x, slope)
    return x


class GluArgs(Args):
    dim: int = -1
    """The axis that is halved."""


glu = declare(
    "Glu",
    "The first half times the sigmoid of the second.",
    inputs={"x": "A tensor."},
    outputs={"y": "Half as long along the axis."},
    args=GluArgs,
)


@glu.shape
def glu_shape(args: GluArgs, x: TensorSpec) -> TensorSpec:
    axis = shapes.axis_of(x, args.dim)
    require(not known(x.shape[axis]) or x.shape[axis] % 2 == 0, f"axis {axis} of {x} must have an even size")
    return x.with_shape(shapes.with_size(x.shape, axis, x.shape[axis] // 2))


@glu.lowering
def glu_lowering(args: GluArgs, x: Tensor) -> Tensor:
    value, gate = _parts(x, 2, args.dim)
    return value * m.sigmoid(gate)


def _parts(x: Tensor, count: int, axis: int = -1) -> list[Tensor]:
    size = x.shape[axis] // count
    return [x.cut(axis, i * size, (i + 1) * size) for i in range(count)]


class DropoutArgs(Args):
    is_test: bool = False
    """Drop nothing."""
    ratio: float = pydantic.Field(0.5, ge=0, lt=1)


dropout = declare(
    "Dropout",
    "Zeroes a share of the elements at random, and scales the others by `1 / (1 - ratio)`.",
    inputs={"x": "A tensor."},
    outputs={"y": "In the shape of x.", "mask": Port("Which were kept.", dtypes=("bool",), optional=True)},
    args=DropoutArgs,
    inplace=[(0, 0)],
)
dropout.is_random = True
dropout.shape(lambda args, x: [x, TensorSpec(x.shape, bool)])


@dropout.gradient
def dropout_gradient(g: GradientContext) -> list[str]:
    dy = g.output_grad(0)
    if g.args.is_test:
        return [dy]
    scaled, zero = g.op("Scale", [dy], scale=1 / (1 - g.args.ratio)), g.op("FillLike", [dy], scalar=True)
    return [g.op("Where", [g.output(1), scaled, zero])]


@dropout.lowering
def dropout_lowering(args: DropoutArgs, x: Tensor, key: Tensor) -> list[Tensor]:
    if args.is_test:
        return [x, lazy.full(x.shape, True, bool)]
    kept = random.uniform(key, x.shape, "float32") >= args.ratio
    return [m.where(kept, x * (1 / (1 - args.ratio)), 0), kept]


class UnitArgs(Args):
    sequence_lengths: bool = True
    """Ignored: the lengths count if they are given."""
    drop_states: bool = False
    """Give zeros, not the old states, for a sequence that has ended."""


class LSTMUnitArgs(UnitArgs):
    forget_bias: float = 0.0


_TIMING = Port(
    "The length of each sequence, then the time step. The step alone, or neither, means none has ended.",
    dtypes=INDICES,
    optional=True,
    variadic=True,
)


def _check_unit(state: TensorSpec, gates: TensorSpec, count: int, timing: tuple[TensorSpec, ...]) -> None:
    shapes.require_rank(state, 2)
    wanted = (*state.shape[:-1], count * state.shape[-1])
    require(not shapes_differ(gates.shape, wanted), f"input {gates} must have shape {wanted}, as the state is {state}")
    require(len(timing) <= 2, "after the gates come at most the lengths and the time step")
    if len(timing) == 2:
        shapes.require_size(timing[0], state.shape[-2], "one for each sequence")
        shapes.require_size(timing[1], 1, "as it is the time step")


def _unless_ended(args: UnitArgs, new: Tensor, old: Tensor, timing: tuple[Tensor, ...]) -> Tensor:
    if len(timing) < 2:
        return new
    lengths, step = (each.astype("int64") for each in timing)
    lengths = lazy.checked(lengths, 0, 2**63 - 1, "a sequence's length")
    return m.where(step.reshape() < lengths.reshape(lengths.size, 1), new, 0 if args.drop_states else old)


lstm_unit = declare(
    "LSTMUnit",
    "One step of an LSTM, after its matrix products.",
    inputs={
        "h": "The hidden state, (..., N, D).",
        "c": "The cell.",
        "gates": "Input, forget, output and candidate, before activation: (..., N, 4D).",
        "timing": _TIMING,
    },
    outputs={"new_h": "The next hidden state.", "new_c": "The next cell."},
    args=LSTMUnitArgs,
)


@lstm_unit.shape
def lstm_unit_shape(
    args: Any, h: TensorSpec, c: TensorSpec, gates: TensorSpec, *timing: TensorSpec
) -> list[TensorSpec]:
    shapes.require_same_shape(h, c)
    _check_unit(c, gates, 4, timing)
    return [c, c]


@lstm_unit.lowering
def lstm_unit_lowering(args: LSTMUnitArgs, h: Tensor, c: Tensor, gates: Tensor, *timing: Tensor) -> list[Tensor]:
    admit, forget, emit, candidate = _parts(gates, 4)
    new_c = m.sigmoid(forget + args.forget_bias) * c + m.sigmoid(admit) * m.tanh(candidate)
    return [_unless_ended(args, m.sigmoid(emit) * m.tanh(new_c), h, timing), _unless_ended(args, new_c, c, timing)]


gru_unit = declare(
    "GRUUnit",
    "One step of a GRU, after its matrix products and its reset.",
    inputs={
        "h": "The hidden state, (..., N, D).",
        "gates": "Reset (unused), update and candidate, before activation: (..., N, 3D).",
        "timing": _TIMING,
    },
    outputs={"new_h": "The next hidden state."},
    args=UnitArgs,
)


@gru_unit.shape
def gru_unit_shape(args: Any, h: TensorSpec, gates: TensorSpec, *timing: TensorSpec) -> TensorSpec:
    _check_unit(h, gates, 3, timing)
    return h


@gru_unit.lowering
def gru_unit_lowering(args: UnitArgs, h: Tensor, gates: Tensor, *timing: Tensor) -> Tensor:
    _, update, candidate = _parts(gates, 3)
    kept = m.sigmoid(update)
    return _unless_ended(args, kept * h + (1 - kept) * m.tanh(candidate), h, timing)
