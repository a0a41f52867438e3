"""The first pass: from operators on named blobs to one graph of lazy tensors."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from opgraph.errors import DefinitionError, ShapeError
from opgraph.kernels import lazy, mpi
from opgraph.kernels.known import NotYetKnown, value_of
from opgraph.kernels.lazy import Tensor, random
from opgraph.kernels.work import ArraySlot, Call
from opgraph.runtime import blocked, engines
from opgraph.runtime.engines import Options, Origin
from opgraph.schema import PLAIN, Kernel, OperatorDef, OpSchema, TensorSpec, kernel_parameters, registry
from opgraph.schema.dims import known

RANDOM_KEY = "@random key"
"""The input that random operators draw from."""

MOST_BYTES = 2**46


class Scheduled(NamedTuple):
    """An operator that is to run."""

    position: int | None
    op: OperatorDef
    stream: int = 0
    """How many random operators come before it in the net."""


class Stored(NamedTuple):
    """A blob's value: its storage, and what that means."""

    tensor: Tensor
    spec: TensorSpec

    @property
    def logical(self) -> Tensor:
        return blocked.to_logical(self.tensor, self.spec)


class Lowering:
    def __init__(self, blobs: dict[str, Stored], options: Options) -> None:
        self.blobs, self.options = blobs, options
        self.checks: list[Tensor] = []
        """Checks that must run though nothing reads them."""
        self.origins: list[Origin] = []
        self._checked: set[str] = set()
        self._bypass = engines.bypassed(options)

    def add(self, index: int | None, op: OperatorDef, stream: int) -> bool:
        """Lowers one operator, or returns False if its shapes depend on data that is still to be computed."""
        origin = Origin(index, op)
        try:
            with op.blamed(index):
                outputs = self._lower(origin, stream)
        except NotYetKnown:
            return False
        # What no operator wrote is checked by its first reader, so that bad data is not blamed on a layer.
        unchecked = [blob for blob in dict.fromkeys(op.inputs) if blob not in self._checked]
        checks = self._finite("input", unchecked)
        self.blobs.update(zip(op.outputs, outputs, strict=True))
        checks += self._finite("output", op.outputs)
        self.checks += checks
        self.origins.append(origin)
        claim([*(output.tensor for output in outputs), *checks], origin)
        return True

    def _finite(self, side: str, blobs: Sequence[str]) -> list[Tensor]:
        mode = self.options.check_finite
        floats = [blob for blob in blobs if mode and self.blobs[blob].spec.dtype.kind == "f"]
        self._checked.update(floats)
        checks = []
        for blob in floats:
            x = self.blobs[blob].logical
            largest = math.inf if mode == "nan" else float(np.finfo(x.dtype).max)
            checks.append(lazy.checked(x, -largest, largest, f"{side} {blob!r}"))
        return checks

    def _random_key(self, stream: int, per_rank: bool) -> Tensor:
        rank = mpi.current_world().rank if per_rank else 0
        return random.derive(self.blobs[RANDOM_KEY].tensor, stream + (rank << 32))

    def _lower(self, origin: Origin, stream: int) -> list[Stored]:
        op, schema = origin.op, registry[origin.op.type]
        args, inputs = schema.parse_args(op.args), [self.blobs[blob] for blob in op.inputs]
        specs = [_labelled(blob, x) for blob, x in zip(op.inputs, inputs, strict=True)]
        results = schema.infer(args, specs, len(op.outputs))
        for spec in results:
            _check_size(spec)
        kernel = engines.choose(origin, args, specs, self.options, self._bypass)
        image = results[0]
        on_storage = image.layout != PLAIN and kernel.is_lowering and schema.keeps_layout(args)
        origin.layout = image.layout
        origin.reordered = [
            (str(x.blob), x.layout) for x in specs if x.layout not in (PLAIN, image.layout if on_storage else PLAIN)
        ]
        if on_storage:
            tensors = [
                x.tensor
                if (x.spec.layout, x.spec.shape) == (image.layout, image.shape)
                else blocked.to_storage(x.logical, image)
                for x in inputs
            ]
        else:
            tensors = [x.logical for x in inputs]
        if kernel.is_lowering:
            key = {"key": self._random_key(stream, schema.differs_by_rank(args))} if schema.is_random else {}
            outputs = schema.apply(kernel.function, args, tensors, len(op.outputs), **key)
        else:
            outputs = _call(schema, kernel, args, tensors, results)
        store = blocked.with_zero_padding if on_storage else blocked.to_storage
        stored = [
            Stored(store(y, spec), replace(spec, peek=None))
            for y, spec in zip(outputs[: len(op.outputs)], results, strict=False)
        ]
        for y, spec in stored:
            if (y.shape, y.dtype) != (blocked.storage_shape(spec), spec.dtype):
                raise DefinitionError(f"its shape rule gives {spec}, but it computes {TensorSpec(y.shape, y.dtype)}")
        return stored


