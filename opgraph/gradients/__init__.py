"""The backward pass of a net, derived from its operators' gradient makers."""

from opgraph.gradients.backward import BackwardPass, derive_backward
from opgraph.gradients.context import Gradient, GradientContext, SparseGradient

__all__ = ["BackwardPass", "Gradient", "GradientContext", "SparseGradient", "derive_backward"]
