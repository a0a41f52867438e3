"""Operators from tensor code, which gives their shape rule, their kernels and their gradients of every order."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from opgraph import ir
from opgraph.dtypes import is_float
from opgraph.errors import Error, GradientError
from opgraph.ir import Tensor
from opgraph.operators import signatures
from opgraph.operators.bodies import Body
from opgraph.operators.declare import Operator
from opgraph.schema import Port, TensorSpec, registry
from opgraph.schema.op_schema import Function
from opgraph.schema.ports import Ports
from opgraph.sizes import concrete

_ANY_RESULTS = {"y": Port("What the function returns.", variadic=True)}


class FunctionOperator(Operator):
    body: Body

    def default_output_count(self, args: Any, inputs: Sequence[TensorSpec | None]) -> int:
        """As many as the function returns. If it cannot run, as without shapes, inference will tell why."""
        if not self.outputs.variadic:
            return super().default_output_count(args, inputs)
        try:
            return len(self.body.infer(inputs, signatures.values_of(args, self)))
        except Error:
            return 1


def declare(
    name: str,
    code: Callable[..., Any],
    *,
    gradient: Callable[..., Any] | None = None,
    inputs: Mapping[str, str] | None = None,
    outputs: Mapping[str, str | Port] = _ANY_RESULTS,
    **options: Any,
) -> Operator:
    """`inputs` describes the parameters. The other options are those of `OpSchema`."""
    ports = signatures.inputs_of(name, code)
    ports |= {each: replace(ports[each], doc=doc) for each, doc in (inputs or {}).items()}
    options = {"args": signatures.args_of(name, code), "doc": inspect.getdoc(code) or "", **options}
    schema = FunctionOperator(name=name, inputs=Ports(ports), outputs=Ports(outputs), **options)
    schema.body = body = Body(code, schema.inputs)

    @schema.shape
    def shape(args: Any, *specs: TensorSpec, outputs: int | None = None) -> list[TensorSpec]:
        return body.infer(specs, signatures.values_of(args, schema))[:outputs]

    @schema.lowering
    def lowering(args: Any, *tensors: Tensor, outputs: int | None = None) -> list[Tensor]:
        values = signatures.values_of(args, schema)
        results = body.lower(tensors, values)
        return _with_gradient(gradient, tensors, len(ports), results, values) if gradient else results

    registry.add(schema)
    return schema


def _with_gradient(
    gradient: Callable[..., Any], inputs: Sequence[Tensor], ports: int, results: list[Tensor], args: Mapping[str, Any]
) -> list[Tensor]:
    """The results, with the user's `gradient` as their derivative.

    It is linear in the outputs' gradients, so each output calls it with its own gradient, and zeros for the others.
    """
    count, absent = len(inputs), [None] * (ports - len(inputs))

    def code(*blobs: Any) -> Any:
        ys, dys = blobs[count : count + len(results)], blobs[count + len(results) :]
        return gradient(*blobs[:count], *absent, *((*ys, *dys) if len(results) == 1 else (ys, dys)), **args)

    def rule(position: int) -> Callable[[Tensor], list[Any]]:
        def input_gradients(dy: Tensor) -> list[Any]:
            seeds = [dy if i == position else ir.full(y.shape, 0, y.dtype) for i, y in enumerate(stated)]
            return _checked(Body(code).lower([*inputs, *stated, *seeds], {}), inputs, count + len(absent))

        return input_gradients

    stated = [ir.with_gradient(y, inputs, rule(position)) for position, y in enumerate(results)]
    return stated


def _checked(gradients: list[Tensor | None], inputs: Sequence[Tensor], wanted: int) -> list[Tensor | None]:
    if len(gradients) != wanted:
        raise GradientError(f"its `gradient` must return {wanted} gradients, one for each input, not {len(gradients)}")
    for position, (dx, x) in enumerate(zip(gradients, inputs, strict=False)):
        if dx is not None and is_float(x.dtype) and (dx.shape, dx.dtype) != (x.shape, x.dtype):
            got, want = (TensorSpec(concrete(each.shape), each.dtype) for each in (dx, x))
            raise GradientError(f"its `gradient` gives {got} for input {position}, which is {want}")
    return gradients


def builtin(family: str, name: str, y: str = "The result.", **options: Any) -> Callable[[Function], Function]:
    """For an operator of one output, which `y` describes."""

    def register(code: Function) -> Function:
        declare(name, code, family=family, outputs={"y": y}, **options)
        return code

    return register