def claim(tensors: Sequence[Tensor], origin: Origin) -> None:
    """Marks the new nodes behind these tensors as coming from `origin`."""
    for node in lazy.ancestors(tensors, stop=lambda node: node.origin is not None):
        node.origin = origin
        if node.op == "check":
            node.attrs = (*node.attrs[:2], _naming_blobs(node.attrs[2], origin.op))


def _naming_blobs(text: str, op: OperatorDef) -> str:
    schema = registry[op.type]
    while schema.gradient_of:  # a gradient operator's inputs begin with the forward one's
        schema = schema.gradient_of
    blobs = dict(zip(schema.inputs, op.inputs, strict=False))
    return re.sub(r"\{(\w+)\}", lambda port: repr(blobs[port[1]]) if port[1] in blobs else port[0], text)


def _labelled(blob: str, x: Stored) -> TensorSpec:
    def peek() -> Any:
        return value_of(blocked.to_logical(lazy.constant(value_of(x.tensor)), x.spec))

    return replace(x.spec, blob=blob, peek=peek)


def _check_size(spec: TensorSpec) -> None:
    if not known(*spec.shape):
        raise DefinitionError(f"its shape rule gives {spec}; a size that depends on data comes from `spec.value`")
    if spec.size * spec.dtype.itemsize > MOST_BYTES:
        raise ShapeError(f"its output {spec} is past the limit of {MOST_BYTES >> 40} TiB")


def _call(schema: OpSchema, kernel: Kernel, args: Any, inputs: list[Tensor], results: list[TensorSpec]) -> list[Tensor]:
    """A kernel over arrays. An output starts as the input that it may overwrite, or else as zeros."""
    shared: dict[int, int] = {}
    for source, target in sorted(schema.inplace):
        fits = source < len(inputs) and target < len(results)
        free = fits and source not in shared and target not in shared.values()
        if free and (inputs[source].shape, inputs[source].dtype) == (results[target].shape, results[target].dtype):
            shared[source] = target
    initial = [lazy.full(spec.shape, 0, spec.dtype) for spec in results]
    for source, target in shared.items():
        initial[target] = inputs[source]
    others = [position for position in range(len(inputs)) if position not in shared]
    written = [ArraySlot(len(others) + position) for position in range(len(results))]
    read = [written[shared[i]] if i in shared else ArraySlot(others.index(i)) for i in range(len(inputs))]
    values = {name: _hashable(value) for name, value in args}
    bound = kernel_parameters.bind(schema, kernel.function, read, written, values)
    call = Call(kernel.function, tuple(bound.positional), tuple(bound.keywords.items()))
    node = Tensor("call", [*(inputs[position] for position in others), *initial], (), bool, call, len(initial))
    return [Tensor("output", [node], y.shape, y.dtype, position) for position, y in enumerate(initial)]


def _hashable(value: Any) -> Any:
    return tuple(map(_hashable, value)) if isinstance(value, list | tuple) else value
