"""Exporting an operator from its lowering.

A lowering works on sizes that are numbers. To keep a dimension free, it is traced with small, middling and large
sizes for it, and each number that differs is recognised as `scale * dimensions + offset`. Two traces fix that form
and the others must confirm it, so an operator that depends on a size in any other way is refused.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from opgraph.dims import Dim, FreeDim, Shape, free_among, known
from opgraph.errors import Error
from opgraph.formats.onnx.exporters import primitives
from opgraph.formats.onnx.exporters.builder import LONGEST_SHAPE, Builder, Inexpressible, Value
from opgraph.ir import Graph, NotYetKnown, Tensor, math as m
from opgraph.ir.primitives.checks import Check
from opgraph.ir.primitives.sources import Constant
from opgraph.ir.regions import Span
from opgraph.operators import tracing
from opgraph.schema import OpSchema, TensorSpec

_LEAST_SIZES = 2, 13, 101, 1009
_FEWEST_TRACES = 3
_MOST_FACTORS = 4
_TOO_FREE = "it needs a fixed size where there is a free one; give the inputs' sizes in `shapes`"

Sizes: TypeAlias = Mapping[str, int]


def export(
    g: Builder, schema: OpSchema, args: Any, inputs: Sequence[Value], outputs: int, wanted: Sequence[int]
) -> dict[int, str]:
    if not schema.lowering_rule:
        raise Inexpressible("its kernel is code, not a formula")
    specs = [x.spec for x in inputs]
    if schema.keeps_layout(args):
        specs = _with_dimensions_of(schema.infer(args, specs, outputs)[0], specs)
    free = sorted({name for spec in specs for size in free_among(spec.shape) for name in size.names})
    traces = list(_traces(schema, args, specs, outputs, free))
    fitter = _Fitter([sizes for sizes, _ in traces], free)
    if free and len(traces) < _FEWEST_TRACES:
        raise Inexpressible(_TOO_FREE)
    pruned = (Graph.of(trace.inputs, [trace.outputs[position] for position in wanted]) for _, trace in traces)
    first, *others = (graph.rewritten(primitives.decomposed_if_lacking) for graph in pruned)
    graphs = [graph.inputs + graph.nodes for graph in (first, *others)]
    if len({_structure(graph) for graph in graphs}) > 1:
        raise Inexpressible(_TOO_FREE)

    values: dict[Tensor, Value] = {x: Value(y, spec) for x, y, spec in zip(first.inputs, inputs, specs, strict=True)}
    counts: set[Tensor] = set()  # constants that hold free sizes
    for twins in zip(*graphs, strict=True):
        node = twins[0]
        if isinstance(node.primitive, Check):  # ONNX has nothing like it
            values[node] = values[node.inputs[0]]
        elif node not in values:
            spec = TensorSpec(fitter.fit([twin.shape for twin in twins]), node.dtype)
            given = [tuple(twin.primitive.attributes().values()) for twin in twins]
            attrs = fitter.fit(given)
            operands = [values[x] for x in node.inputs]
            if node.primitive.kind is Constant and isinstance(attrs[0], tuple) and all(x.min() > 0 for (x,) in given):
                counts.add(node)
            # A mean of nothing divides by 1, which no trace shows.
            if node.primitive is m.divide and node.inputs[1] in counts:
                operands[1] = Value(g.Max(operands[1], operands[1].number(1)), operands[1].spec)
            values[node] = primitives.export(g, node.primitive, spec, operands, attrs)
    return {position: values[y] for position, y in zip(wanted, first.outputs, strict=True)}


def _with_dimensions_of(result: TensorSpec, specs: Sequence[TensorSpec]) -> list[TensorSpec]:
    """Inputs that broadcast together may call one size by different names. This gives them the result's."""

    def renamed(shape: Shape) -> Shape:
        return tuple(size if known(size) else result.shape[axis] for axis, size in enumerate(shape, -len(shape)))

    return [replace(spec, shape=renamed(spec.shape)) if spec.ndim <= result.ndim else spec for spec in specs]


