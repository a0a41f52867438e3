"""What elementwise primitives share: NumPy's broadcasting, and numbers that take the dtype of the tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from opgraph.dtypes import BOOL, FLOAT32, HALVES, Array, DType, widened
from opgraph.errors import DefinitionError
from opgraph.ir.core import Operand, Primitive, Shape, Tensor, register
from opgraph.ir.primitives.sources import constant
from opgraph.sizes import Size, broadcast_shapes


class Elementwise(Primitive, abstract=True):
    def result_shape(self, *inputs: Tensor) -> Shape:
        shapes = list(dict.fromkeys(x.shape for x in inputs))
        return shapes[0] if len(shapes) == 1 else broadcast_shapes(*shapes)


class Cast(Elementwise):
    """Floats go to integers by truncation. One out of range gives the nearest bound, and NaN gives 0."""

    to: DType

    def result_dtype(self, x: Tensor) -> DType:
        return self.to

    def evaluate(self, x: Array) -> Any:
        x = x.astype(widened(x.dtype), copy=False)  # a half cannot hold an integer's bounds
        if x.dtype.kind != "f" or self.to.kind not in "iu":
            return x
        low, high = map(self.to.type, (np.iinfo(self.to).min, np.iinfo(self.to).max))
        return np.select([x >= int(high), x <= int(low)], [high, low], np.where(np.isnan(x), 0, x).astype(self.to))

    def vjp(self, dy: Tensor, y: Tensor, x: Tensor) -> list[Tensor]:
        return [dy.astype(x.dtype)]


class Function(Elementwise, abstract=True, eq=False):
    """An elementwise primitive without attributes. Its rules are short, so each is an object and not a class."""

    title: str
    meaning: Callable[..., Any]
    derivative: Callable[..., Sequence[Any]] = lambda *_: []
    """As `vjp`, but a gradient may still have the shape of y."""
    doc: str = ""
    decomposition: Callable[..., Tensor | None] = lambda *_: None
    is_real: bool = False
    """Whether integers become floats first. Its meaning is then computed in float64, so float32 is rounded once."""
    is_predicate: bool = False
    promotes_bools: bool = False
    """Whether bools become numbers, so that `(x > 0) - (x < 0)` counts as in Python."""

    __hash__, __eq__ = object.__hash__, object.__eq__

    def __post_init__(self) -> None:
        vars(self).update(name=self.title, __name__=self.title, __doc__=self.doc)
        register(self.title, self)

    @property
    def kind(self) -> object:
        return self

    def apply(self, *values: Operand, condition: Operand | None = None) -> Tensor:
        """Converts the values to one dtype, and applies the function. Any condition becomes its first input."""
        flags = [] if condition is None else [as_tensor(condition, BOOL)]
        dtypes = {value.dtype for value in values if isinstance(value, Tensor)} or {BOOL}
        dtype = dtypes.pop() if len(dtypes) == 1 else np.result_type(*dtypes)
        if dtype in HALVES:  # back ends only cast and copy these, but gradients of them are added up
            y = self.apply(*(as_tensor(value, FLOAT32) for value in values), condition=condition)
            return y if self.is_predicate else y.astype(dtype)
        if dtype.kind != "f":
            numbers = [value for value in values if not isinstance(value, Tensor | bool | np.bool_)]
            is_fractional = any(isinstance(number, float | np.floating) for number in numbers)
            if self.is_real or is_fractional or (dtype == BOOL and (numbers or self.promotes_bools)):
                dtype = _float_behind([*flags, *values])
        return super().__call__(*flags, *(as_tensor(value, dtype) for value in values))

    def result_dtype(self, *inputs: Tensor) -> DType:
        return BOOL if self.is_predicate else inputs[-1].dtype

    def evaluate(self, *arrays: Array) -> Any:
        return self.meaning(*(x.astype(np.float64) if self.is_real else x for x in arrays))

    def vjp(self, dy: Tensor, y: Tensor, *inputs: Tensor) -> Sequence[Any]:
        return self.derivative(dy, y, *inputs)

    def flops(self, y: Tensor, *inputs: Tensor) -> int:
        return y.size

    def decompose(self, *inputs: Tensor) -> Tensor | None:
        return self.decomposition(*inputs)

    def attributes(self) -> dict[str, Any]:
        return {}


class Unary(Function, abstract=True, eq=False):
    def __call__(self, x: Operand) -> Tensor:
        return self.apply(x)


class Binary(Function, abstract=True, eq=False):
    def __call__(self, a: Operand, b: Operand) -> Tensor:
        return self.apply(a, b)


class Selection(Function, abstract=True, eq=False):
    def __call__(self, condition: Operand, a: Operand, b: Operand) -> Tensor:
        return self.apply(a, b, condition=condition)


def as_tensor(value: Operand, dtype: DTypeLike) -> Tensor:
    if isinstance(value, Tensor):
        return value.astype(dtype)
    if not isinstance(value, int | float | np.generic | Size):
        raise DefinitionError(f"a formula works on traced values and numbers, but {value!r} came")
    return constant(value, dtype)


def _float_behind(operands: Sequence[Operand]) -> DType:
    """The precision of the floats that these conditions test: `where(x > 0, 0.1, 0.2)` has that of x."""
    pending = [operand for operand in operands if isinstance(operand, Tensor)]
    while pending:
        tensor = pending.pop()
        if tensor.dtype.kind == "f":
            return tensor.dtype
        if isinstance(tensor.primitive, Elementwise):
            pending.append(tensor.inputs[0])
    return FLOAT32
