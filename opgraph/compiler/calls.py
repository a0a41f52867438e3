"""An operator as one call over arrays: of a user's kernel, or of the interpreter, which is the reference engine."""

from collections.abc import Sequence
from typing import Any

from opgraph import ir
from opgraph.dims import fixed
from opgraph.dtypes import INT64, Array
from opgraph.ir import Graph, Tensor, halves
from opgraph.ir.primitives.calls import ArraySlot, Call
from opgraph.ir.primitives.sources import Unset
from opgraph.schema import Kernel, OpSchema, TensorSpec, kernel_parameters


def call_kernel(
    schema: OpSchema, kernel: Kernel, args: Any, inputs: list[Tensor], results: list[TensorSpec], counts: bool
) -> list[Tensor]:
    """The outputs, and last, if the kernel `counts`, the count that it returns.

    An output starts as the input that it may overwrite, or else as zeros. numba has no 16-bit floats,
    so a kernel gets float32 in their place, as a lowering does.
    """
    dtypes = [spec.dtype for spec in results]
    inputs, results = list(map(halves.widened, inputs)), [spec.widened() for spec in results]
    shared: dict[int, int] = {}  # for each input that is overwritten, the output that does so
    initial = [ir.full(fixed(spec.shape), 0, spec.dtype) for spec in results]
    for source, target in sorted(schema.inplace):
        if source in shared or target in shared.values() or source >= len(inputs) or target >= len(results):
            continue
        if (inputs[source].shape, inputs[source].dtype) == (initial[target].shape, initial[target].dtype):
            shared[source], initial[target] = target, inputs[source]
    others = [position for position in range(len(inputs)) if position not in shared]
    written = [ArraySlot(len(others) + position) for position in range(len(results))]
    read = [written[shared[i]] if i in shared else ArraySlot(others.index(i)) for i in range(len(inputs))]
    values = {name: _frozen(value) for name, value in args}
    bound = kernel_parameters.bind(schema, kernel.function, read, written, values)
    if counts:
        initial.append(ir.constant(0, INT64))
    call = Call(kernel.function, len(initial), tuple(bound.positional), tuple(bound.keywords.items()), counts)
    outputs = call.results([inputs[position] for position in others], initial)
    return [*map(halves.rounded, outputs, dtypes), *outputs[len(dtypes) :]]


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value


def call_interpreter(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> list[Tensor]:
    """The same outputs, with what lies between them and the inputs hidden from every pass."""
    if all(y.is_constant for y in outputs):  # computed now, since a later shape may depend on them
        return [ir.constant(ir.sizes_in(y), y.dtype) for y in outputs]
    graph = Graph.of(list(dict.fromkeys(inputs)), outputs)

    def interpret(*arrays: Array) -> None:
        given, results = arrays[: len(graph.inputs)], arrays[len(graph.inputs) :]
        for y, value in zip(results, ir.interpret(graph, given), strict=True):
            y[...] = value

    call = Call(interpret, len(outputs), tuple(map(ArraySlot, range(len(graph.inputs) + len(outputs)))))
    return call.results(graph.inputs, [Unset(y.shape, y.dtype)() for y in outputs])
