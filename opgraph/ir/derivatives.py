"""Reverse-mode differentiation of tensors, which is how gradient operators get their lowerings."""

import functools
import operator
from collections.abc import Callable, Sequence

from opgraph.dtypes import is_float
from opgraph.ir.core import Tensor, add_up
from opgraph.ir.graph import ancestors
from opgraph.ir.primitives.calls import with_gradient
from opgraph.ir.primitives.elementwise import Elementwise
from opgraph.ir.primitives.math import Masked
from opgraph.ir.primitives.sources import full


def gradients(
    function: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor], seeds: dict[int, Tensor], wrt: Sequence[int]
) -> list[Tensor]:
    """The gradients by the inputs at `wrt`, given `seeds`, the gradient of the output at each position.

    `function` is traced again; the compiler merges that trace with the forward one.
    """
    # This keeps the inputs apart even if they are one tensor, as in Mul(x, x).
    variables = [with_gradient(x, [x], lambda dy: [dy]) for x in inputs]
    outputs = function(*variables)
    trace = ancestors((outputs[position] for position in seeds), lambda node: node.serial <= variables[-1].serial)
    active = {variables[position] for position in wrt}
    for node in trace:
        if is_float(node.dtype) and not active.isdisjoint(node.inputs):
            active.add(node)

    arrived: dict[Tensor, list[Masked]] = {}
    for position, seed in seeds.items():
        arrived.setdefault(outputs[position], []).append(Masked(seed.astype(outputs[position].dtype)))
    for node in reversed(trace):
        if node in arrived and node in active:
            for x, gradient in _chain(node, _total(arrived.pop(node)), active):
                arrived.setdefault(x, []).append(gradient)
    return [
        _total(arrived[x]).applied() if x in arrived and is_float(x.dtype) else full(x.shape, 0, x.dtype)
        for x in (variables[position] for position in wrt)
    ]


def _total(parts: list[Masked]) -> Masked:
    if len(parts) == 1:
        return parts[0]
    if all(part.mask is parts[0].mask for part in parts):
        return Masked(add_up(part.value for part in parts), parts[0].mask)
    masks = [part.mask for part in parts if part.mask is not None]
    either = functools.reduce(operator.or_, masks) if len(masks) == len(parts) else None
    return Masked(add_up(part.applied() for part in parts), either)


def _chain(y: Tensor, incoming: Masked, active: set[Tensor]) -> list[tuple[Tensor, Masked]]:
    """The gradients that y passes to its active inputs. A mask stays unapplied through elementwise primitives."""
    dy, mask = incoming if isinstance(y.primitive, Elementwise) else (incoming.applied(), None)
    passed = []
    for x, gradient in zip(y.inputs, y.primitive.vjp(dy, y, *y.inputs), strict=False):
        if gradient is None or x not in active:
            continue
        if isinstance(gradient, Tensor):
            gradient = Masked(gradient, mask)
        elif mask is not None and gradient.mask is not None:
            gradient = Masked(gradient.value, mask & gradient.mask)
        fits = gradient.value.ndim == x.ndim and gradient.value.shape == x.shape
        passed.append((x, gradient if fits else Masked(gradient.applied().sum_to(x.shape))))
    return passed
