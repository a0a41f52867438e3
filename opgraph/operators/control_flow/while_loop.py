"""While. Its number of steps is not known beforehand, so it stores nothing, and its gradient runs them again."""

from collections.abc import Sequence
from typing import Any

import pydantic

from opgraph import ir
from opgraph.dims import differ
from opgraph.gradients import GradientContext
from opgraph.gradients.makers import for_each_input
from opgraph.ir import Tensor
from opgraph.ir.primitives.loops import Course, loop
from opgraph.operators.control_flow import backward
from opgraph.operators.control_flow.declare import LowerNet, check_carries, declare
from opgraph.operators.declare import require
from opgraph.schema import Args, Port, SubNet, TensorSpec, subnets
from opgraph.schema.names import Names
from opgraph.tensor_code.builder import as_list
from opgraph.tensor_code.drafts import Draft, inline

_CHUNK = 32


class WhileArgs(Args):
    test: SubNet
    """It takes the carries and the other inputs, and gives whether to go on."""
    body: SubNet
    """It takes the same, and gives the next carries."""
    max_steps: int | None = pydantic.Field(None, ge=0, lt=2**63)
    recompute: bool = False
    """As for Scan."""

    @property
    def carries(self) -> int:
        return len(self.body.outputs)

    @property
    def saved(self) -> int:
        """As for Scan, how many of the last outputs are only for the gradient: the count of steps."""
        return 1


while_loop = declare(
    "While",
    "Runs a sub-net for as long as another gives true. `net.while_loop` adds it.",
    {"x": Port("The first carries, and then all else that the sub-nets read.", variadic=True)},
    "The last carries, and then the number of steps.",
    args=WhileArgs,
    output_count=lambda args, inputs: args.carries + 1,
)


@while_loop.shape
def while_shape(args: WhileArgs, *inputs: TensorSpec, outputs: int) -> list[TensorSpec]:
    require(args.carries <= len(inputs), f"its body gives {args.carries} carries, but only {len(inputs)} inputs came")
    carries = [x.bare() for x in inputs[: args.carries]]  # no shape may depend on a carry's first contents
    flags, results = (subnets.infer(net, [*carries, *inputs[args.carries :]]) for net in (args.test, args.body))
    is_flag = len(flags) == 1 and flags[0].dtype == bool and not differ(flags[0].size, 1)
    require(is_flag, f"its test must give one bool, but gives {', '.join(map(str, flags))}")
    check_carries(carries, results, [x.blob for x in inputs])
    return [*carries, TensorSpec((), "int64")]


