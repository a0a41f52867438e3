"""Optimizers, which append their updates to a net as operators, and schedules for their learning rates."""

from opgraph.optim.optimizers import SGD, Adagrad, Adam, AdamW, Optimizer, RMSProp
from opgraph.optim.schedules import (
    Schedule,
    cosine_decay,
    exponential_decay,
    linear_warmup,
    polynomial_decay,
    step_decay,
)

__all__ = [
    "SGD",
    "Adagrad",
    "Adam",
    "AdamW",
    "Optimizer",
    "RMSProp",
    "Schedule",
    "cosine_decay",
    "exponential_decay",
    "linear_warmup",
    "polynomial_decay",
    "step_decay",
]
