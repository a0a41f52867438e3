"""Scan. Its gradient is a scan the other way, over what the forward one has stacked."""

import math
from collections.abc import Sequence
from typing import Any

import pydantic

from opgraph.dims import Dim, FreeDim, differ, known, number
from opgraph.gradients import GradientContext, SparseGradient
from opgraph.gradients.makers import for_each_input
from opgraph.ir import Tensor
from opgraph.ir.primitives.loops import Course, loop
from opgraph.operators import functions, shapes
from opgraph.operators.control_flow import backward
from opgraph.operators.control_flow.declare import LowerNet, check_carries, declare
from opgraph.operators.declare import builtin, require
from opgraph.schema import Args, OperatorDef, Port, SubNet, TensorSpec, registry, subnets, written_blobs
from opgraph.schema.assignment import needed_ops
from opgraph.sizes import lifted
from opgraph.tensor_code import Blob, as_names
from opgraph.tensor_code.builder import as_list
from opgraph.tensor_code.drafts import Draft, inline


class ScanArgs(Args):
    body: SubNet
    """It takes the carries, a row of each scanned input and the other inputs. It gives carries and rows to stack."""
    carries: pydantic.NonNegativeInt
    scanned: pydantic.PositiveInt
    reverse: bool = False
    """Start from the last row. A result's rows stay beside the inputs'."""
    recompute: bool = False
    """The gradient runs the body again, so that for n steps it stores only about `sqrt(n)`."""
    keeps_carries_only: bool = False
    """The gradient runs each step again from its carries."""
    saved: pydantic.NonNegativeInt = 0
    """How many of the last outputs are only for the gradient."""


scan = declare(
    "Scan",
    "Runs a sub-net over the first axis of some inputs. `net.scan` adds it.",
    {"x": Port("The first carries, the scanned inputs, and then all else that the body reads.", variadic=True)},
    "The last carries, and then the stacked rows.",
    args=ScanArgs,
    output_count=lambda args, inputs: len(args.body.outputs),
)


def _parts(args: ScanArgs, inputs: Sequence[Any]) -> tuple[list[Any], list[Any], list[Any]]:
    """The carries, the scanned inputs and the captured ones."""
    end = args.carries + args.scanned
    require(end <= len(inputs) and args.carries <= len(args.body.outputs), "it has too few inputs or outputs")
    return list(inputs[: args.carries]), list(inputs[args.carries : end]), list(inputs[end:])


@scan.shape
def scan_shape(args: ScanArgs, *inputs: TensorSpec, outputs: int) -> list[TensorSpec]:
    carries, xs, captured = _parts(args, inputs)
    for x in xs:
        shapes.require_rank(x, 1)
        require(not differ(x.shape[0], xs[0].shape[0]), f"inputs {xs[0]} and {x} must have one length")
    rows = [x.with_shape(x.shape[1:]) for x in xs]
    varying = [x.bare() for x in carries]  # no shape in the body may depend on a carry's first contents
    results = subnets.infer(args.body, [*varying, *rows, *captured])
    check_carries(carries, results, [x.blob for x in carries])
    return [*varying, *(y.with_shape((xs[0].shape[0], *y.shape)) for y in results[args.carries :])]


@scan.lowering
def scan_lowering(args: ScanArgs, *inputs: Tensor, outputs: int, lower_net: LowerNet) -> list[Tensor]:
    carries, xs, captured = _parts(args, inputs)
    course = Course(xs[0].shape[0], reverse=args.reverse)
    return loop(lambda parameters: lower_net(args.body, [*parameters, *captured]), carries, xs, course)


@scan.gradient
def scan_gradient(g: GradientContext) -> list[Any]:
    of, wrt = backward.seeded_outputs(g), backward.wanted_inputs(g)
    if not (of and wrt):
        return [None] * g.input_count
    return _gradient_by_chunks(g, of, wrt) if g.args.recompute else _gradient_by_reverse_scan(g, of, wrt)


