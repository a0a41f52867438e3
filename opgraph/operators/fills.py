"""Operators that make tensors: constants and random numbers."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pydantic

from opgraph import ir
from opgraph.dims import FreeDim, differ, fixed, known
from opgraph.dtypes import NUMBERS, DType, is_float, widened
from opgraph.ir import Tensor, random, value_of
from opgraph.operators import shapes
from opgraph.operators.arg_types import DTypeName, Integers
from opgraph.operators.declare import Operator, builtin, require
from opgraph.schema import Args, Port, TensorSpec

declare = functools.partial(builtin, "fill", outputs={"y": "The new tensor."}, differentiable=False)


class FillArgs(Args):
    shape: Integers = []
    """The shape, if there is no input."""
    extra_shape: Integers = []
    """Axes that follow those taken from the input."""
    input_as_shape: bool = False
    """Take the input's contents as the shape, not its shape."""
    dtype: DTypeName = "float32"

    def result_shape(self, like: Any, sizes_in: Callable[[Any], list[Any]]) -> tuple[Any, ...]:
        """`like` is the input, as a spec or a tensor, or None. `sizes_in` reads its contents."""
        if like is None:
            return (*self.shape, *self.extra_shape)
        return (*(sizes_in(like) if self.input_as_shape else like.shape), *self.extra_shape)

    def check(self, y: TensorSpec) -> None:
        """Raises if these arguments cannot fill `y`."""

    def result_dtype(self) -> str:
        return self.dtype

    def with_contents(self, y: TensorSpec) -> TensorSpec:
        """`y` with its value, where the arguments tell it, so that shapes which depend on it can be inferred."""
        return y


def _is_noise(args: FillArgs) -> bool:
    return isinstance(args, NoiseArgs) and bool(args.per_rank)


def fill(
    name: str, doc: str, args: type[FillArgs], values: Callable[..., Tensor], *, is_random: bool = False
) -> Operator:
    """Declares a fill from `values(args, shape, dtype)`, which also takes a `key` if it is random."""
    inputs = {"like": Port("What gives the shape.", optional=True, stands_for="shape", sizes_if="input_as_shape")}
    schema = declare(name, doc, inputs=inputs, args=args, is_random=is_random, differs_by_rank=_is_noise)

    @schema.shape
    def shape(args: FillArgs, like: TensorSpec | None = None) -> TensorSpec:
        require(like is None or not args.shape, "the shape must come from the input or from `shape`, not both")
        y = TensorSpec(args.result_shape(like, shapes.listed), args.result_dtype())
        require(not is_random or is_float(y.dtype), f"it gives floats, not {y.dtype}")
        args.check(y)
        return args.with_contents(y)

    @schema.lowering
    def lowering(args: FillArgs, like: Tensor | None = None, **key: Tensor) -> Tensor:
        shape, dtype = args.result_shape(like, shapes.contents), np.dtype(args.result_dtype())
        return values(args, shape, widened(dtype) if is_random else dtype, **key).astype(dtype)

    return schema


def _check_fits(value: float, dtype: DType) -> None:
    if dtype.kind in "iu":
        whole, limits = math.isfinite(value) and value == int(value), np.iinfo(dtype)
        require(whole and limits.min <= value <= limits.max, f"the value {value} does not fit {dtype}")


class ConstantFillArgs(FillArgs):
    value: bool | int | float = 0.0
    """Without a `dtype`, an integer gives int64 and a flag gives bool."""

    def result_dtype(self) -> str:
        implied = {bool: "bool", int: "int64"}.get(type(self.value), self.dtype)
        return self.dtype if "dtype" in self.model_fields_set else implied

    def check(self, y: TensorSpec) -> None:
        _check_fits(self.value, y.dtype)


fill(
    "ConstantFill",
    "One value throughout.",
    ConstantFillArgs,
    lambda args, shape, dtype: ir.full(shape, args.value, dtype),
)


class GivenArgs(FillArgs):
    values: list[bool | int | float]
    """Flat, in row-major order."""

    def check(self, y: TensorSpec) -> None:
        require(not differ(len(self.values), y.size), f"{len(self.values)} values do not fill shape {y.shape}")

    def with_contents(self, y: TensorSpec) -> TensorSpec:
        if not known(*y.shape):
            return y
        return TensorSpec(y.shape, y.dtype, peek=lambda: value_of(_given(self, fixed(y.shape), y.dtype)))


class GivenIntArgs(GivenArgs):
    dtype: DTypeName = "int32"


class GivenInt64Args(GivenArgs):
    dtype: DTypeName = "int64"


def _given(args: GivenArgs, shape: tuple[int, ...], dtype: DType) -> Tensor:
    return ir.constant(args.values, dtype).reshape(*shape)


fill("GivenTensorFill", "The given values.", GivenArgs, _given)
fill("GivenTensorIntFill", "The given values, as int32.", GivenIntArgs, _given)
fill("GivenTensorInt64Fill", "The given values, as int64.", GivenInt64Args, _given)


