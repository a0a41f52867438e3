"""Operators that exchange tensors among MPI ranks. All ranks must run them in the same order, at the same sizes."""

import functools
import itertools
from typing import Any

import numpy as np
import pydantic

from opgraph import ir, mpi
from opgraph.dims import differ, known
from opgraph.dtypes import DTYPES, FLOATS, INDICES, NUMBERS, is_float
from opgraph.ir import Tensor, math as m
from opgraph.ir.primitives.collectives import Allgather, Allreduce, FromRoot
from opgraph.operators import shapes
from opgraph.operators.declare import builtin, require
from opgraph.operators.tensors import pad_axis
from opgraph.schema import Args, Port, TensorSpec

declare = functools.partial(builtin, "distributed", is_collective=True)


class AllreduceArgs(Args):
    average: bool = False
    """Divide by the number of ranks."""


allreduce = declare(
    "Allreduce",
    "The sum over all ranks of each input. The inputs travel as one message, while the net runs on.",
    inputs={"x": Port("Tensors.", dtypes=NUMBERS, variadic=True)},
    outputs={"y": Port("The sum of each.", variadic=True)},
    args=AllreduceArgs,
    output_count=lambda args, inputs: inputs,
)


@allreduce.shape
def allreduce_shape(args: AllreduceArgs, *inputs: TensorSpec, outputs: int) -> tuple[TensorSpec, ...]:
    for x in inputs:
        require(is_float(x.dtype) or not args.average, f"input {x} must be float32 or float64, to be averaged")
    return inputs


@allreduce.lowering
def allreduce_lowering(args: AllreduceArgs, *inputs: Tensor, outputs: int) -> list[Tensor]:
    results = []
    for _, same_dtype in itertools.groupby(inputs, key=lambda x: x.dtype):
        parts = [x / mpi.world().size if args.average else x for x in same_dtype]
        total = Allreduce()(ir.concatenate([x.reshape(x.size) for x in parts], 0))
        ends = itertools.accumulate(x.size for x in parts)
        results += [total[end - x.size : end].reshape(*x.shape) for x, end in zip(parts, ends, strict=True)]
    return results


class BroadcastArgs(Args):
    root: pydantic.NonNegativeInt = 0


broadcast = declare(
    "Broadcast",
    "The root's tensor, on every rank.",
    inputs={"x": "A tensor."},
    outputs={"y": "The root's."},
    args=BroadcastArgs,
    dtypes=DTYPES,
    inplace=[(0, 0)],
)
broadcast.lowering(lambda args, x: FromRoot(args.root)(x))


@broadcast.shape
def broadcast_shape(args: BroadcastArgs, x: TensorSpec) -> TensorSpec:
    require(args.root < mpi.world().size, f"the root is {args.root}, but must be from 0 to {mpi.world().size - 1}")
    return x


allgather = declare(
    "Allgather",
    "Every rank's tensor, joined along axis 0.",
    inputs={"x": "Rows."},
    outputs={"y": "Rank 0's rows come first."},
    dtypes=DTYPES,
)
allgather.lowering(lambda args, x: Allgather()(x))


@allgather.shape
def allgather_shape(args: Any, x: TensorSpec) -> TensorSpec:
    shapes.require_rank(x, 1)
    return x.with_shape((x.shape[0] * mpi.world().size, *x.shape[1:]))


common_capacity = declare(
    "CommonCapacity",
    "The least power of two that no rank's number of elements exceeds. Rounding up keeps the number of plans small.",
    inputs={"x": "A tensor, whose values are not read."},
    outputs={"capacity": "One int64."},
    differentiable=False,
)
common_capacity.shape(lambda args, x: TensorSpec([1], "int64"))


@common_capacity.lowering
def common_capacity_lowering(args: Any, x: Tensor) -> Tensor:
    own = 1 << (x.size - 1).bit_length() if x.size else 0
    return Allreduce("max")(ir.constant([own], np.int64))


average_rows = declare(
    "AverageRows",
    "The mean over all ranks of a sparse gradient, whose length may differ among them. Zero rows pad it.",
    inputs={
        "indices": Port("A vector.", dtypes=INDICES),
        "rows": "A row for each.",
        "capacity": Port("CommonCapacity of the indices.", dtypes=INDICES),
    },
    outputs={"all_indices": Port("Those of all ranks.", dtypes=INDICES), "all_rows": "Divided by the number of ranks."},
    dtypes=FLOATS,
)


@average_rows.shape
def average_rows_shape(args: Any, indices: TensorSpec, rows: TensorSpec, capacity: TensorSpec) -> list[TensorSpec]:
    shapes.require_rank(indices, 1, 1)
    shapes.require_size(capacity, 1, "as it is a count")
    pairs_up = rows.ndim > 0 and not differ(rows.shape[0], indices.size)
    require(pairs_up, f"input {rows} must have a row for each of {indices}")
    (count,) = shapes.listed(capacity)
    require(not known(count, indices.size) or count >= indices.size, f"a capacity of {count} cannot hold {indices}")
    return [x.with_shape((count * mpi.world().size, *x.shape[1:])) for x in (indices, rows)]


@average_rows.lowering
def average_rows_lowering(args: Any, indices: Tensor, rows: Tensor, capacity: Tensor) -> list[Tensor]:
    padding = shapes.contents(capacity)[0] - indices.size
    all_indices = Allgather()(pad_axis(indices, 0, 0, padding, -1))
    all_rows = Allgather()(pad_axis(rows / mpi.world().size, 0, 0, padding))
    # The padding gets the index of a row that is in use anyway, so that a lazy optimizer touches no other.
    return [m.where(all_indices == -1, all_indices.max(), all_indices), all_rows]
