"""Types of arguments that many operators share."""

from typing import Annotated, Any, Literal, NamedTuple, TypeAlias

import pydantic

from opgraph.dtypes import DTYPES
from opgraph.ir import Tensor
from opgraph.schema import Args


class GivenAs(NamedTuple):
    """The type that the editors' stubs state, where a validator takes more than it keeps."""

    name: str


Order: TypeAlias = Annotated[Literal["NCHW", "NHWC"], pydantic.Field(description="Channels second, or last.")]

_CAFFE2_DTYPES = {
    1: "float32",
    2: "int32",
    5: "bool",
    6: "uint8",
    7: "int8",
    8: "uint16",
    9: "int16",
    10: "int64",
    12: "float16",
    13: "float64",
}
_DTYPE_ALIASES = {"float": "float32", "double": "float64", "half": "float16"}


def _dtype_name(given: Any) -> str:
    text = str(given).lower()
    name = _CAFFE2_DTYPES.get(given) if isinstance(given, int) else _DTYPE_ALIASES.get(text, text)
    if name is None or name not in DTYPES:
        raise ValueError(f"a dtype is one of {', '.join(DTYPES)}, or Caffe2's code for one")
    return name


DTypeName: TypeAlias = Annotated[str, pydantic.BeforeValidator(_dtype_name), GivenAs("DTypeLike | int")]
Integers: TypeAlias = Annotated[
    list[int],
    pydantic.BeforeValidator(lambda given: [given] if isinstance(given, int) else given),
    GivenAs("int | Sequence[int]"),
]
"""A list, for which one number may stand."""


class OrderArgs(Args):
    order: Order = "NCHW"

    @property
    def channel_axis(self) -> int:
        return 1 if self.order == "NCHW" else -1

    def per_channel(self, values: Tensor, ndim: int) -> Tensor:
        """Shaped to broadcast along the channels of a tensor with `ndim` axes."""
        return values.reshape(values.size, *[1] * (ndim - 2 if self.order == "NCHW" else 0))
