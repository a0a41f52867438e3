"""Runs tensor code outside any net: on specs, which gives a shape rule, or on tensors, which gives a lowering."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from opgraph import ir
from opgraph.dtypes import Array, as_dtype, is_float
from opgraph.errors import DefinitionError
from opgraph.schema import OperatorDef, OpSchema, Source, TensorSpec, arrays, registry
from opgraph.schema.names import Names
from opgraph.sizes import is_concrete
from opgraph.tensor_code.blob import Blob
from opgraph.tensor_code.builder import Builder, builder_among, building
from opgraph.tensor_code.inputs import Inputs, as_inputs


class Trace(Builder):
    """The builder of a function's body. It infers each operator at once, and with `lowers` it lowers it too.

    With `elementwise` it refuses whatever does not work element by element.
    """

    is_trace = True

    def __init__(self, lowers: bool, elementwise: bool = False) -> None:
        self._lowers, self._elementwise, self._names = lowers, elementwise, Names()
        self._specs: dict[str, TensorSpec | None] = {}
        self.tensors: dict[str, ir.Tensor] = {}

    def given(self, name: str, spec: TensorSpec | None, tensor: ir.Tensor | None = None) -> Blob:
        blob = Blob(name, self)
        self._names.taken.add(name)
        self._specs[str(blob)] = spec and spec.of_blob(str(blob), spec.peek)
        if tensor is not None:
            self.tensors[str(blob)] = tensor
        return blob

    def spec(self, blob: str) -> TensorSpec | None:
        if blob not in self._specs:
            raise DefinitionError(f"it reads the blob {blob!r} of a net, but may read only its own inputs")
        return self._specs[blob]

    def constant(self, value: Any, dtype: DTypeLike | None = None) -> Blob:
        if is_concrete(tuple(value) if isinstance(value, list) else value):
            tensor = ir.constant(arrays.clean("a constant", value, None if dtype is None else as_dtype(dtype)))
        else:
            tensor = ir.constant(value, np.int64).astype(dtype or np.int64)
        self._check_elementwise("an array", not tensor.ndim)
        return self.given(self._names.fresh("constant"), spec_of(tensor), tensor)

    def add(self, type: str, inputs: Inputs = (), outputs: int | None = None, **args: Any) -> Any:
        with OperatorDef(type=type, source=Source.of_caller()).blamed():
            schema = registry[type]
            names, remaining = as_inputs(self, schema, inputs, args)
            parsed, specs = schema.parse_args(remaining), list(map(self.spec, names))
            _check_can_be_part(schema, remaining)
            self._check_elementwise("it", schema.keeps_layout(parsed) or type == "FillLike")
            count = schema.default_output_count(parsed, specs) if outputs is None else outputs
            known = [spec for spec in specs if spec is not None]
            results = schema.infer(parsed, known, count) if len(known) == len(specs) else [None] * count
            tensors = self._lowered(schema, parsed, names, count) if self._lowers else [None] * count
        blobs = [self.given(self._names.fresh(type), results[i], tensors[i]) for i in range(count)]
        return blobs[0] if count == 1 else tuple(blobs)

    def _lowered(self, schema: OpSchema, args: Any, inputs: tuple[str, ...], count: int) -> list[ir.Tensor]:
        """The trace is differentiated as one graph, so a port that passes no gradient must stop it in that graph."""

        def passing(x: ir.Tensor, has_gradient: bool) -> ir.Tensor:
            return x if has_gradient or not is_float(x.dtype) or x.is_constant else ir.stop_gradient(x)

        tensors = [passing(self.tensors[x], schema.inputs.at(i).carries_gradient) for i, x in enumerate(inputs)]
        results = enumerate(schema.lower(args, tensors, count))
        return [passing(y, schema.differentiable and schema.outputs.at(i).carries_gradient) for i, y in results]

    def _check_elementwise(self, what: str, holds: bool) -> None:
        if self._elementwise and not holds:
            raise DefinitionError(f"{what} is more than a formula of single elements: use @og.function")


def spec_of(x: ir.Tensor) -> TensorSpec:
    return TensorSpec(x.shape, x.dtype, peek=functools.partial(ir.sizes_in, x))


def _check_can_be_part(schema: OpSchema, args: Any) -> None:
    has_own_maker = schema.gradient_maker and not (schema.family or schema.gradient_operator)
    obstacles = {
        "has a kernel of its own": not schema.lowering_rule,
        "has a gradient maker of its own": has_own_maker,
        "draws random numbers": schema.draws(args),
        "is a collective": schema.is_collective,
        "holds a net": schema.holds_nets,
    }
    for obstacle, applies in obstacles.items():
        if applies:
            raise DefinitionError(f"it {obstacle}, so it cannot be part of another operator: add it to the net")


def also_on_arrays(function: Callable[..., Any]) -> Callable[..., Any]:
    """Lets a function of blobs also run at once and give arrays, when it gets no blob and no builder is active."""

    @functools.wraps(function)
    def wrapper(*args: Any, **keywords: Any) -> Any:
        if net := builder_among([*args, *keywords.values()]):
            with building(net):
                return function(*args, **keywords)
        trace = Trace(lowers=True)
        with building(trace):
            results = function(*args, **keywords)

        def value(blob: Blob) -> Array:
            return np.array(ir.value_of(trace.tensors[str(blob)]))

        return type(results)(map(value, results)) if isinstance(results, list | tuple) else value(results)

    return wrapper
