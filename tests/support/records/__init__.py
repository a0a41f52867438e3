"""One record for each operator: a NumPy answer, samples, and bad inputs. `test_records.py` runs them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from opgraph.discovery import import_modules_of

_rng = np.random.default_rng(0)


@dataclass
class Sample:
    inputs: tuple
    args: dict
    outputs: int | None = None
    message: str | None = None
    """For a bad sample, a pattern that the error must match."""


@dataclass
class Record:
    answer: Callable
    """From the inputs and the arguments, an array or a tuple of them."""
    samples: list[Sample]


RECORDS: dict[str, Record] = {}


def record(name, answer, *samples):
    assert name not in RECORDS
    RECORDS[name] = Record(answer, list(samples))


def sample(*inputs, outputs=None, **args):
    """float64 inputs are also tried as float32."""
    return Sample(tuple(map(np.asarray, inputs)), args, outputs)


def bad(message, *inputs, outputs=None, **args):
    return Sample(tuple(map(np.asarray, inputs)), args, outputs, message)


def normal(*shape):
    return _rng.standard_normal(shape)


def uniform(low, high, *shape):
    return _rng.uniform(low, high, shape)


def integers(low, high, *shape, dtype="int32"):
    return _rng.integers(low, high, shape, dtype=dtype)


def flags(*shape):
    return _rng.random(shape) < 0.5


def load_all():
    import_modules_of(__name__)
    return RECORDS
