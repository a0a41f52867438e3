"""Scan. Its gradient is a scan the other way, over what the forward one has stacked."""

import math
from collections.abc import Sequence
from typing import Any

import pydantic

from opgraph.dims import Dim, FreeDim, differ, known, number
from opgraph.gradients import GradientContext, SparseGradient
from opgraph.ir import Tensor
from opgraph.ir.primitives.loops import Course, loop
from opgraph.operators import functions, shapes
from opgraph.operators.control_flow import backward
from opgraph.operators.control_flow.declare import LowerNet, check_carries, declare, varying
from opgraph.operators.declare import builtin, require
from opgraph.schema import Args, OperatorDef, Port, SubNet, TensorSpec, registry, subnets
from opgraph.schema.assignment import needed_ops
from opgraph.sizes import lifted
from opgraph.tensor_code import Blob, as_names
from opgraph.tensor_code.builder import as_list
from opgraph.tensor_code.drafts import Draft, captured_by, inline


class ScanArgs(Args):
    body: SubNet
    """From the carries, a row of each scanned input and the other inputs, the next carries and the rows to stack."""
    carries: pydantic.NonNegativeInt
    scanned: pydantic.PositiveInt
    reverse: bool = False
    """Start from the last row. A result's rows stay beside the inputs'."""
    recompute: bool = False
    """The gradient runs the body again, and keeps about the square root of as many steps."""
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
    results = subnets.infer(args.body, [*map(varying, carries), *rows, *captured])
    check_carries(carries, results, [x.blob for x in carries])
    return [*map(varying, carries), *(y.with_shape((xs[0].shape[0], *y.shape)) for y in results[args.carries :])]


def scan_lowering(args: ScanArgs, *inputs: Tensor, outputs: int, lower_net: LowerNet) -> list[Tensor]:
    carries, xs, captured = _parts(args, inputs)
    course = Course(xs[0].shape[0], reverse=args.reverse)
    return loop(lambda parameters: lower_net(args.body, [*parameters, *captured]), carries, xs, course)


@scan.gradient
def scan_gradient(g: GradientContext) -> list[Any]:
    args, of, wrt = g.args, backward.seeded_outputs(g), backward.wanted_inputs(g)
    if not (of and wrt):
        return [None] * g.input_count
    if args.recompute:
        return _gradient_by_chunks(g, of, wrt)
    body, specs = subnets.in_single_assignment(args.body), backward.input_specs(g, args.carries, args.scanned)
    flowing, first_captured = backward.flowing_carries(body, args.carries, wrt, of, specs), args.carries + args.scanned
    stacked, others = [i for i in of if i >= args.carries], [i for i in wrt if i >= args.carries]
    if not ((flowing or stacked) and (flowing or others)):
        return [None] * g.input_count
    tables = [i for i in others if i >= first_captured]
    (forward, ops, by_name), seeds = backward.derived(body, specs, flowing + stacked, flowing + others, tables)
    grads = {i: by_name[body.inputs[i]] for i in flowing + others}

    # What the body captures gets the sum over all steps, unless that is sparse. The rest gets a row from each.
    draft = Draft([*subnets.blobs_of(body), *(blob for op in forward + ops for blob in op.outputs), *seeds])
    summed = [i for i in tables if isinstance(grads[i], str)]
    by_row, totals = [i for i in others if i not in summed], draft.fresh(len(summed), "total")
    draft.ops = [*_run_again(args, body, forward, ops), *ops]
    sums = [total + Blob(str(grads[i]), draft) for total, i in zip(totals, summed, strict=True)]
    outputs = as_names([*(str(grads[i]) for i in flowing), *sums])
    outputs += tuple(blob for i in by_row for blob in as_names(grads[i]))
    firsts = [*map(g.output_grad, flowing), *(g.op("FillLike", [g.input(i)]) for i in summed)]

    outer = dict(zip(body.inputs[args.carries :], g.inputs()[args.carries :], strict=True))
    read = captured_by(draft.ops, outputs, [*seeds, *totals])
    read += [body.key] if args.keeps_carries_only and body.key and body.key not in read else []
    captured = [blob for blob in read if blob in body.inputs[first_captured:]]
    rows = list(dict.fromkeys([body.inputs[args.carries], *(blob for blob in read if blob not in captured)]))
    outer |= _stacked_by_forward(g, body, forward, [blob for blob in rows if blob not in outer])
    inputs = [*seeds[: len(flowing)], *totals, *seeds[len(flowing) :], *rows, *captured]
    results = g.op(
        "Scan",
        [*firsts, *map(g.output_grad, stacked), *(outer[blob] for blob in rows + captured)],
        body=draft.finish(inputs, outputs, body.key if args.keeps_carries_only else None),
        carries=len(firsts),
        scanned=len(stacked) + len(rows),
        reverse=not args.reverse,
    )

    remaining = iter(as_list(results))
    found: dict[int, Any] = {i: next(remaining) for i in flowing + summed}
    for i in by_row:
        parts = [next(remaining) for _ in as_names(grads[i])]
        found[i] = parts[0] if len(parts) == 1 else SparseGradient(*(g.op("Unchunk", [part]) for part in parts))
    return [found.get(position) for position in range(g.input_count)]


scan.lowering(scan_lowering)


def _run_again(args: ScanArgs, body: SubNet, forward: list[OperatorDef], ops: list[OperatorDef]) -> list[OperatorDef]:
    """The forward operators that the backward body runs itself, in place of reading what they stacked.

    Those are what is the same in each step, and what has no gradient, such as sizes, which plans must be able to see.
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
    """Has the forward scan stack these blobs of its body too."""
    stacked = dict(zip(body.outputs, range(len(body.outputs)), strict=True))
    stacked = {blob: position for blob, position in stacked.items() if position >= g.args.carries}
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
    """That of a scan over chunks, which keeps only their first carries, and of one over the steps that are left."""
    args, draft = g.args, Draft()
    plain = {"body": args.body, "carries": args.carries, "scanned": args.scanned, "reverse": args.reverse}
    one_chunk = Draft()
    inputs = one_chunk.fresh(g.input_count)
    by_chunk = plain | {
        "body": one_chunk.finish(inputs, one_chunk.add("Scan", inputs, **plain)),
        "keeps_carries_only": True,
    }

    inputs = draft.fresh(g.input_count)
    carries, xs, captured = _parts(args, inputs)
    pieces, rows = list(zip(*(draft.add("Chunk", [x]) for x in xs), strict=True)), {}
    for piece in (1, 0) if args.reverse else (0, 1):
        results = as_list(draft.add("Scan", [*carries, *pieces[piece], *captured], **(plain if piece else by_chunk)))
        carries, rows[piece] = results[: args.carries], results[args.carries :]
    outputs = [[carries[i]] if i < args.carries else [rows[k][i - args.carries] for k in (0, 1)] for i in of]
    seeds = [[g.output_grad(i)] if i < args.carries else g.op("Chunk", [g.output_grad(i)]) for i in of]
    whole = draft.finish(inputs, [blob for each in outputs for blob in each])
    net = backward.vjp(whole, backward.input_specs(g), range(len(whole.outputs)), wrt, g.is_nested)
    return backward.by_position(g, wrt, inline(g, net, [*g.inputs(), *(blob for each in seeds for blob in each)]))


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
