"""The reference engine: each primitive in plain NumPy, one at a time."""

from opgraph.kernels.reference.engine import evaluate, launch
from opgraph.kernels.reference.primitives import PRIMITIVES

__all__ = ["PRIMITIVES", "evaluate", "launch"]
