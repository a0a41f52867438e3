"""Reverse-mode differentiation of lazy tensors, which is how gradient operators get their kernels.

Every rule is written in primitives that have rules, so derivatives exist to any order.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from opgraph.kernels import mpi
from opgraph.kernels.lazy import math as m
from opgraph.kernels.lazy.assembly import spread
from opgraph.kernels.lazy.collectives import allreduce
from opgraph.kernels.lazy.convolution import convolve, convolve_back, correlate
from opgraph.kernels.lazy.indexing import first_position, iota, last_occurrence, scatter, take
from opgraph.kernels.lazy.products import contract
from opgraph.kernels.lazy.tensor import ELEMENTWISE, Tensor, ancestors, full, inverse_of
from opgraph.kernels.lazy.windows import fold, pool_pick, pool_route, windows


class Masked(NamedTuple):
    """A gradient that counts only where `mask` holds.

    The mask is applied after the chain rule, not before, so that 0 * inf on the side of a `where` that
    was not taken gives no NaN.
    """

    value: Tensor
    mask: Tensor | None = None

    def applied(self) -> Tensor:
        return self.value if self.mask is None else m.where(self.mask, self.value, 0)


Rule: TypeAlias = Callable[..., Sequence[Tensor | Masked | None]]
"""From (dy, y, *inputs), the gradient of each input. An elementwise one may still have y's shape."""


def stop_gradient(x: Tensor) -> Tensor:
    return with_gradient(x, [], lambda dy: [])


def with_gradient(y: Tensor, inputs: Sequence[Tensor], rule: Callable[[Tensor], Sequence[Tensor | None]]) -> Tensor:
    """y, but the gradients of `inputs` are `rule(dy)`, for when that is faster or stabler than the derived ones."""
    return Tensor("marker", [y, *inputs], y.shape, y.dtype, rule)


def gradients(
    function: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor], seeds: dict[int, Tensor], wrt: Sequence[int]
) -> list[Tensor]:
    """The gradients by the inputs at `wrt`, given `seeds`, the gradient of the output at each position.

    `function` is traced again; the planner merges that trace with the forward one.
    """
    # Markers keep the inputs apart even if they are one tensor, as in Mul(x, x).
    variables = [with_gradient(x, [x], lambda dy: [dy]) for x in inputs]
    outputs = function(*variables)
    trace = ancestors((outputs[position] for position in seeds), lambda node: node.serial <= variables[-1].serial)
    active = {variables[position] for position in wrt}
    for node in trace:
        if node.dtype.kind == "f" and not active.isdisjoint(node.inputs):
            active.add(node)

    arrived: dict[Tensor, list[Masked]] = {}
    for position, seed in seeds.items():
        arrived.setdefault(outputs[position], []).append(Masked(seed))
    for node in reversed(trace):
        if node in arrived and node in active:
            for x, gradient in _chain(node, _total(arrived.pop(node)), active):
                arrived.setdefault(x, []).append(gradient)
    return [
        _total(arrived[x]).applied() if x in arrived and x.dtype.kind == "f" else full(x.shape, 0, x.dtype)
        for x in (variables[position] for position in wrt)
    ]


def _total(parts: list[Masked]) -> Masked:
    if len(parts) == 1:
        return parts[0]
    if all(part.mask is parts[0].mask for part in parts):
        return Masked(functools.reduce(operator.add, (part.value for part in parts)), parts[0].mask)
    masks = [part.mask for part in parts if part.mask is not None]
    either = functools.reduce(operator.or_, masks) if len(masks) == len(parts) else None
    return Masked(functools.reduce(operator.add, (part.applied() for part in parts)), either)


def _chain(y: Tensor, incoming: Masked, active: set[Tensor]) -> list[tuple[Tensor, Masked]]:
    dy, mask = incoming if y.op in ELEMENTWISE else (incoming.applied(), None)
    passed = []
    for x, gradient in zip(y.inputs, RULES[y.op](dy, y, *y.inputs), strict=False):
        if gradient is None or x not in active:
            continue
        if isinstance(gradient, Tensor):
            gradient = Masked(gradient, mask)
        elif mask is not None and gradient.mask is not None:
            gradient = Masked(gradient.value, mask & gradient.mask)
        passed.append((x, gradient if gradient.value.shape == x.shape else Masked(gradient.applied().sum_to(x.shape))))
    return passed


def _either(first: Tensor, dy: Tensor) -> list[Masked]:
    return [Masked(dy, first), Masked(dy, ~first)]


def _pow(dy: Tensor, y: Tensor, base: Tensor, exponent: Tensor) -> list[Masked]:
    # x**0 and 0**p are flat, though their formulas give 0 * inf.
    return [
        Masked(dy * exponent * m.pow(base, exponent - 1), exponent != 0),
        Masked(dy * y * m.log(base), (base != 0) | (exponent < 0)),
    ]


def _extremum(dy: Tensor, y: Tensor, x: Tensor) -> list[Tensor]:
    index = iota(x.shape)
    return [m.where(index == first_position(x, y, index, y.attrs[0]), dy, 0)]


def _scatter(dy: Tensor, y: Tensor, x: Tensor, indices: Tensor, slices: Tensor) -> list[Tensor | None]:
    (add,), landed = y.attrs, take(dy, indices, 1)
    if add:
        return [dy, None, landed]
    won = (last_occurrence(indices, x.shape[1]) == iota(indices.shape)).reshape(indices.size, 1)
    return [scatter(dy, indices, full(slices.shape, 0, dy.dtype), 1, add=False), None, m.where(won, landed, 0)]


