"""A new operator in full: a schema, a shape rule, a gradient maker and a numba kernel."""

import numba
import numpy as np
import pydantic

import opgraph as og


class RunningSumArgs(pydantic.BaseModel):
    reverse: bool = False


running_sum = og.operator(
    "RunningSum",
    doc="Sums along a vector.",
    args=RunningSumArgs,
    inputs={"x": "A vector."},
    outputs={"y": "Its running sum."},
)


@running_sum.shape
def same_as_input(args, x):
    if x.ndim != 1:
        raise og.ShapeError(f"input {x} must be a vector")
    return x


@running_sum.gradient
def sum_from_the_other_end(g):
    return [g.op("RunningSum", [g.output_grad(0)], reverse=not g.args.reverse)]


@running_sum.kernel(device="cpu")
@numba.njit
def running_sum_cpu(x, y, reverse):
    total = 0.0
    for i in range(len(x) - 1, -1, -1) if reverse else range(len(x)):
        total += x[i]
        y[i] = total


x = np.arange(5, dtype=np.float32)
og.testing.check_operator("RunningSum", x, expected=np.cumsum)
print(og.ops.RunningSum(x), og.ops.RunningSum(x, reverse=True))