def _traces(
    schema: OpSchema, args: Any, specs: Sequence[TensorSpec], outputs: int, free: Sequence[str]
) -> Iterator[tuple[Sizes, Graph]]:
    """A trace for each choice of sizes for the `free` names that the operator takes."""
    for turn, least in enumerate(_LEAST_SIZES if free else _LEAST_SIZES[:1]):
        # Primes tell products apart, and taking turns to be the greater exposes a minimum of two dimensions.
        sizes = dict(zip(free[:: (-1) ** turn], _primes_from(least), strict=False))
        try:
            sized = [replace(spec, shape=tuple(_evaluated(size, sizes) for size in spec.shape)) for spec in specs]
            schema.infer(args, sized, outputs)
        except Error:
            continue  # the operator does not take this size
        try:
            yield sizes, tracing.trace(schema, args, sized, outputs)
        except NotYetKnown:
            raise Inexpressible("its shape depends on data") from None


def _primes_from(least: int) -> Iterator[int]:
    return (n for n in itertools.count(least) if all(n % factor for factor in range(2, math.isqrt(n) + 1)))


def _evaluated(dim: Dim, sizes: Sizes) -> int:
    return int(dim if isinstance(dim, int) else dim.scale * math.prod(sizes[name] for name in dim.names) + dim.offset)


def _structure(graph: Sequence[Tensor]) -> tuple[object, ...]:
    """The graph without its sizes. Traces must agree in this."""
    places = {node: place for place, node in enumerate(graph)}
    return tuple((node.primitive.kind, node.dtype, node.ndim, tuple(places[x] for x in node.inputs)) for node in graph)


class _Fitter:
    """Turns what each trace has in one place into one thing that holds free dimensions."""

    def __init__(self, sizes: Sequence[Sizes], free: Sequence[str]) -> None:
        self._sizes, self._free = sizes, free

    def fit(self, seen: Sequence[Any]) -> Any:
        first = seen[0]
        if isinstance(first, Span):
            return Span(*self.fit(list(map(tuple, seen))))
        if isinstance(first, tuple | list) and all(len(each) == len(first) for each in seen):
            return tuple(map(self.fit, zip(*seen, strict=True)))
        if isinstance(first, np.ndarray):
            return self._fit_array(seen)
        if all(each == first for each in seen):
            return first
        if isinstance(first, int | np.number):
            return self._fit_number(seen)
        raise Inexpressible(_TOO_FREE)

    def _fit_array(self, seen: Sequence[Any]) -> Any:
        """The array, or if it holds sizes, a flat tuple of them."""
        first = seen[0]
        if all(np.array_equal(each, first, equal_nan=True) for each in seen[1:]):
            return first
        if first.size > LONGEST_SHAPE or any(each.shape != first.shape for each in seen):
            raise Inexpressible(_TOO_FREE)
        return tuple(map(self._fit_number, zip(*(each.flat for each in seen), strict=True)))

    def _fit_number(self, seen: Sequence[Any]) -> Dim:
        if not all(float(each).is_integer() for each in seen):
            raise Inexpressible(_TOO_FREE)
        if len(set(seen)) == 1:
            return int(seen[0])
        for count in range(1, _MOST_FACTORS + 1):
            for names in itertools.combinations_with_replacement(self._free, count):
                low, high = (_evaluated(FreeDim(*names), sizes) for sizes in self._sizes[:2])
                scale = (int(seen[1]) - int(seen[0])) // (high - low or 1)
                dim = FreeDim(*names, scale=scale, offset=int(seen[0]) - scale * low)
                # NumPy rounds the Python integer to a float's own precision before it compares them.
                if all(each == _evaluated(dim, sizes) for each, sizes in zip(seen, self._sizes, strict=True)):
                    return dim
        raise Inexpressible(_TOO_FREE)
