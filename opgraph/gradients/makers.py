"""Gradient makers that serve many operators."""

import itertools
from collections.abc import Sequence
from typing import Any

from opgraph.gradients.context import GradientContext
from opgraph.schema import OpSchema
from opgraph.schema.registry import GRADIENT
from opgraph.tensor_code.builder import as_list


def pass_through(g: GradientContext) -> list[str]:
    """For an operator whose derivative by every input is one."""
    return [g.output_grad(0)] * g.input_count


def from_output(g: GradientContext) -> list[str]:
    """Emits `<Name>Gradient(y, dy)`. The input is not kept, so the operator can run in place."""
    return [g.op(g.schema.name + GRADIENT, [g.output(0), g.output_grad(0)], **g.definition.args)]


def from_inputs(g: GradientContext, first: int = 0) -> list[str | None]:
    """Emits one `<Name>Gradient(*inputs, *output_gradients)`, which gives the wanted gradients from `first` on."""
    of = [position for position in range(g.output_count) if g.has_output_grad(position)]
    wrt = [position for position in range(first, g.input_count) if g.needs(position)]
    if not wrt:
        return [None] * g.input_count
    of_name, wrt_name = selector_names(g.schema)
    args = dict(g.definition.args)
    if of != [0]:
        args[of_name] = of
    if wrt != differentiable_inputs(g.schema, g.input_count):
        args[wrt_name] = wrt
    gradients = g.op(g.schema.name + GRADIENT, [*g.inputs(), *map(g.output_grad, of)], len(wrt), **args)
    return for_each_input(g, wrt, gradients)


def for_each_input(g: GradientContext, wrt: Sequence[int], gradients: Any) -> list[Any]:
    """What a maker returns: the gradient or gradients at the positions `wrt`, and None at the others."""
    by_position = dict(zip(wrt, as_list(gradients), strict=True))
    return [by_position.get(position) for position in range(g.input_count)]


def differentiable_inputs(schema: OpSchema, count: int) -> list[int]:
    return schema.inputs.carrying_gradient(range(count))


def selector_names(forward: OpSchema) -> tuple[str, str]:
    """The arguments by which a gradient operator picks outputs and inputs: `of`, `wrt`, then `of2`, `wrt2`."""
    suffixes = itertools.chain([""], map(str, itertools.count(2)))
    suffix = next(each for each in suffixes if f"of{each}" not in forward.args.model_fields)
    return f"of{suffix}", f"wrt{suffix}"
