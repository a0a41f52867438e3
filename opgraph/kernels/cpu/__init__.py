"""The tuned engine for the CPU."""

from opgraph.kernels.cpu.engine import launches

__all__ = ["launches"]
