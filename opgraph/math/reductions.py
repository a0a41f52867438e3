"""Functions that combine or rank elements along axes."""

from collections.abc import Callable
from typing import Any

from opgraph.math.creation import asarray
from opgraph.math.elementwise import exp
from opgraph.math.rearranging import of_method, with_axis
from opgraph.tensor_code import expressions as ex
from opgraph.tensor_code.blob import Axes
from opgraph.tensor_code.tracing import also_on_arrays

sum = of_method("sum", "The sum. Narrow integers and masks are added as 64-bit integers.")
prod = of_method("prod", "The product.")
mean = of_method("mean", "The mean, which is 0 over no elements.")
var = of_method("var", "The variance.")
std = of_method("std", "The standard deviation.")
max = of_method("max", "The maximum. The first of tied elements gets the gradient.")
min = of_method("min", "The minimum. The first of tied elements gets the gradient.")
any = of_method("any", "Whether any element is true.")
all = of_method("all", "Whether all elements are true.")
argmax = of_method("argmax", "The index of the first maximum.")
argmin = of_method("argmin", "The index of the first minimum.")
cumsum = of_method("cumsum", "The running sum.")
cumprod = of_method("cumprod", "The running product.")


@also_on_arrays
def norm(x: Any, *, axis: Axes = None, keepdims: bool = False) -> Any:
    """The root of the sum of squares. Where it is 0, so is the gradient."""
    return ex.reduce("ReduceL2", ex.as_float(asarray(x)), axis, keepdims)


@also_on_arrays
def logsumexp(x: Any, axis: Axes = None, keepdims: bool = False) -> Any:
    """log(sum(exp(x))), without overflow."""
    return ex.reduce("LogSumExp", ex.as_float(asarray(x)), axis, keepdims)


@also_on_arrays
def softmax(x: Any, axis: Axes = -1) -> Any:
    """exp(x), scaled to a sum of 1."""
    return _normalized("Softmax", exp, x, axis)


@also_on_arrays
def log_softmax(x: Any, axis: Axes = -1) -> Any:
    """The logarithm of softmax, without underflow."""
    return _normalized("LogSoftmax", asarray, x, axis)


def _normalized(type: str, from_logarithm: Callable[[Any], Any], scores: Any, axis: Axes) -> Any:
    """The operator takes the last axis. For several, the result comes from the log-probabilities."""
    x = ex.as_float(asarray(scores))
    if axis == -1:
        return ex.apply(type, x, axis=-1)
    if isinstance(axis, int):
        return ex.apply(type, x.swapaxes(axis, -1), axis=-1).swapaxes(axis, -1)
    return from_logarithm(x - logsumexp(x, axis, keepdims=True))


@also_on_arrays
def sort(x: Any, axis: int | None = -1) -> Any:
    """In ascending order, with NaN last."""
    return _sorted(x, axis)[0]


@also_on_arrays
def argsort(x: Any, axis: int | None = -1) -> Any:
    """The indices that sort x. Equal elements keep their order."""
    indices = _sorted(x, axis)[1]
    indices.is_weak = False
    return indices


def _sorted(x: Any, axis: int | None) -> Any:
    x, axis = with_axis(x, axis)
    return ex.apply("Sort", x, outputs=2, axis=axis)


@also_on_arrays
def einsum(equation: str, *operands: Any) -> Any:
    """Einstein's summation, as in `einsum("btd,bsd->bts", q, k)`."""
    return ex.promoting("Einsum", *operands, least=int, equation=equation)


@also_on_arrays
def matmul(a: Any, b: Any) -> Any:
    """`a @ b`."""
    return ex.matmul(a, b)


@also_on_arrays
def outer(a: Any, b: Any) -> Any:
    """The product of each element of `a` with each of `b`."""
    return asarray(a).reshape(-1, 1) * asarray(b).ravel()
