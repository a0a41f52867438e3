"""The steps of recurrent cells, after their matrix products."""

import functools
from typing import Any

from opgraph import ir
from opgraph.dims import shapes_differ
from opgraph.dtypes import FLOATS, INDICES
from opgraph.ir import Tensor, math as m
from opgraph.operators import shapes
from opgraph.operators.declare import builtin, require
from opgraph.operators.tensors import equal_parts
from opgraph.schema import Args, Port, TensorSpec

declare = functools.partial(builtin, "nn", dtypes=FLOATS)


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
    lengths = ir.checked(lengths, 0, 2**63 - 1, "a sequence's length")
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
    admit, forget, emit, candidate = equal_parts(gates, 4)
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
    _, update, candidate = equal_parts(gates, 3)
    kept = m.sigmoid(update)
    return _unless_ended(args, kept * h + (1 - kept) * m.tanh(candidate), h, timing)
