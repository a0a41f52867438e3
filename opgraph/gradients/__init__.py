"""The backward pass of a net, derived from its operators' gradient makers."""

from opgraph.gradients.backward import Losses, derive_backward
from opgraph.gradients.context import Gradient, GradientContext, SparseGradient
