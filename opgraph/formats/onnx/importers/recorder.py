"""The net under construction as a builder of tensor code, which lets converters write loops and branches."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from opgraph import tensor_code
from opgraph.errors import FormatError
from opgraph.formats.onnx.importers.builder import Builder
from opgraph.net.control_flow import Recorded
from opgraph.schema import TensorSpec, arrays, registry
from opgraph.tensor_code import Blob, Inputs, as_inputs, as_names


class Recorder(tensor_code.Builder):
    def __init__(self, builder: Builder) -> None:
        self._builder = builder

    def blob(self, name: str) -> Blob:
        return Blob(name, self)

    def spec(self, blob: str) -> TensorSpec:
        return self._builder.specs[str(blob)]

    def constant(self, value: Any, dtype: Any = None) -> Blob:
        return self.blob(self._builder.constant(arrays.clean("a constant", value, dtype)))

    def add(self, type: str, inputs: Inputs = (), outputs: Any = None, **args: Any) -> Any:
        schema = registry[type]
        sources, remaining = as_inputs(self, schema, inputs, args)
        if outputs is None:
            outputs = schema.default_output_count(schema.parse_args(remaining), list(map(self.spec, sources)))
        results = self._builder.add(
            type, sources, outputs if isinstance(outputs, int) else as_names(outputs), remaining
        )
        return self.blob(results[0]) if len(results) == 1 else tuple(map(self.blob, results))

    def fresh_blob(self, stem: str, spec: TensorSpec | None = None) -> Blob:
        name = self._builder.names.fresh(stem)
        if spec:
            self._builder.specs[name] = spec
        return self.blob(name)

    @contextlib.contextmanager
    def recording(self) -> Iterator[Recorded]:
        outer, recorded = self._builder.ops, Recorded([], [])
        self._builder.ops = recorded.ops
        try:
            yield recorded
        finally:
            self._builder.ops = outer
        if any(blob in self._builder.values for op in recorded.ops for blob in op.outputs):
            raise FormatError("statistics cannot be trained inside a loop or a branch")

    def only_float(self) -> None:
        """A file has no weak values."""

    def restore_point(self) -> Callable[[], None]:
        return lambda: None