def _gradient_by_reverse_scan(g: GradientContext, of: list[int], wrt: list[int]) -> list[Any]:
    """Its body is the body's backward pass. It carries the carries' gradients, and the totals of captured inputs'."""
    args, body = g.args, subnets.in_single_assignment(g.args.body)
    specs, first_captured = backward.input_specs(g, args.carries, args.scanned), args.carries + args.scanned
    carried = backward.active_carries(body, args.carries, wrt, of, specs)
    of_stacked, wrt_others = [i for i in of if i >= args.carries], [i for i in wrt if i >= args.carries]
    if not ((carried or of_stacked) and (carried or wrt_others)):
        return [None] * g.input_count
    wrt_captured = [i for i in wrt_others if i >= first_captured]
    derived, seeds = backward.derived(body, specs, carried + of_stacked, carried + wrt_others, sparse=wrt_captured)
    grads = {i: derived.grads[body.inputs[i]] for i in carried + wrt_others}

    # A captured input's dense gradient is summed over the steps. Scanned inputs' and sparse ones are stacked.
    summed = [i for i in wrt_captured if isinstance(grads[i], str)]
    by_row = [i for i in wrt_others if i not in summed]
    draft = Draft([*subnets.blobs_of(body), *written_blobs(derived.forward + derived.backward), *seeds])
    totals = draft.fresh(len(summed), "total")
    draft.ops = [*_run_again(args, body, derived.forward, derived.backward), *derived.backward]
    sums = [total + Blob(str(grads[i]), draft) for total, i in zip(totals, summed, strict=True)]
    outputs = as_names([*(str(grads[i]) for i in carried), *sums])
    outputs += tuple(blob for i in by_row for blob in as_names(grads[i]))
    firsts = [*map(g.output_grad, carried), *(g.op("FillLike", [g.input(i)]) for i in summed)]

    # What that body reads of the forward one is captured again, or else stacked by the forward scan.
    read = subnets.captured_by(draft.ops, outputs, [*seeds, *totals])
    key = body.key if args.keeps_carries_only else None
    if key and key not in read:
        read.append(key)
    captured = [blob for blob in read if blob in body.inputs[first_captured:]]
    first_scanned = body.inputs[args.carries]  # it sets the number of steps, even if nothing reads it
    rows = list(dict.fromkeys([first_scanned, *(blob for blob in read if blob not in captured)]))
    outer = dict(zip(body.inputs[args.carries :], g.inputs()[args.carries :], strict=True))
    outer |= _stacked_by_forward(g, body, derived.forward, [blob for blob in rows if blob not in outer])

    inputs = [*seeds[: len(carried)], *totals, *seeds[len(carried) :], *rows, *captured]
    results = g.op(
        "Scan",
        [*firsts, *map(g.output_grad, of_stacked), *(outer[blob] for blob in rows + captured)],
        body=draft.finish(inputs, outputs, key),
        carries=len(firsts),
        scanned=len(of_stacked) + len(rows),
        reverse=not args.reverse,
    )
    remaining = iter(as_list(results))
    gradients = [next(remaining) for _ in firsts]
    for i in by_row:
        if isinstance(grads[i], SparseGradient):  # its indices and its rows have gained an axis of steps
            gradients.append(SparseGradient(g.op("Unchunk", [next(remaining)]), g.op("Unchunk", [next(remaining)])))
        else:
            gradients.append(next(remaining))
    return for_each_input(g, carried + summed + by_row, gradients)


def _run_again(args: ScanArgs, body: SubNet, forward: list[OperatorDef], ops: list[OperatorDef]) -> list[OperatorDef]:
    """The forward operators that the backward body runs itself, in place of reading what they stacked.

    They are those that give the same in each step, and those without a gradient. Sizes are among the latter, and a
    plan must see how they are computed.
    """
    if args.keeps_carries_only:
        return forward
    cheap, again = set(body.inputs[args.carries + args.scanned :]), []
    for op in forward:
        schema = registry[op.type]
        if not schema.draws(op.args) and (not schema.differentiable or cheap.issuperset(op.inputs)):
            cheap.update(op.outputs)
            again.append(op)
    return list(needed_ops(again, [blob for op in ops for blob in op.inputs]).values())