@while_loop.lowering
def while_lowering(args: WhileArgs, *inputs: Tensor, outputs: int, lower_net: LowerNet) -> list[Tensor]:
    """The primitive carries whether to go on, then the operator's carries, and last the count of steps."""
    captured = inputs[args.carries :]

    def tested(count: Tensor, carries: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        (flag,), checks = lower_net(args.test, [*carries, *captured])
        goes_on = flag.reshape() if args.max_steps is None else flag.reshape() & (count < args.max_steps)
        return [goes_on, *carries, count], checks

    def step(state: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        carries, checks = lower_net(args.body, [*state[1:-1], *captured])
        following, more = tested(state[-1] + 1, carries)
        return following, checks + more

    first, _ = tested(ir.constant(0, "int64"), inputs[: args.carries])
    return loop(step, first, [], Course(None, is_conditional=True))[1:]


@while_loop.gradient
def while_gradient(g: GradientContext) -> list[Any]:
    of, wrt = [i for i in backward.seeded_outputs(g) if i < g.args.carries], backward.wanted_inputs(g)
    if not (of and wrt):
        return [None] * g.input_count
    return _gradient_by_chunks(g, of, wrt) if g.is_nested else _gradient_of_a_scan(g, of, wrt)


def _as_scan_body(body: SubNet) -> SubNet:
    """With one more input, for the row, which it ignores."""
    carries = len(body.outputs)
    row = Names(subnets.blobs_of(body)).fresh("step")
    return body.model_copy(update={"inputs": (*body.inputs[:carries], row, *body.inputs[carries:])})


def _gradient_of_a_scan(g: GradientContext, of: list[int], wrt: list[int]) -> list[Any]:
    """The gradient of a scan with as many iterations as the loop has run.

    That length depends on data, so the net is planned in two stages.
    """
    count, draft = g.args.carries, Draft()
    *inputs, steps = draft.fresh(g.input_count + 1)
    scanned = [*inputs[:count], draft.add("Range", [steps]), *inputs[count:]]
    last = draft.add(
        "Scan", scanned, body=_as_scan_body(g.args.body), carries=count, scanned=1, recompute=g.args.recompute
    )
    specs = [*backward.input_specs(g), TensorSpec((), "int64")]
    net = backward.vjp(draft.finish([*inputs, steps], last), specs, of, wrt, nested=False)
    return for_each_input(g, wrt, inline(g, net, [*g.inputs(), g.output(count), *map(g.output_grad, of)]))


def _gradient_by_chunks(g: GradientContext, of: list[int], wrt: list[int]) -> list[Any]:
    """For a loop inside another loop or a branch, where no size may depend on the number of steps.

    It goes back `_CHUNK` steps at a time, and finds the carries before each chunk by running from the start.
    """
    body, count, specs = g.args.body, g.args.carries, backward.input_specs(g, g.args.carries)
    carried = backward.active_carries(subnets.in_single_assignment(body), count, wrt, of, specs)
    summed = [i for i in wrt if i >= count]
    if not carried:
        return [None] * g.input_count
    chunk_gradient = backward.vjp(_at_most_a_chunk(body), [*specs, TensorSpec((), "int64")], carried, carried + summed)

    draft = Draft()
    (left,) = draft.fresh(1)  # how many steps are still to go back over
    grads, inputs = draft.fresh(len(carried + summed)), draft.fresh(g.input_count)
    before = draft.add("Max", [left - _CHUNK, 0])
    _, *carries, _ = draft.add("While", [before, *inputs], **_counting_down(body))
    parts = inline(draft, chunk_gradient, [*carries, *inputs[count:], left - before, *grads[: len(carried)]])
    totals = [total + part for total, part in zip(grads[len(carried) :], parts[len(carried) :], strict=True)]
    back = draft.finish([left, *grads, *inputs], [before, *parts[: len(carried)], *totals])

    firsts = [g.output(count), *map(g.output_grad, carried), *(g.op("FillLike", [g.input(i)]) for i in summed)]
    _, *results, _ = g.op("While", [*firsts, *g.inputs()], test=_is_positive(len(back.inputs)), body=back)
    return for_each_input(g, carried + summed, results)


def _is_positive(inputs: int) -> SubNet:
    """A loop's test with this many inputs, which holds while the first one is above 0."""
    draft = Draft()
    blobs = draft.fresh(inputs)
    return draft.finish(blobs, [blobs[0] > 0])


def _counting_down(body: SubNet) -> dict[str, Any]:
    """The arguments of a While that runs the body n times. It has one more carry, the first, which is n."""
    draft = Draft(subnets.blobs_of(body))
    draft.ops = list(body.ops)
    (left,) = draft.fresh(1)
    longer = draft.finish([left, *body.inputs], [left - 1, *body.outputs], body.key)
    return {"test": _is_positive(len(longer.inputs)), "body": longer}


def _at_most_a_chunk(body: SubNet) -> SubNet:
    """A sub-net that runs the body n times, for n up to `_CHUNK`. It has one more input, the last, which is n."""
    count, step, whole = len(body.outputs), Draft(), Draft()
    unchanged = SubNet(inputs=body.inputs, outputs=body.inputs[:count])
    *inputs, is_due = step.fresh(len(body.inputs) + 1)
    following = step.add("If", [is_due, *inputs], if_true=body, if_false=unchanged)
    masked = step.finish([*inputs[:count], is_due, *inputs[count:]], as_list(following))
    *inputs, steps = whole.fresh(len(body.inputs) + 1)
    scanned = [*inputs[:count], whole.add("Range", stop=_CHUNK) < steps, *inputs[count:]]
    return whole.finish([*inputs, steps], whole.add("Scan", scanned, body=masked, carries=count, scanned=1))
