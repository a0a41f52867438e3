"""How operators are declared, and how one that is lowered gets its gradient operator."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import pydantic

from opgraph import ir
from opgraph.dims import shapes_differ
from opgraph.dtypes import HALVES, INDICES, Array
from opgraph.errors import DefinitionError, ShapeError
from opgraph.gradients import makers
from opgraph.ir import Tensor, halves
from opgraph.operators import tracing
from opgraph.schema import REFERENCE, TUNED, Args, Kernel, OpSchema, Port, TensorSpec, registry
from opgraph.schema.op_schema import Function
from opgraph.schema.ports import Ports
from opgraph.schema.registry import GRADIENT
from opgraph.tensor_code.tracing import spec_of

_MOST_SIZES = 64


class Operator(OpSchema):
    """A schema that can also be given a lowering."""

    def lowering(self, function: Function) -> Function:
        """Registers `function(args, *tensors)`, from which every engine makes its kernel.

        Unless the operator has a gradient maker of its own, this gives it one too, for every order.
        """
        self.lowering_rule = function
        if self.differentiable and self.gradient_maker is None:
            self.gradient(makers.from_inputs, functools.cache(lambda: _derive(self)))
        return function

    def lower(self, args: Any, inputs: Sequence[Any], outputs: int, **key: Any) -> list[Any]:
        """No lowering sees float16 or bfloat16: it computes in float32, and its results are rounded once.

        Loops and branches only hand tensors on, to operators that do this themselves.
        """
        if self.holds_nets or not any(x.dtype in HALVES for x in inputs):
            return super().lower(args, inputs, outputs, **key)
        specs = self.infer(args, list(map(spec_of, inputs)), outputs)
        results = super().lower(args, list(map(halves.widened, inputs)), outputs, **key)
        return [halves.rounded(y, spec.dtype) for y, spec in zip(results, specs, strict=False)]

    def numpy_kernel(self, function: Function) -> Function:
        """For a built-in operator that no lowering can express: one kernel that serves each engine of the CPU."""
        self.kernels = {("cpu", engine): Kernel(function, None, self.owner) for engine in (TUNED, REFERENCE)}
        return function

    def infer(self, args: Any, inputs: Sequence[TensorSpec], outputs: int) -> list[TensorSpec]:
        """Arithmetic on sizes keeps its value, so a Reshape to a computed shape can be inferred."""
        specs = super().infer(args, inputs, outputs)
        is_pure = self.lowering_rule and not (self.is_random or self.is_collective or self.holds_nets)
        if not (is_pure and inputs and all(x.peek for x in inputs) and all(map(_may_hold_sizes, [*inputs, *specs]))):
            return specs
        evaluated = functools.cache(lambda: tracing.evaluate(self, args, inputs, outputs))

        def contents(position: int) -> Array | None:
            return evaluated()[position] if position < len(evaluated()) else None

        return [replace(spec, peek=functools.partial(contents, i)) for i, spec in enumerate(specs)]


def _may_hold_sizes(spec: TensorSpec) -> bool:
    is_fixed = set(map(type, spec.shape)) <= {int}
    return spec.dtype.kind in "ib" and spec.ndim <= 2 and is_fixed and spec.size <= _MOST_SIZES


def operator(
    name: str,
    *,
    doc: str = "",
    inputs: Mapping[str, str | Port],
    outputs: Mapping[str, str | Port],
    args: type[pydantic.BaseModel] = Args,
    dtypes: Iterable[Any] | None = None,
    inplace: Iterable[tuple[int, int]] = (),
    differentiable: bool = True,
) -> Operator:
    """Registers an operator. Complete it with the decorators `shape`, `gradient` and `kernel` of the result.

    Args:
        name: What nets call it.
        doc: What it computes.
        inputs: The name of each input, with its description or an `og.Port`.
        outputs: The same for the outputs.
        args: A pydantic model of its arguments.
        dtypes: What its inputs may be. They must then agree.
        inplace: (input, output) positions that its kernel allows to be one array.
        differentiable: False if it has no gradient by nature, as a comparison has none.
    """
    if not (isinstance(inputs, Mapping) and isinstance(outputs, Mapping)):
        raise DefinitionError(f"{name}: inputs and outputs are dicts from a name to a description")
    if not (isinstance(args, type) and issubclass(args, pydantic.BaseModel)):
        raise DefinitionError(f"{name}: args must be a pydantic model class, but {args!r} came")
    return registered(
        name, doc, inputs, outputs, args=args, dtypes=dtypes, inplace=inplace, differentiable=differentiable
    )


def registered(
    name: str, doc: str, inputs: Mapping[str, str | Port], outputs: Mapping[str, str | Port], **options: Any
) -> Operator:
    """With any of `OpSchema`'s options."""
    registry.add(schema := Operator(name=name, doc=doc, inputs=Ports(inputs), outputs=Ports(outputs), **options))
    return schema


