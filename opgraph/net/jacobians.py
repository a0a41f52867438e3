"""Forward mode and whole Jacobians, which are both made of backward passes."""

import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from opgraph import math
from opgraph.errors import DefinitionError
from opgraph.gradients import Losses, derive_backward
from opgraph.schema import NetDef, OperatorDef, SubNet, subnets
from opgraph.tensor_code import Blob, BlobNames, as_names
from opgraph.tensor_code.drafts import inline


class Differentiable(Protocol):
    """The `Net`."""

    @property
    def definition(self) -> NetDef: ...
    def add(self, type: str, inputs: Any, **args: Any) -> Any: ...
    def add_gradient_ops(self, of: Losses, wrt: BlobNames) -> dict[str, Any]: ...
    def replace_ops(self, ops: Sequence[OperatorDef]) -> None: ...
    def scan(self, body: Callable[..., Any], init: Any, xs: Any) -> tuple[Any, Any]: ...


def jvp(net: Differentiable, of: Sequence[str], tangents: Mapping[str, Any]) -> tuple[Blob, ...]:
    """A backward pass is linear in its seeds, so its own backward pass by those seeds is forward mode."""
    if not (isinstance(tangents, Mapping) and tangents):
        raise DefinitionError(f"`tangents` is a dict from a blob to its direction, but {tangents!r} came")
    seeds = {y: net.add("FillLike", y) for y in of}
    grads = net.add_gradient_ops(seeds, list(tangents))
    directions = {}
    for x, tangent in tangents.items():
        dx = grads[str(x)]
        direction = net.add("FillLike", dx, value=float(tangent)) if isinstance(tangent, numbers.Real) else tangent
        direction = net.add("CastLike", [str(math.asarray(direction)), dx])
        directions[dx] = net.add("EnforceGradientShape", [direction, dx], input=f"the tangent's blob {str(x)!r}")
    by_seed = net.add_gradient_ops(directions, seeds.values())
    return tuple(by_seed[seeds[y]] for y in of)


def jacobian(net: Differentiable, y: Blob, x: Blob) -> Blob:
    """A scan over the elements of y, whose body is the backward pass from a seed that is 1 at that element alone."""
    positions, seed = math.arange(y.size), str(net.add("FillLike", str(y)))
    derived = derive_backward(net.definition, {y: seed}, x, is_nested=True)
    net.replace_ops(derived.forward)
    outputs = as_names(derived.grads[x])
    captured = subnets.captured_by(derived.backward, outputs, [seed])
    backward = SubNet(inputs=(seed, *captured), ops=tuple(derived.backward), outputs=outputs)

    def row(_: None, position: Blob) -> tuple[None, Blob]:
        one_hot = (positions == position).astype(y.dtype).reshape(y.shape)
        (gradient,) = inline(y.net, backward, [one_hot, *captured])
        return None, gradient

    _, rows = net.scan(row, None, positions)
    return Blob(rows.reshape(*y.shape, *x.shape), y.net)
