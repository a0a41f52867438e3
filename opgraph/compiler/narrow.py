"""Computes only the part of a tensor that is read, as when a classifier reads one token of a transformer's last layer.

The gradient of such a slice is mostly zeros, which the backward pass then leaves out too.
"""

from collections.abc import Sequence

from opgraph.compiler.cuts import Cut, input_axes, part_of, query_axes, thin_cut
from opgraph.ir import Graph, Tensor, math as m
from opgraph.ir.attention import AttentionBack, K, V
from opgraph.ir.primitives.assembly import Spread, spread
from opgraph.ir.primitives.calls import CustomVjp
from opgraph.ir.primitives.elementwise import Cast
from opgraph.ir.primitives.products import Contract
from opgraph.ir.primitives.reductions import Sum
from opgraph.ir.primitives.sources import number_in
from opgraph.ir.primitives.views import Broadcast, Reshape, Slice, Transpose
from opgraph.sizes import are_same


def narrow(graph: Graph) -> Graph:
    sliced = [node.inputs[0] for node in graph.nodes if not node.is_constant and _taken(node)]
    computed = {x.serial for x in sliced if x.inputs}
    if not computed or computed.isdisjoint(graph.read_once()):
        return graph
    graph = graph.rewritten(lambda node: node.inputs[0] if isinstance(node.primitive, CustomVjp) else _past_zeros(node))
    return _only_what_is_read(graph)


def _taken(node: Tensor) -> Cut | None:
    """If the node is a thin slice, the part that it takes."""
    return thin_cut(node.primitive.region, node.inputs[0].shape) if isinstance(node.primitive, Slice) else None


def _filled(node: Tensor) -> Cut | None:
    """If the node is the gradient of a thin slice, the part that is not zeros."""
    return thin_cut(node.primitive.regions[0], node.shape) if isinstance(node.primitive, Spread) else None


def _only_what_is_read(graph: Graph) -> Graph:
    """Finds the one cut that is read of each node, from the outputs backwards. Then builds only those parts."""
    wanted: dict[Tensor, Cut | None] = dict.fromkeys(graph.outputs + graph.checks)
    narrowed: list[tuple[Tensor, Cut, Sequence[Cut | None]]] = []
    for node in reversed(graph.nodes):
        cut, input_cuts = wanted[node], [_taken(node)] * len(node.inputs)
        if cut and not _taken(node) and (axes := input_axes(node, cut.axis)):
            input_cuts = _cuts(axes, cut)
            narrowed.append((node, cut, input_cuts))
        for x, own in zip(node.inputs, input_cuts, strict=True):
            wanted[x] = own if are_same(wanted.get(x, own), own) else None

    made: dict[Tensor, Tensor] = {}
    for node, cut, cuts in reversed(narrowed):
        with node.origin.building():
            inputs = [made[x] if x in made else _part(x, own) for x, own in zip(node.inputs, cuts, strict=True)]
            made[node] = part_of(node, cut, inputs)
    slices = {node.serial: made[node.inputs[0]] for node in graph.nodes if _taken(node) and node.inputs[0] in made}
    return graph.rewritten(lambda node: slices.get(node.serial))


def _cuts(axes: Sequence[int | None], cut: Cut) -> list[Cut | None]:
    return [None if axis is None else Cut(axis, cut.span) for axis in axes]


def _part(x: Tensor, cut: Cut | None) -> Tensor:
    if cut is None:
        return x
    return x.inputs[0] if are_same(_filled(x), cut) else cut.of(x)


def _past_zeros(node: Tensor) -> Tensor | None:
    """The node, computed only on the filled part of an input, if the zeros around that part contribute nothing."""
    for position, x in enumerate(node.inputs):
        if not (filled := _filled(x)):
            continue
        for axis in range(node.ndim):
            if (axes := input_axes(node, axis)) and axes[position] == filled.axis:
                cut, cuts = Cut(axis, filled.span), _cuts(axes, filled)
                are_zero = [
                    number_in(each) == 0 or bool(part and are_same(_filled(each), part))
                    for each, part in zip(node.inputs, cuts, strict=True)
                ]
                if _stays_zero(node, are_zero):
                    part = part_of(node, cut, list(map(_part, node.inputs, cuts)))
                    return spread(part, cut.region(node.shape), node.shape)
        if summed := _summed_axes(node, position, filled.axis):
            return node.primitive(*map(_part, node.inputs, _cuts(summed, filled)))
    return None


def _stays_zero(node: Tensor, are_zero: list[bool]) -> bool:
    primitive = node.primitive
    if primitive in (m.add, m.subtract, m.where):
        return all(are_zero[-2:])
    if primitive is m.multiply or isinstance(primitive, Contract):
        return any(are_zero)
    is_linear = isinstance(primitive, Cast | Sum | Transpose | Reshape | Broadcast | Slice | AttentionBack)
    return are_zero[0] and (is_linear or primitive in (m.divide, m.negative))


def _summed_axes(node: Tensor, position: int, axis: int) -> Sequence[int | None] | None:
    """If the node sums along that axis of that input, the axis of each input that runs along it."""
    match node.primitive:
        case Sum(axes=axes) if axis in axes:
            return [axis]
        case Contract(a_axes, b_axes, result_axes) if (label := (a_axes, b_axes)[position][axis]) not in result_axes:
            return [a_axes.index(label), b_axes.index(label)]
        case AttentionBack() as back if (position, axis) == (0, node.ndim - 2) and back.position in (K, V):
            return query_axes(node)
    return None
