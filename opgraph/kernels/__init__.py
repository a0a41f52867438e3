"""The kernel families: lazy tensors that name them, and an implementation for each engine."""
