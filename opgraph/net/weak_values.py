"""Which dtype a weak value, such as `0.0`, has in a loop or a branch, whose carries and results have only one.

In a net that declares only one float dtype, it has that. Otherwise it stays weak until it meets another value.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from opgraph import math
from opgraph.dtypes import FLOAT32, DType, is_float
from opgraph.schema import TensorSpec, arrays
from opgraph.tensor_code import Blob, Symbol


class Type(NamedTuple):
    """What is known of a value that a body takes or gives."""

    spec: TensorSpec | None
    is_weak: bool

    @classmethod
    def of(cls, x: Blob) -> "Type":
        return cls(x.net.spec(x), x.is_weak)

    def given_to(self, x: Blob) -> Blob:
        """For a new blob of this type. One whose dtype is unknown cannot be weak, so as a float it becomes float32."""
        if x.known_dtype() is not None:
            x.is_weak = self.is_weak
        elif self.is_weak and self.spec and is_float(self.spec.dtype):
            return x.astype(FLOAT32)
        return x


def entering(values: Iterable[Any], only_float: DType | None) -> list[Blob]:
    blobs = list(map(math.asarray, values))
    return [x.astype(only_float) if only_float and x.is_weak and is_float(x.dtype) else x for x in blobs]


def adapted(x: Blob, to: Type) -> Blob:
    """A weak x in that type, unless that would cut off its fractions. For an unknown type, a float becomes float32."""
    if not x.is_weak:
        return x
    if to.spec is None:
        return x.astype(FLOAT32) if is_float(x.dtype) else x
    is_same = to.is_weak and to.spec.dtype == x.dtype
    if is_same or not (is_float(to.spec.dtype) or to.spec.dtype.kind == x.dtype.kind):
        return x
    return to.given_to(x.astype(to.spec.dtype))


def check_constants_fit(values: Iterable[Any], blobs: Iterable[Blob]) -> None:
    """A cast would wrap 1000 around in an int8."""
    for value, blob in zip(values, blobs, strict=True):
        if not isinstance(value, str | Symbol | list):
            arrays.clean("a constant", value, blob.known_dtype())
