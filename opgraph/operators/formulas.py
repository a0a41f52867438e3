"""`@og.elementwise`: an operator, its kernels and its gradients of every order from one formula."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import pydantic

from opgraph import ir
from opgraph.dtypes import FLOATS
from opgraph.errors import DefinitionError, Error
from opgraph.gradients import GradientContext, makers
from opgraph.ir import Tensor
from opgraph.operators import shapes, signatures
from opgraph.operators.bodies import Body
from opgraph.operators.declare import Operator, check_gradient_fits, gradient_schema
from opgraph.operators.signatures import values_of
from opgraph.schema import Port, TensorSpec, registry
from opgraph.schema.op_schema import Function
from opgraph.schema.ports import Ports
from opgraph.schema.registry import GRADIENT
from opgraph.sizes import broadcast_shapes

Formula = Callable[..., Any]


def elementwise(
    name: str,
    *,
    dtypes: Iterable[Any] = FLOATS,
    gradient: Formula | None = None,
    output_tells: Callable[..., bool] | None = None,
    differentiable: bool = True,
) -> Callable[[Function], Function]:
    """Registers a formula as an operator, and returns it unchanged, for use in other formulas.

    Its positional parameters are the inputs, which broadcast. Its keyword-only ones are the arguments.

    Args:
        name: What nets call it.
        dtypes: What the inputs may be.
        gradient: For one input, `gradient(y, dy, **args)` gives dx from the output alone, so that the operator
            can run in place. Left out, the gradient is derived from the formula.
        output_tells: `output_tells(**args)` is False for arguments with which `gradient` does not hold.
        differentiable: False if it has no gradient by nature.
    """
    if not isinstance(name, str):
        raise DefinitionError('an operator needs a name: write @og.elementwise("Name")')

    def register(formula: Function) -> Function:
        stated = gradient and _on_tensors(gradient)
        options: dict[str, Any] = {"dtypes": dtypes, "gradient": stated, "output_tells": output_tells}
        declare(name, inspect.getdoc(formula) or "", _on_tensors(formula), differentiable=differentiable, **options)
        return formula

    return register


def _on_tensors(formula: Formula) -> Formula:
    """A user's formula, which is tensor code, as a function of the IR's tensors, like a built-in formula."""
    body = Body(formula, is_elementwise=True)
    return functools.wraps(formula)(lambda *inputs, **args: body.lower(inputs, args))


def declare(
    name: str,
    doc: str,
    formula: Formula,
    *,
    dtypes: Iterable[Any] = FLOATS,
    gradient: Formula | None = None,
    output_tells: Callable[..., bool] | None = None,
    args: type[pydantic.BaseModel] | None = None,
    ports: Mapping[str, Port] | None = None,
    **options: Any,
) -> Operator:
    inputs = signatures.inputs_of(name, formula) | dict(ports or {})
    if gradient and len(inputs) > 1:
        raise DefinitionError(f"{name}: a formula that states its gradient takes one input; use @og.function")
    args = args or signatures.args_of(name, formula)
    allowed = list(dtypes)
    samples = [ir.constant(1, (port.dtypes or allowed)[0]) for port in inputs.values()]
    count = _count_results(name, formula, gradient, samples, args)

    outputs = {"y": "The result."} if count == 1 else {f"y{i}": f"Result {i}." for i in range(count)}
    options |= {"inplace": [(i, 0) for i in range(len(inputs))], "keeps_layout": lambda args: True}
    schema = Operator(
        name=name, doc=doc, inputs=Ports(inputs), outputs=Ports(outputs), args=args, dtypes=allowed, **options
    )
    schema.lowering(lambda args, *tensors: _trace(formula, tensors, values_of(args, schema)))

    @schema.shape
    def shape(args: Any, *specs: TensorSpec) -> list[TensorSpec]:
        results = _trace(formula, [ir.constant(1, spec.dtype) for spec in specs], values_of(args, schema))
        return [TensorSpec(shapes.broadcast([spec.shape for spec in specs], specs), y.dtype) for y in results]

    if gradient:
        _use_stated_gradient(schema, formula, gradient, output_tells or (lambda **_: True))
    registry.add(schema)
    return schema


def _count_results(
    name: str, formula: Formula, gradient: Formula | None, samples: list[Tensor], args: type[pydantic.BaseModel]
) -> int:
    """Counts them in a trial run, so a mistake in the formula or its gradient shows where it is declared."""
    values = {key: 1 if field.is_required() else field.get_default() for key, field in args.model_fields.items()}
    try:
        results = _trace(formula, samples, values)
        if gradient:
            _trace(gradient, samples * 2, values)
    except Error as error:
        raise DefinitionError(f"{name}: {error}") from error.__cause__
    return len(results)


def _use_stated_gradient(
    forward: Operator, formula: Formula, gradient: Formula, output_tells: Callable[..., bool]
) -> None:
    def maker(g: GradientContext) -> list[str]:
        if output_tells(**values_of(g.args, forward)):
            return makers.from_output(g)
        return [g.op(forward.name + GRADIENT, [g.input(0), g.output_grad(0)], **g.definition.args)]

    def lowering(args: Any, y: Tensor, dy: Tensor) -> list[Tensor]:
        values = values_of(args, forward)
        if output_tells(**values):
            return _trace(gradient, [y, dy], values)
        return ir.gradients(lambda x: _trace(formula, [x], values), [y], {0: dy}, [0])

    def shape(args: Any, y: TensorSpec, dy: TensorSpec) -> TensorSpec:
        check_gradient_fits(dy, y)
        return y

    @functools.cache
    def gradient_operator() -> Operator:
        schema = gradient_schema(
            forward,
            f"The gradient of {forward.name}, from its output.",
            inputs={
                "y": "The output, or the input if the arguments leave that ambiguous.",
                "dy": "The output's gradient.",
            },
            outputs={"dx": "The input's gradient."},
            args=forward.args,
            dtypes=forward.dtypes,
            inplace=[(0, 0), (1, 0)],
        )
        schema.shape(shape)
        schema.lowering(lowering)
        return schema

    def forward_lowering(args: Any, x: Tensor) -> Tensor:
        """With the stated gradient, which may differ from the formula's, for an `@og.function` that uses this one."""
        values = values_of(args, forward)
        (result,) = _trace(formula, [x], values)
        y: Tensor = ir.with_gradient(result, [x], lambda dy: lowering(args, y if output_tells(**values) else x, dy))
        return y

    forward.gradient(maker, gradient_operator)
    if not forward.family:
        forward.lowering(forward_lowering)


def _trace(formula: Formula, inputs: Sequence[Tensor], args: Mapping[str, Any]) -> list[Tensor]:
    returned, shape = formula(*inputs, **args), broadcast_shapes(*(x.shape for x in inputs))
    results = returned if isinstance(returned, list) else [returned]
    return [ir.as_tensor(y, getattr(y, "dtype", inputs[0].dtype)).broadcast_to(shape) for y in results]


builtin = functools.partial(declare, family="elementwise")
