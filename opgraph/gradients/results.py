"""Calling a gradient maker, and checking what it returns."""

from typing import Any

from opgraph.dims import known
from opgraph.errors import GradientError
from opgraph.gradients.context import Gradient, GradientContext, SparseGradient
from opgraph.tensor_code import TensorLike, as_names
from opgraph.tensor_code.builder import building


def gradients_from_maker(g: GradientContext, wanted: list[int]) -> dict[int, Gradient]:
    """The gradients of the wanted inputs, by position. One for which the maker returns None is left out."""
    maker = g.schema.gradient_maker
    if maker is None:
        raise GradientError(
            "it has no gradient maker. Register one with @op.gradient, "
            "or put a StopGradient after it if no gradient should pass"
        )
    with building(g):
        returned = maker(g)
    results = [returned] if isinstance(returned, str | TensorLike | SparseGradient) else returned
    if not isinstance(results, list | tuple) or len(results) != g.input_count:
        raise GradientError(f"its gradient maker must return {g.input_count} gradients, but gave {returned!r}")
    gradients = {position: _as_gradient(results[position]) for position in wanted if results[position] is not None}
    is_ours = getattr(maker, "__module__", "").startswith("opgraph.")
    if is_ours and (g.schema.family or g.schema.gradient_operator):  # only a user's maker needs the checks below
        return gradients
    if gradients:
        _check_outputs_were_considered(g)
    return {position: _shape_checked(g, position, gradient) for position, gradient in gradients.items()}


def _as_gradient(result: Any) -> Gradient:
    if isinstance(result, TensorLike):
        return str(result.as_blob())
    if isinstance(result, str):
        return result
    if isinstance(result, tuple) and len(result) == 2:
        return SparseGradient(*as_names(result))
    raise GradientError(f"a gradient is a blob, a pair (indices, rows) or None, but its maker gave {result!r}")


def _check_outputs_were_considered(g: GradientContext) -> None:
    for position in sorted(set(range(g.output_count)) - g.considered):
        if g.has_output_grad(position) and g.may_be_float(g.output(position)):
            raise GradientError(
                f"a gradient reaches its output {g.schema.outputs.name_at(position)!r}, but its maker never reads "
                f"`g.output_grad({position})`. Use that, or declare the port with `differentiable=False`"
            )


def _shape_checked(g: GradientContext, position: int, gradient: Gradient) -> Gradient:
    """A gradient of the wrong shape could broadcast with another unnoticed.

    The check is an operator, since sizes may be unknown until the step is planned.
    """
    x, title = g.input(position), f"{g.schema.name}'s input {g.schema.inputs.name_at(position)!r}"
    if isinstance(gradient, SparseGradient):
        rows = g.op("EnforceGradientShape", [gradient.rows, x, gradient.indices], input=title)
        return SparseGradient(gradient.indices, str(rows))
    spec, wanted = g.spec(gradient), g.spec(x)
    if spec and spec == wanted and known(*spec.shape):
        return gradient
    return str(g.op("EnforceGradientShape", [gradient, x], input=title))
