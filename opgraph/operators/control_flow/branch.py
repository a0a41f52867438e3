"""If. Its gradient is an If on the same condition, between the branches' backward passes."""

import functools
from collections.abc import Sequence
from typing import Any

from opgraph.dims import Dim, FreeDim, abridged, fixed, known
from opgraph.errors import Error
from opgraph.gradients import GradientContext
from opgraph.gradients.makers import for_each_input
from opgraph.ir import NotYetKnown, Tensor
from opgraph.ir.primitives.loops import choose
from opgraph.operators import shapes
from opgraph.operators.control_flow import backward
from opgraph.operators.control_flow.declare import LowerNet, declare
from opgraph.operators.declare import require
from opgraph.schema import Args, Port, SubNet, TensorSpec, subnets
from opgraph.tensor_code.tracing import spec_of


class IfArgs(Args):
    if_true: SubNet
    """It takes the operands, as the other does."""
    if_false: SubNet

    def chosen(self, condition: TensorSpec, *_: TensorSpec) -> SubNet:
        assert condition.value is not None
        return self.if_true if condition.value.item() else self.if_false


branch = declare(
    "If",
    "Runs one of two sub-nets. Only that one checks its data and passes a gradient. `net.cond` adds it.",
    {
        "condition": Port("One element.", dtypes=("bool",)),
        "operands": Port("All that either reads.", optional=True, variadic=True),
    },
    "What the sub-net gives.",
    args=IfArgs,
    output_count=lambda args, inputs: max(len(args.if_true.outputs), len(args.if_false.outputs)),
    chosen_net=IfArgs.chosen,
)


@branch.shape
def if_shape(args: IfArgs, condition: TensorSpec, *operands: TensorSpec, outputs: int) -> list[TensorSpec]:
    """A file's branch may fit only the sizes for which it is taken, so one that does not fit is passed over."""
    shapes.require_size(condition, 1, "as it is a condition")
    results, errors = [], []
    for net in (args.if_true, args.if_false):
        try:
            results.append(subnets.infer(net, operands))
        except Error as error:
            errors.append(error)
    if not results:
        raise errors[0]
    require(len(results[0]) == len(results[-1]), "its branches must give as many outputs")
    return [_either(*specs) for specs in zip(results[0], results[-1], strict=True)]


def _either(a: TensorSpec, b: TensorSpec) -> TensorSpec:
    def size(first: Dim, second: Dim) -> Dim:
        return first if first == second else FreeDim(abridged(f"({first} or {second})"))

    require(a.dtype == b.dtype, f"one branch gives {a}, but the other {b}")
    return a.with_shape(map(size, a.shape, b.shape)) if a.ndim == b.ndim else a


@branch.lowering
def if_lowering(args: IfArgs, condition: Tensor, *operands: Tensor, outputs: int, lower_net: LowerNet) -> list[Tensor]:
    specs = list(map(spec_of, operands))
    first, second = (subnets.infer(net, specs) for net in (args.if_true, args.if_false))
    for a, b in zip(first, second, strict=True):
        if not known(*a.shape, *b.shape):
            raise NotYetKnown
        require(a.shape == b.shape, f"one branch gives {a}, but the other {b}")

    def step(net: SubNet, _: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        return lower_net(net, operands)

    if_true, if_false = (functools.partial(step, net) for net in (args.if_true, args.if_false))
    return choose(condition.reshape(), if_true, if_false, [(fixed(spec.shape), spec.dtype) for spec in first])


@branch.gradient
def if_gradient(g: GradientContext) -> list[Any]:
    of, wrt, specs = backward.seeded_outputs(g), backward.wanted_inputs(g), backward.input_specs(g)[1:]
    if not (of and wrt):
        return [None] * g.input_count
    operands = [i - 1 for i in wrt]  # a sub-net does not take the condition
    nets = {name: backward.vjp(net, specs, of, operands) for name, net in g.definition.subnets.items()}
    return for_each_input(g, wrt, g.op("If", [*g.inputs(), *map(g.output_grad, of)], len(wrt), **nets))
