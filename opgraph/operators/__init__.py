"""The built-in operators, which register themselves when this package is imported."""

from opgraph.operators import (  # noqa: F401
    activations,
    arithmetic,
    caffe2_updates,
    caffe_layers,
    convolution,
    detection,
    distances,
    fills,
    gates,
    identity,
    images,
    joining,
    lookups,
    losses,
    normalization,
    onnx_support,
    pooling,
    products,
    reductions,
    reshaping,
    scatters,
    schedules,
    softmax,
    unary,
    updates,
)
from opgraph.operators.declare import Operator, operator
from opgraph.operators.formulas import elementwise

__all__ = ["Operator", "elementwise", "operator"]
