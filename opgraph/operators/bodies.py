"""A Python function of tensor code, as an operator's shape rule and lowering."""

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from opgraph.dims import Dim, FreeDim, free_among
from opgraph.dtypes import FLOAT32, is_float
from opgraph.errors import DefinitionError, Error
from opgraph.ir import NotYetKnown, Tensor
from opgraph.math import asarray
from opgraph.schema import TensorSpec
from opgraph.schema.ports import Ports
from opgraph.sizes import concrete, is_concrete
from opgraph.tensor_code import Blob, Trace
from opgraph.tensor_code.builder import building
from opgraph.tensor_code.tracing import spec_of

_SAMPLE_SIZES = 1, 2, 6, 48, 96


class Body(NamedTuple):
    code: Callable[..., Any]
    ports: Ports | None = None
    is_elementwise: bool = False

    def lower(self, inputs: Sequence[Tensor], args: Mapping[str, Any]) -> list[Any]:
        """A tensor for each result, or None where the code gives that."""
        trace, results = self._run(list(map(spec_of, inputs)), inputs, args)
        return [None if y is None else trace.tensors[str(y)] for y in results]

    def infer(self, inputs: Sequence[Any], args: Mapping[str, Any]) -> list[Any]:
        """A spec for each result. Inputs without a spec give results without one."""
        try:
            trace, results = self._run(inputs, None, args)
        except Error:
            if sampled := self._sampled(inputs, args):
                return sampled
            raise
        if not results or any(y is None for y in results):
            raise DefinitionError("its function must return a tensor, or a tuple of them, but None came")
        return [trace.spec(y) for y in results]

    def needs_numbers(self, inputs: Sequence[TensorSpec], args: Mapping[str, Any]) -> bool:
        """Whether the code looks at the values of these inputs' free sizes."""
        try:
            self._run(inputs, None, args)
        except Error:
            return True
        return False

    def _run(self, specs: Sequence[Any], tensors: Sequence[Tensor] | None, args: Any) -> tuple[Trace, list[Any]]:
        """While a step is planned, a free size is a `Size`.

        Code that fails on that is run again with an `int`, and then each size needs a plan of its own.
        """
        if not is_concrete(*(spec.shape for spec in specs if spec)):
            with contextlib.suppress(Error):
                return self._trace(specs, tensors, args)
            specs = [replace(spec, shape=concrete(spec.shape)) for spec in specs]
        return self._trace(specs, tensors, args)

    def _trace(self, specs: Sequence[Any], tensors: Sequence[Tensor] | None, args: Any) -> tuple[Trace, list[Any]]:
        trace = Trace(tensors is not None, self.is_elementwise)
        names = self.ports.labels(len(specs)) if self.ports else [f"x{i}" for i in range(len(specs))]
        inputs = [trace.given(name, specs[i], tensors[i] if tensors else None) for i, name in enumerate(names)]
        first_float = next((spec.dtype for spec in specs if spec and is_float(spec.dtype)), None)

        trace.usual_float = FLOAT32 if first_float is None else first_float
        if self.is_elementwise and first_float is not None:  # its one dtype is known, so no float need be weak
            trace.default_float = first_float

        def as_result(result: Any) -> Blob:
            y: Blob = asarray(result)
            trace.spec(str(y))  # which refuses a blob of a net
            if y.is_weak and (is_float(y.dtype) or (self.is_elementwise and first_float is not None)):
                return y.astype(trace.usual_float)
            return y

        with building(trace):
            try:
                returned = self.code(*inputs, **args)
            except (Error, NotYetKnown):
                raise
            except Exception as error:
                hint = " Use the functions of og.math, not NumPy's." if "ufunc" in str(error) else ""
                raise DefinitionError(f"its function raised {type(error).__name__}: {error}.{hint}") from error
            results = returned if isinstance(returned, tuple | list) else [returned]
            return trace, [None if y is None else as_result(y) for y in results]

    def _sampled(self, inputs: Sequence[Any], args: Mapping[str, Any]) -> list[TensorSpec]:
        """Infers code that needs numbers where the net has free sizes, by running it at several. Empty if that fails.

        A size that is the same in all runs counts as fixed only if an input or an argument has it too, since it might
        differ at a size that was not tried.
        """
        free = free_among(size for spec in inputs if spec for size in spec.shape)
        if not (free and all(inputs)):
            return []
        samples = {}
        for sample in _SAMPLE_SIZES:
            with contextlib.suppress(Error):
                sized = [spec.with_shape(_at(sample, size) for size in spec.shape) for spec in inputs]
                samples[sample] = self.infer(sized, args)
        kinds = {tuple((y.ndim, y.dtype) for y in results) for results in samples.values()}
        if len(samples) < 2 or len(kinds) > 1:
            return []

        stated = [*(size for spec in inputs for size in spec.shape if size != 1), *args.values()]

        def merged(sizes: tuple[Dim, ...], name: str) -> Dim:
            """One dimension for the sizes that an axis had at the samples."""
            if len(set(sizes)) == 1 and sizes[0] in stated:
                return sizes[0]
            alike = {dim for dim in free if tuple(_at(sample, dim) for sample in samples) == sizes}
            return alike.pop() if len(alike) == 1 else FreeDim(name)

        results = []
        for position, ys in enumerate(zip(*samples.values(), strict=True)):
            axes = enumerate(zip(*(y.shape for y in ys), strict=True))
            name = f"{self.code.__name__}({inputs[0].blob})[{position}]"
            results.append(ys[0].with_shape(merged(sizes, f"{name}[{axis}]") for axis, sizes in axes))
        return results


def _at(sample: int, size: Dim) -> int:
    """The size, if each name in it stands for this number."""
    return size.scale * math.prod([sample] * len(size.names)) + size.offset if isinstance(size, FreeDim) else size
