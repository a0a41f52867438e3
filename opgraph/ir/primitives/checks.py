"""The check that data is in range, which comes before anything uses it as an index."""

import re
from collections.abc import Iterable
from dataclasses import field
from typing import Any

import numpy as np

from opgraph.dtypes import INT64, Array, DType
from opgraph.errors import DataError
from opgraph.ir.core import Primitive, Tensor
from opgraph.ir.origin import CURRENT
from opgraph.ir.primitives.sources import Table


class Check(Primitive):
    """Its input, once every element is known to be within [low, high]. Otherwise the step is refused."""

    may_refuse = True
    low: float
    high: float
    subject: str = field(compare=False, repr=False)
    """What the message calls the data. Where equal checks are merged, the first one's is used."""

    def evaluate(self, x: Array) -> Array:
        outside = np.argwhere(~((x >= self.low) & (x <= self.high)))
        if len(outside):
            raise self.refusal(x[tuple(outside[0])], outside[0])
        return x

    def vjp(self, dy: Tensor, y: Tensor, x: Tensor) -> list[Tensor]:
        return [dy]

    def bounds(self, dtype: DType) -> Table:
        """The low and the high bound, for a kernel that checks elements of this dtype."""
        return Table((2,), dtype if dtype.kind == "f" else INT64, tuple, ((self.low, self.high),))

    def refusal(self, value: Any, index: Iterable[Any]) -> DataError:
        low, high, place = self.low, self.high, list(map(int, index))
        if value.dtype.kind == "f" and high == -low == np.finfo(value.dtype).max:
            wanted = "finite"
        elif high == -low == np.inf:
            wanted = "a number"
        elif low > high:
            wanted = "absent, as the range is empty"
        else:
            wanted = f"{low}" if low == high else f"from {low} to {high}"
        return DataError(f"{self.subject} is {value}{f' at {place}' if place else ''}, but must be {wanted}")


def checked(x: Tensor, low: float, high: float, subject: str) -> Tensor:
    """In the subject, `{label}` stands for the blob at the operator's input port `label`."""
    blobs = CURRENT.get().blobs
    subject = re.sub(r"\{(\w+)\}", lambda port: repr(blobs[port[1]]) if port[1] in blobs else port[0], subject)
    return Check(low, high, subject)(x)
