"""The reference engine: each primitive in plain NumPy, one at a time."""

from opgraph.kernels.reference.engine import evaluate, launch

__all__ = ["evaluate", "launch"]
