"""Exporting an operator from its lowering, which is traced with free sizes, as for a plan."""

import itertools
import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from opgraph.dims import Dim, FreeDim, Shape, free_among, known
from opgraph.errors import Error
from opgraph.formats.onnx.exporters import primitives
from opgraph.formats.onnx.exporters.builder import Builder, Inexpressible, Value
from opgraph.ir import Graph, NotYetKnown, math as m
from opgraph.ir.primitives.checks import Check
from opgraph.ir.primitives.sources import Sizes, Table
from opgraph.operators import tracing
from opgraph.operators.functions import FunctionOperator
from opgraph.operators.signatures import values_of
from opgraph.schema import OpSchema, TensorSpec
from opgraph.sizes import Scope, Size, Values
from opgraph.sizes.expressions import Call, Guard

_TYPICAL = 5040  # large, and with many divisors
_LARGEST = 2**24  # a guard that holds up to here is taken to hold always
_TOO_FREE = "it needs a fixed size where there is a free one; give the inputs' sizes in `shapes`"


def export(
    g: Builder, schema: OpSchema, args: Any, inputs: Sequence[Value], outputs: int, wanted: Sequence[int]
) -> dict[int, str]:
    if not schema.lowering_rule:
        raise Inexpressible("its kernel is code, not a formula")
    specs = [x.spec for x in inputs]
    if isinstance(schema, FunctionOperator) and schema.body.needs_numbers(specs, values_of(args, schema)):
        raise Inexpressible(_TOO_FREE)
    # A gradient sums over the axes that were broadcast, which it could not see once their names were merged.
    sums_broadcasts = schema.gradient_of and len(inputs) > 2
    if schema.keeps_layout(args) and not sums_broadcasts:
        specs = _with_dimensions_of(schema.infer(args, specs, outputs)[0], specs)
    tracer = _Tracer(schema, args, specs, outputs)
    graph = tracer.trace(wanted)
    values = {x: Value(y, spec) for x, y, spec in zip(graph.inputs, inputs, specs, strict=True)}
    for node in graph.nodes:
        primitive, operands = node.primitive, [values[x] for x in node.inputs]
        if isinstance(primitive, Check):  # ONNX has nothing like it
            values[node] = operands[0]
            continue
        if primitive.kind is Table:
            raise Inexpressible(_TOO_FREE)
        if primitive is m.divide and isinstance(node.inputs[1].primitive, Sizes):  # a mean of nothing divides by 1
            operands[1] = Value(g.Max(operands[1], operands[1].number(1)), operands[1].spec)
        attributes = primitive.arguments if isinstance(primitive, Sizes) else tuple(primitive.attributes().values())
        spec = TensorSpec(tracer.named(node.shape), node.dtype)
        values[node] = primitives.export(g, primitive, spec, operands, tracer.named(attributes))
    return {position: values[y] for position, y in zip(wanted, graph.outputs, strict=True)}


def _with_dimensions_of(result: TensorSpec, specs: Sequence[TensorSpec]) -> list[TensorSpec]:
    """Inputs that broadcast together may call one size by different names. This gives them the result's."""

    def renamed(shape: Shape) -> Shape:
        return tuple(size if known(size) else result.shape[axis] for axis, size in enumerate(shape, -len(shape)))

    return [replace(spec, shape=renamed(spec.shape)) if spec.ndim <= result.ndim else spec for spec in specs]


class _Tracer:
    def __init__(self, schema: OpSchema, args: Any, specs: Sequence[TensorSpec], outputs: int) -> None:
        self._schema, self._args, self._specs, self._outputs = schema, args, specs, outputs
        names = sorted({name for spec in specs for dim in free_among(spec.shape) for name in dim.names})
        self._scope = Scope(settles=False)
        self._sizes = {name: self._scope.input(_TYPICAL * (number + 1)) for number, name in enumerate(names)}
        self._dims: dict[int, Dim] = {number: FreeDim(name) for number, name in enumerate(names)}

    def trace(self, wanted: Sequence[int]) -> Graph:
        specs = self._sized(self._sizes)
        try:
            self._schema.infer(self._args, specs, self._outputs)
            whole = tracing.trace(self._schema, self._args, specs, self._outputs)
        except NotYetKnown:
            raise Inexpressible("its shape depends on data") from None
        except Error:
            raise Inexpressible(_TOO_FREE) from None
        graph = Graph.of(whole.inputs, [whole.outputs[position] for position in wanted])
        graph = graph.rewritten(primitives.decomposed_if_lacking)
        self._check_guards()
        return graph

    def _sized(self, sizes: Mapping[str, int]) -> list[TensorSpec]:
        def sized(dim: Dim) -> int:
            if not isinstance(dim, FreeDim):
                return dim
            return dim.scale * math.prod(sizes[name] for name in dim.names) + dim.offset

        return [replace(spec, shape=tuple(map(sized, spec.shape))) for spec in self._specs]

    def _check_guards(self) -> None:
        """A file has no guards, so each must hold at all sizes that the operator takes: the small and the large."""
        steps = list(self._scope.steps)
        for guard in (step for step in steps if isinstance(step, Guard) and step.excluded):
            is_a_remainder = len(guard.size.terms) > 1 and max(map(max, guard.size.terms)) >= len(self._sizes)
            if is_a_remainder:
                raise Inexpressible(_TOO_FREE)
        for trial in itertools.product([2, 3, _TYPICAL + 1, _LARGEST], repeat=min(len(self._sizes), 3)):
            sizes = dict(zip(self._sizes, itertools.cycle(trial), strict=False))
            try:
                self._schema.infer(self._args, self._sized(sizes), self._outputs)
            except Error:
                continue
            if not _hold(steps, list(sizes.values())):
                raise Inexpressible(_TOO_FREE)

    def named(self, thing: Any) -> Any:
        """A shape or an attribute, with a free dimension for each `Size` in it."""
        if isinstance(thing, tuple):
            return tuple.__new__(type(thing), map(self.named, thing))  # a named tuple keeps its class
        if not isinstance(thing, Size):
            return thing
        return sum(factor * math.prod(map(self._dim, term)) for term, factor in thing.terms.items())

    def _dim(self, variable: int) -> Dim:
        if variable not in self._dims:
            calls = (x for x in self._scope.steps if isinstance(x, Call) and x.function is operator.floordiv)
            division = next((step for step in calls if (variable,) in step.results.terms), None)
            if division is None:
                raise Inexpressible(_TOO_FREE)
            self._dims[variable] = operator.floordiv(*self.named(division.arguments))
        return self._dims[variable]


def _hold(steps: Sequence[Guard | Call], inputs: list[int]) -> bool:
    """Whether the guards' bounds hold. A value that one excludes, such as a size of 1, is nothing special in ONNX."""
    values = Values(inputs)
    for step in steps:
        if isinstance(step, Call):
            results = step.function(*(values[each] for each in step.arguments))
            inputs += results if isinstance(results, tuple) else [results]
        elif not step.low <= values[step.size] <= step.high:
            return False
    return True