class NoiseArgs(FillArgs):
    per_rank: bool | None = None
    """Whether each MPI rank draws other numbers. Left out, noise in a model does, and a parameter's fill does not."""


class UniformArgs(NoiseArgs):
    min: float = 0.0
    max: float = 1.0

    def check(self, y: TensorSpec) -> None:
        require(self.min <= self.max, f"min {self.min} exceeds max {self.max}")


class GaussianArgs(NoiseArgs):
    mean: float = 0.0
    std: pydantic.NonNegativeFloat = 1.0


def _uniform(args: UniformArgs, shape: tuple[int, ...], dtype: DType, key: Tensor) -> Tensor:
    return args.min + (args.max - args.min) * random.uniform(key, shape, dtype)


def _gaussian(args: GaussianArgs, shape: tuple[int, ...], dtype: DType, key: Tensor) -> Tensor:
    return args.mean + args.std * random.normal(key, shape, dtype)


def _xavier(args: FillArgs, shape: tuple[int, ...], dtype: DType, key: Tensor) -> Tensor:
    fan_in = max(math.prod(shape[1:]), 1)
    return math.sqrt(3 / fan_in) * (2 * random.uniform(key, shape, dtype) - 1)


def _msra(args: FillArgs, shape: tuple[int, ...], dtype: DType, key: Tensor) -> Tensor:
    fan_out = max(math.prod(shape[:1] + shape[2:]), 1)
    return math.sqrt(2 / fan_out) * random.normal(key, shape, dtype)


fill("UniformFill", "Uniform between min and max.", UniformArgs, _uniform, is_random=True)
fill("GaussianFill", "Normally distributed.", GaussianArgs, _gaussian, is_random=True)
fill(
    "XavierFill", "Uniform with variance 1 / n, where n is the size without axis 0.", FillArgs, _xavier, is_random=True
)
fill("MSRAFill", "Normal with variance 2 / n, where n is the size without axis 1.", FillArgs, _msra, is_random=True)


class FillLikeArgs(Args):
    value: int | float = 0
    scalar: bool = False
    """Give a single number, which broadcasts with anything."""


fill_like = declare(
    "FillLike",
    "One value, in the shape and dtype of x.",
    inputs={"x": "A tensor, whose values are not read."},
    args=FillLikeArgs,
)
fill_like.lowering(lambda args, x: ir.full(() if args.scalar else x.shape, args.value, x.dtype))


@fill_like.shape
def fill_like_shape(args: FillLikeArgs, x: TensorSpec) -> TensorSpec:
    _check_fits(args.value, x.dtype)
    require(x.dtype.kind != "b" or args.value in (0, 1), f"the value {args.value} does not fit bool")
    return x.with_shape(()) if args.scalar else x


class RangeArgs(Args):
    start: int | float = 0
    stop: int | float | None = None
    step: int | float = 1

    @property
    def dtype(self) -> str:
        return "int64" if all(isinstance(each, int) for each in (self.start, self.stop, self.step)) else "float32"

    def bounds(self, given: list[Any]) -> tuple[Any, Any, Any]:
        """The start, the step and the count."""
        if len(given) < 2:
            given = [self.start, given[0] if given else self.stop]
        start, stop, step = [*given, self.step][:3]
        if not known(start, stop, step):
            return start, step, FreeDim(f"range({start},{stop},{step})")
        no_range = f"there is no range from {start} to {stop} by {step}"
        require(step, no_range)
        if not any(isinstance(bound, float) for bound in (start, stop, step)):
            count = -((start - stop) // step)  # rounded up in integers, as a float would lose a long one's digits
        else:
            count = (stop - start) / step
            require(math.isfinite(count), no_range)
        return start, step, max(math.ceil(count), 0)


range_ = declare(
    "Range",
    "`numpy.arange`. Without inputs it gives int64 if every argument is an integer, and else float32.",
    inputs={
        "bounds": Port("One-element tensors: [start,] stop[, step].", optional=True, variadic=True, stands_for="stop")
    },
    args=RangeArgs,
    dtypes=NUMBERS,
)


@range_.shape
def range_shape(args: RangeArgs, *bounds: TensorSpec) -> TensorSpec:
    one_source = bool(bounds) == (args.stop is None)
    require(one_source and len(bounds) <= 3, "it takes either 1 to 3 inputs or the argument `stop`")
    for bound in bounds:
        shapes.require_size(bound, 1, "as it is a bound")
    _, _, count = args.bounds([shapes.listed(bound)[0] for bound in bounds])
    return TensorSpec([count], bounds[0].dtype if bounds else args.dtype)


@range_.lowering
def range_lowering(args: RangeArgs, *bounds: Tensor) -> Tensor:
    start, step, count = args.bounds([shapes.contents(bound)[0] for bound in bounds])
    dtype = bounds[0].dtype if bounds else np.dtype(args.dtype)
    values: Tensor = start + step * ir.iota([count]).astype("float64" if is_float(dtype) else "int64")
    return values.astype(dtype)