def builtin(family: str, name: str, doc: str, **options: Any) -> Operator:
    return registered(name, doc, family=family, **options)


def in_place_of(*arguments: str) -> dict[str, Port]:
    """Optional inputs that give these integer arguments as tensors."""
    return {
        name: Port("In place of the argument.", dtypes=INDICES, optional=True, stands_for=name) for name in arguments
    }


def require(condition: Any, message: str) -> None:
    if not condition:
        raise ShapeError(message)


def gradient_schema(
    forward: Operator, doc: str, inputs: Mapping[str, Any], outputs: Mapping[str, Any], **options: Any
) -> Operator:
    """`<Name>Gradient`. The registry finds it through `forward`, so it is replaced along with it."""
    shared = {each: getattr(forward, each) for each in ("family", "owner", "keeps_layout", "is_collective")}
    options |= {"inputs": Ports(inputs), "outputs": Ports(outputs), "gradient_of": forward}
    return Operator(name=forward.name + GRADIENT, doc=doc, **shared, **options)


def check_gradient_fits(dy: TensorSpec, y: TensorSpec) -> None:
    fits = not shapes_differ(dy.shape, y.shape) and dy.dtype == y.dtype
    require(fits, f"the gradient {dy} must have the shape and dtype of the output, {y.bare()}")


def _gradient_inputs(forward: Operator) -> dict[str, Port]:
    """The required inputs of `forward`, then a port for its outputs' gradients: `dy`, at the next order `ddy`."""
    ports = {name: replace(port, variadic=False) for name, port in forward.inputs.items() if not port.optional}
    seeds = "dy"
    while seeds in ports:
        seeds = f"d{seeds}"
    has_fixed_inputs = len(ports) == len(forward.inputs) and not forward.inputs.variadic
    if has_fixed_inputs and len(forward.outputs) == 1 and not forward.outputs.variadic:
        return {**ports, seeds: Port("The output's gradient.")}
    return {**ports, seeds: Port("Any other inputs, then the outputs' gradients.", variadic=True)}


class _GradientCall(NamedTuple):
    """A derived gradient operator's inputs and arguments, sorted out."""

    inputs: Sequence[Any]
    """The forward operator's."""
    seeds: dict[int, Any]
    """The gradients of its outputs, by position."""
    wrt: list[int]
    output_count: int
    """How many of its outputs must be traced."""


def _derive(forward: Operator) -> Operator:
    """The gradient operator whose lowering is the derivative of the forward one's."""
    of_name, wrt_name = makers.selector_names(forward)
    selectors: dict[str, Any] = {
        of_name: (list[int], pydantic.Field([0], min_length=1, description="The outputs whose gradients are given.")),
        wrt_name: (list[int] | None, pydantic.Field(None, description="The inputs whose gradients are wanted.")),
    }
    schema = gradient_schema(
        forward,
        f"The gradient of {forward.name}, by its inputs.",
        inputs=_gradient_inputs(forward),
        outputs={"dx": Port("The gradient of each input that is wanted.", variadic=True)},
        args=pydantic.create_model(f"{forward.name}GradientArgs", __base__=forward.args, **selectors),
        output_count=lambda args, count: len(split(args, [None] * count).wrt),
    )

    def split(args: Any, inputs: Any) -> _GradientCall:
        of, wrt = getattr(args, of_name), getattr(args, wrt_name)
        require(min(of) >= 0 and len(set(of)) == len(of), f"{of_name}={of} must list distinct outputs, counted from 0")
        count = len(inputs) - len(of)
        forward.inputs.check_count("inputs before the gradients", tuple(map(str, inputs[: max(count, 0)])))
        wrt = makers.differentiable_inputs(forward, count) if wrt is None else wrt
        require(all(0 <= position < count for position in wrt), f"{wrt_name}={wrt} does not pick among {count} inputs")
        traced = forward.output_count(args, count) if forward.output_count else max(of) + 1
        return _GradientCall(inputs[:count], dict(zip(of, inputs[count:], strict=True)), wrt, traced)

    @schema.shape
    def shape(args: Any, *specs: TensorSpec, outputs: int) -> list[TensorSpec]:
        inputs, seeds, wrt, traced = split(args, specs)
        results = forward.infer(args, inputs, traced)
        for position, seed in seeds.items():
            check_gradient_fits(seed, results[position])
        return [inputs[position] for position in wrt]

    @schema.lowering
    def lowering(args: Any, *tensors: Tensor, outputs: int) -> list[Tensor]:
        inputs, seeds, wrt, traced = split(args, tensors)
        return ir.gradients(lambda *variables: forward.lower(args, variables, traced), inputs, seeds, wrt)

    return schema
