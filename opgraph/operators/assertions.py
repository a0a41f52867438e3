"""A condition that a step must meet."""

from opgraph import ir
from opgraph.dtypes import BYTE
from opgraph.ir import Tensor, math as m
from opgraph.operators import shapes
from opgraph.operators.declare import builtin
from opgraph.schema import Args, Port, TensorSpec


class AssertArgs(Args):
    message: str = "the condition"
    """What an error calls the condition."""


assertion = builtin(
    "control",
    "Assert",
    "Passes x on if a condition holds, and otherwise refuses the step.",
    inputs={"x": "A tensor.", "condition": Port("One element.", dtypes=("bool",))},
    outputs={"y": "The values of x."},
    args=AssertArgs,
)
assertion.gradient(lambda g: [g.output_grad(0), None])


@assertion.shape
def assertion_shape(args: AssertArgs, x: TensorSpec, condition: TensorSpec) -> TensorSpec:
    shapes.require_size(condition, 1, "which is the condition")
    return x


@assertion.lowering
def assertion_lowering(args: AssertArgs, x: Tensor, condition: Tensor) -> Tensor:
    holds = ir.checked(condition.reshape().astype(BYTE), 1, 1, f"the truth of {args.message}")
    return m.where(holds == 1, x, ir.constant(0, x.dtype))