def _stacked_by_forward(
    g: GradientContext, body: SubNet, forward: list[OperatorDef], blobs: list[str]
) -> dict[str, str]:
    """Makes the forward scan stack these blobs of its body, and gives the output that holds each."""
    stacked = {blob: position for position, blob in enumerate(body.outputs) if position >= g.args.carries}
    # An input that was stacked earlier has had a Copy put after it.
    stacked |= {
        op.inputs[0]: stacked[op.outputs[0]] for op in forward if op.type == "Copy" and op.outputs[0] in stacked
    }
    added = [blob for blob in blobs if blob not in stacked]
    stacked |= {blob: position for position, blob in enumerate(added, len(body.outputs))}
    longer = body.model_copy(update={"ops": tuple(forward), "outputs": (*body.outputs, *added)})
    g.extend(len(added), body=longer, saved=g.args.saved + len(added))
    return {blob: g.output(stacked[blob]) for blob in blobs}


def _gradient_by_chunks(g: GradientContext, of: list[int], wrt: list[int]) -> list[Any]:
    """The gradient of the same loop written as two scans: one over chunks, and one over the steps that are left over.

    The first stores only the carries that each chunk starts from, and runs the chunk again for its gradient.
    """
    args = g.args
    by_step = {"body": args.body, "carries": args.carries, "scanned": args.scanned, "reverse": args.reverse}
    one_chunk = Draft()
    inputs = one_chunk.fresh(g.input_count)
    chunk_body = one_chunk.finish(inputs, one_chunk.add("Scan", inputs, **by_step))
    by_chunk = by_step | {"body": chunk_body, "keeps_carries_only": True}

    draft = Draft()
    inputs = draft.fresh(g.input_count)
    carries, xs, captured = _parts(args, inputs)
    chunks, rests = zip(*(draft.add("Chunk", [x]) for x in xs), strict=True)
    scans = {"chunks": (chunks, by_chunk), "rest": (rests, by_step)}
    results = {}
    for part in reversed(scans) if args.reverse else scans:
        scanned, arguments = scans[part]
        results[part] = as_list(draft.add("Scan", [*carries, *scanned, *captured], **arguments))
        carries = results[part][: args.carries]

    outputs, seeds = [], []
    for i in of:
        if i < args.carries:
            outputs.append(carries[i])
            seeds.append(g.output_grad(i))
        else:
            outputs += [results["chunks"][i], results["rest"][i]]
            seeds += g.op("Chunk", [g.output_grad(i)])
    net = backward.vjp(draft.finish(inputs, outputs), backward.input_specs(g), range(len(outputs)), wrt, g.is_nested)
    return for_each_input(g, wrt, inline(g, net, [*g.inputs(), *seeds]))


@lifted
def _chunk_length(length: int) -> int:
    return max(math.isqrt(length), 1)


chunk = builtin(
    "control",
    "Chunk",
    "Cuts the first axis into chunks, whose length is its square root, rounded down.",
    inputs={"x": "A tensor."},
    outputs={"chunks": "With one more axis.", "rest": "The rows that are left over."},
)


@chunk.shape
def chunk_shape(args: Args, x: TensorSpec) -> list[TensorSpec]:
    shapes.require_rank(x, 1)
    length, *row = x.shape
    size: Dim = _chunk_length(number(length)) if known(length) else FreeDim(f"sqrt({length})")
    return [x.with_shape((length // size, size, *row)), x.with_shape((length - length // size * size, *row))]


@chunk.lowering
def chunk_lowering(args: Args, x: Tensor) -> list[Tensor]:
    size = _chunk_length(x.shape[0])
    count = x.shape[0] // size
    return [x[: count * size].reshape(count, size, *x.shape[1:]), x[count * size :]]


@functions.builtin("control", "Unchunk", "With one axis less.")
def unchunk(x: Blob) -> Blob:
    """Joins the first two axes."""
    count, size, *row = x.shape
    return x.reshape(count * size, *row)