def _contract(dy: Tensor, y: Tensor, a: Tensor, b: Tensor) -> list[Tensor]:
    a_axes, b_axes, y_axes = y.attrs
    return [contract(dy, y_axes, b, b_axes, a_axes), contract(dy, y_axes, a, a_axes, b_axes)]


def _pool_sum(dy: Tensor, y: Tensor, x: Tensor) -> list[Tensor]:
    (window,) = y.attrs
    each_tap = dy.reshape(*y.shape[:-1], *(1 for _ in window.kernel), y.shape[-1])
    return [fold(each_tap.broadcast_to(windows(x, window).shape), window, x.shape)]


def _none(*_: Any) -> list[None]:
    return []


_ERF_SLOPE = 2 / math.sqrt(math.pi)

RULES: dict[str, Rule] = {
    "cast": lambda dy, y, x: [dy.astype(x.dtype)],
    "where": lambda dy, y, condition, a, b: [None, *_either(condition, dy)],
    "maximum": lambda dy, y, a, b: _either(a >= b, dy),
    "minimum": lambda dy, y, a, b: _either(a <= b, dy),
    "add": lambda dy, y, a, b: [dy, dy],
    "sub": lambda dy, y, a, b: [dy, -dy],
    "mul": lambda dy, y, a, b: [dy * b, dy * a],
    "div": lambda dy, y, a, b: [dy / b, -dy * y / b],
    "rem": lambda dy, y, a, b: [dy, -dy * m.round((a - y) / b)],
    "pow": _pow,
    "neg": lambda dy, y, x: [-dy],
    "abs": lambda dy, y, x: [dy * m.sign(x)],
    "floor": _none,
    "ceil": _none,
    "round": _none,
    "sqrt": lambda dy, y, x: [dy / (y + y)],
    "cbrt": lambda dy, y, x: [dy / (3 * y * y)],
    "exp": lambda dy, y, x: [dy * y],
    "expm1": lambda dy, y, x: [dy * m.exp(x)],
    "log": lambda dy, y, x: [dy / x],
    "log1p": lambda dy, y, x: [dy / (1 + x)],
    "sin": lambda dy, y, x: [dy * m.cos(x)],
    "cos": lambda dy, y, x: [-dy * m.sin(x)],
    "tan": lambda dy, y, x: [dy * (1 + y * y)],
    "asin": lambda dy, y, x: [dy / m.sqrt((1 - x) * (1 + x))],
    "acos": lambda dy, y, x: [-dy / m.sqrt((1 - x) * (1 + x))],
    "atan": lambda dy, y, x: [dy / (1 + x * x)],
    "sinh": lambda dy, y, x: [dy * m.cosh(x)],
    "cosh": lambda dy, y, x: [dy * m.sinh(x)],
    "tanh": lambda dy, y, x: [dy * (1 - y * y)],
    "erf": lambda dy, y, x: [dy * _ERF_SLOPE * m.exp(-(x * x))],
    "erfc": lambda dy, y, x: [dy * -_ERF_SLOPE * m.exp(-(x * x))],
    "normal_cdf": lambda dy, y, x: [dy * m.normal_pdf(x)],
    "normal_pdf": lambda dy, y, x: [Masked(-dy * x * y, y != 0)],
    "sigmoid": lambda dy, y, x: [dy * y * (1 - y)],
    "softplus": lambda dy, y, x: [dy * m.sigmoid(x)],
    "sum": lambda dy, y, x: [dy.broadcast_to(x.shape)],
    "max": _extremum,
    "min": _extremum,
    "reshape": lambda dy, y, x: [dy.reshape(*x.shape)],
    "transpose": lambda dy, y, x: [dy.transpose(*inverse_of(y.attrs[0]))],
    "broadcast": lambda dy, y, x: [dy.sum_to(x.shape)],
    "slice": lambda dy, y, x: [spread(dy, y.attrs[0], x.shape)],
    "mosaic": lambda dy, y, *_: [dy[tuple(slice(span.start, span.stop) for span in region)] for region in y.attrs[0]],
    "contract": _contract,
    "convolve": lambda dy, y, x, w: [convolve_back(dy, w, y.attrs[0], x.shape), correlate(x, dy, y.attrs[0], w.shape)],
    "convolve_back": lambda dx, x, y, w: [convolve(dx, w, *x.attrs), correlate(dx, y, x.attrs[0], w.shape)],
    "correlate": lambda dw, w, x, y: [convolve_back(y, dw, w.attrs[0], x.shape), convolve(x, dw, *w.attrs)],
    "windows": lambda dy, y, x: [fold(dy, y.attrs[0], x.shape)],
    "fold": lambda dy, y, patches: [windows(dy, *y.attrs)],
    "pool_sum": _pool_sum,
    "pool_pick": lambda dy, y, values, keys: [pool_route(dy, keys, *y.attrs)],
    "pool_route": lambda dy, y, pooled, keys: [pool_pick(dy, keys, *y.attrs)],
    "take": lambda dy, y, x, indices: [scatter(full(x.shape, 0, x.dtype), indices, dy, 1, add=True)],
    "scatter": _scatter,
    "allreduce": lambda dy, y, x: [allreduce(dy)],
    "from_root": lambda dy, y, x: [m.where(mpi.world().rank == y.attrs[0], allreduce(dy), 0)],
    "allgather": lambda dy, y, x: [allreduce(dy)[mpi.world().rank * x.shape[0] :][: x.shape[0]]],
    "check": lambda dy, y, x: [dy],
    "marker": lambda dy, y, *_: [None, *y.attrs[0](dy)],
}
