"""Everything that is registered for one operator."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, TypeVar

import pydantic

from opgraph.dtypes import HALVES, as_dtype, is_among, is_float
from opgraph.errors import DefinitionError, ShapeError
from opgraph.schema import arguments
from opgraph.schema.arguments import Args
from opgraph.schema.definitions import OperatorDef, Owner, SubNet
from opgraph.schema.ports import Ports
from opgraph.schema.tensor_spec import PLAIN, Layout, TensorSpec

Function = TypeVar("Function", bound=Callable[..., Any])

TUNED, REFERENCE = "tuned", "reference"
ENGINES: dict[str, tuple[str, ...]] = {}
"""By device, the engines that run any operator with a lowering. `kernels/backends.py` fills it in."""


@dataclass(frozen=True)
class Kernel:
    """A function that fills an operator's outputs, which are arrays."""

    function: Callable[..., Any]
    declines: Callable[..., str | None] | None
    owner: Owner


@dataclass(eq=False, kw_only=True, repr=False)
class OpSchema:
    """An operator's ports, arguments, shape rule, gradient maker and kernels. See `og.operator`."""

    revision: ClassVar[int] = 0
    """Counts changes to any schema, so that plans made before one are dropped."""

    name: str
    doc: str
    inputs: Ports
    outputs: Ports
    args: type[pydantic.BaseModel] = Args
    dtypes: Collection[Any] | None = None
    inplace: Collection[tuple[int, int]] = ()
    differentiable: bool = True
    owner: Owner = field(default_factory=Owner.of_caller)
    family: str | None = None
    """For a built-in operator, its section in the reference."""
    gradient_of: OpSchema | None = None
    keeps_layout: Callable[[Any], bool] = lambda args: False
    """Whether, with these arguments, it works element by element and so on storage in any layout."""
    first_output_alone: Callable[[OperatorDef], OperatorDef] | None = None
    """A simpler operator, which reads fewer inputs, for when no other output is wanted."""
    output_count: Callable[..., int] | None = None
    """From the arguments and the number of inputs, how many outputs there are if the user does not say."""
    is_collective: bool = False
    """Whether every MPI rank must run it. An init net then runs it even if the workspace has its outputs."""
    holds_nets: bool = False
    """If so, some arguments are sub-nets, and its lowering takes a `lower_net`."""
    chosen_net: Callable[..., SubNet] | None = None
    """For a branch: from the arguments and the inputs' specs, the sub-net that its first input's contents pick."""
    refuses_halves: str | None = None
    """Why it takes no float16 or bfloat16, though it takes float32."""
    is_random: bool = False
    """If so its lowering takes a `key`."""
    random_if: str | None = None
    """For a random operator: the argument, such as `dropout`, that must be nonzero for it to draw numbers."""
    differs_by_rank: Callable[[Any], bool] = lambda args: True
    """Whether, with these arguments, each MPI rank draws other random numbers."""

    # The decorators register these.
    shape_rule: Callable[..., Any] | None = field(default=None, init=False)
    lowering_rule: Callable[..., Any] | None = field(default=None, init=False)
    gradient_maker: Callable[..., Any] | None = field(default=None, init=False)
    gradient_operator: Callable[[], OpSchema] | None = field(default=None, init=False)
    kernels: dict[tuple[str, str], Kernel] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        name, self.inplace = self.name, frozenset(self.inplace)
        self.dtypes = None if self.dtypes is None else tuple(as_dtype(dtype).name for dtype in self.dtypes)
        if reserved := {"name", "engine", "inputs", "outputs", "type"} & self.args.model_fields.keys():
            raise DefinitionError(f"{name}: an argument cannot be called {reserved.pop()!r}, as `net.add` takes that")
        if not self.outputs.fewest:
            raise DefinitionError(f"{name}: an operator needs at least one output")
        for source, target in self.inplace:
            if not (0 <= source < len(self.inputs) and 0 <= target < len(self.outputs)):
                raise DefinitionError(f"{name}: the in-place pair {source, target} is not an (input, output) position")

    def shape(self, rule: Function) -> Function:
        """Registers `rule(args, *input_specs)`, which returns a TensorSpec for each output."""
        try:
            inspect.signature(rule).bind_partial("args", *range(self.inputs.fewest))
        except TypeError:
            raise DefinitionError(f"{self.name}: its shape rule must take (args, {self.inputs})") from None
        self.shape_rule = rule
        OpSchema.revision += 1
        return rule

    def gradient(self, maker: Function, operator: Callable[[], OpSchema] | None = None) -> Function:
        """Registers `maker(g)`, which emits operators by `g.op` and returns a gradient for each input.

        `operator()` gives the one named `<name>Gradient`. Each order has a next one, so they are made on demand.
        """
        self.gradient_maker, self.gradient_operator = maker, operator
        return maker

    def kernel(
        self, device: str = "cpu", engine: str = TUNED, declines: Callable[..., str | None] | None = None
    ) -> Callable[[Function], Function]:
        """Registers `function(*inputs, *outputs, *arguments)`: `@numba.njit`, `@cuda.jit` or plain NumPy code.

        `declines(args, *input_specs)` may return a reason to leave the operator to the next engine.
        """
        if not isinstance(device, str) or device not in ENGINES:
            raise DefinitionError(
                f"{self.name}: write @op.kernel(device=...) with one of {tuple(ENGINES)}, not {device!r}"
            )
        if self.family and engine in (*ENGINES[device], REFERENCE):
            raise DefinitionError(f"{self.name} is built in: give your kernel an engine name of its own")

        def register(function: Function) -> Function:
            owner, earlier = Owner.of_caller(), self.kernels.get((device, engine))
            other = earlier.owner if earlier else self.owner
            replaces = earlier or (self.lowering_rule and engine in (*ENGINES[device], REFERENCE))
            if replaces and not owner.is_same_as(other):
                raise DefinitionError(
                    f"{self.name} has a {device} kernel on engine {engine!r} already, from module {other.module!r}: "
                    "give yours another engine name"
                )
            self.kernels[device, engine] = Kernel(function, declines, owner)
            OpSchema.revision += 1
            return function

        return register

    def takes_floats(self, position: int, args: Mapping[str, Any]) -> bool:
        port = self.inputs.at(position)
        if port.floats_if:
            return bool(args.get(port.floats_if))
        allowed = port.dtypes or self.dtypes
        return allowed is None or any(is_float(as_dtype(dtype)) for dtype in allowed)

    def draws(self, args: Mapping[str, Any]) -> bool:
        """Whether it draws random numbers with these arguments."""
        return self.is_random and (self.random_if is None or bool(args.get(self.random_if)))

    def parse_args(self, given: Mapping[str, Any]) -> Any:
        return arguments.parse(self.args, given)

    def validate(self, op: OperatorDef) -> OperatorDef:
        """Checks the counts and the arguments, and returns `op` with the arguments as plain data."""
        self.inputs.check_count("inputs", op.inputs)
        self.outputs.check_count("outputs", op.outputs)
        if len(set(op.outputs)) < len(op.outputs):
            raise DefinitionError(f"two outputs have one name: {list(op.outputs)}")
        return op.model_copy(update={"args": arguments.as_data(self.parse_args(op.args))})

    def default_output_count(self, args: Any, inputs: Sequence[TensorSpec | None]) -> int:
        return self.output_count(args, len(inputs)) if self.output_count else self.outputs.fewest

    def updated_blob(self, position: int, inputs: Sequence[str]) -> str | None:
        """The input that the output at `position` overwrites by default."""
        port = self.outputs.at(position).updates
        return dict(zip(self.inputs, inputs, strict=False)).get(port) if port else None

    def implied_updates(self, args: Any, inputs: Sequence[str], outputs: Sequence[str]) -> tuple[str, ...]:
        """The state that follows `outputs`, which is written though the user did not list it."""
        if getattr(args, "is_test", False):
            return ()
        updated = []
        for position in range(len(outputs), len(self.outputs)):
            if not (blob := self.updated_blob(position, inputs)):
                break
            updated.append(blob)
        return tuple(updated)

    def lower(self, args: Any, inputs: Sequence[Any], outputs: int, **key: Any) -> list[Any]:
        assert self.lowering_rule
        return self.apply(self.lowering_rule, args, inputs, outputs, **key)

    def apply(
        self, function: Callable[..., Any], args: Any, inputs: Sequence[Any], outputs: int, **extra: Any
    ) -> list[Any]:
        """Calls a shape rule or a lowering. If the outputs are variadic, it is told how many are wanted."""
        if self.outputs.variadic:
            extra["outputs"] = outputs
        results = function(args, *inputs, **extra)
        return list(results) if isinstance(results, list | tuple) else [results]

    def infer(self, args: Any, inputs: Sequence[TensorSpec], outputs: int) -> list[TensorSpec]:
        """The specs of all outputs, of which there are at least `outputs`."""
        if self.shape_rule is None:
            raise DefinitionError("it has no shape rule; register one with @op.shape")
        self._check_dtypes(inputs)
        plain = [spec if spec.layout == PLAIN else replace(spec, layout=PLAIN) for spec in inputs]
        specs = self.apply(self.shape_rule, args, plain, outputs)
        if not all(isinstance(spec, TensorSpec) for spec in specs):
            raise DefinitionError(f"its shape rule must return a TensorSpec for each output, but gave {specs}")
        if len(specs) < outputs or (self.outputs.variadic and len(specs) > outputs):
            raise DefinitionError(f"it has {len(specs)} outputs with these inputs and arguments, not {outputs}")
        if self.keeps_layout(args) and (layout := _common_layout(inputs, specs)):
            specs = [replace(spec, layout=layout) for spec in specs]
        # A rule may return an input's spec, whose name and contents are not the output's.
        return [spec if spec.blob is None else spec.of_blob(None, None) for spec in specs]

    def _check_dtypes(self, inputs: Sequence[TensorSpec]) -> None:
        first: TensorSpec | None = None
        for position, spec in enumerate(inputs):
            port = self.inputs.at(position)
            allowed = port.dtypes or self.dtypes
            if allowed and not is_among(spec.dtype, allowed):
                raise ShapeError(f"input {spec} must be {' or '.join(allowed)}")
            if self.refuses_halves and spec.dtype in HALVES:
                raise ShapeError(f"input {spec} has 16 bits: {self.refuses_halves}")
            if self.dtypes and not port.dtypes:
                first = first or spec
                if spec.dtype != first.dtype:
                    raise ShapeError(f"inputs {first} and {spec} must have one dtype")

    def __repr__(self) -> str:
        return f"<operator {self.name}({self.inputs}) -> {self.outputs}>"


def _common_layout(inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> Layout | None:
    """The layout of the first input that has one, unless an output is broadcast further or summed."""
    image = next((spec for spec in inputs if spec.layout != PLAIN), None)
    if image is None or any(spec.shape != image.shape for spec in outputs):
        return None
    return image.layout if all(_broadcasts_to(spec, image) for spec in inputs) else None


def _broadcasts_to(spec: TensorSpec, target: TensorSpec) -> bool:
    trailing = zip(reversed(spec.shape), reversed(target.shape), strict=False)
    return spec.ndim <= target.ndim and all(size in (1, wanted) for size, wanted in trailing)
