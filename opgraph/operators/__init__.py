"""The built-in operators, which register themselves when this package is imported."""

from opgraph.operators import (  # noqa: F401
    accumulations,
    activations,
    arithmetic,
    caffe2_updates,
    caffe_layers,
    collectives,
    convolution,
    detection,
    distances,
    fills,
    gates,
    gradient_guards,
    identity,
    images,
    joining,
    lookups,
    losses,
    normalization,
    padding,
    pooling,
    products,
    rankings,
    recurrent,
    reductions,
    resampling,
    reshaping,
    scatters,
    schedules,
    segments,
    selections,
    softmax,
    unary,
    updates,
)
from opgraph.operators.declare import Operator, operator
from opgraph.operators.formulas import elementwise

__all__ = ["Operator", "elementwise", "operator"]
