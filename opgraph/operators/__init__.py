"""The built-in operators, which register themselves when this package is imported."""

from opgraph.operators import (  # noqa: F401
    activations,
    arithmetic,
    convolution,
    fills,
    identity,
    losses,
    pooling,
    products,
    reductions,
    softmax,
    unary,
    updates,
)
from opgraph.operators.declare import Operator, operator
from opgraph.operators.formulas import elementwise

__all__ = ["Operator", "elementwise", "operator"]
