"""RecurrentNetwork as a scan.

Caffe2 keeps each state as a tensor with a row for each step, after one for the initial value. A *link* gives the step
net the row `t + offset` of such a tensor or of an input, and an *alias* makes the rows from some offset on an output.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from opgraph.errors import FormatError
from opgraph.formats.caffe2 import nesting
from opgraph.formats.caffe2.splice import Splice, picked, written_by
from opgraph.net import Net
from opgraph.schema import OperatorDef, incoming_blobs, registry
from opgraph.tensor_code import Blob


class _Links(NamedTuple):
    rows: dict[str, str]
    """The input of which each of these blobs is a row."""
    previous: dict[str, str]
    """The state of which each of these blobs is the previous value."""
    following: dict[str, str]
    """By state, the blob that holds its next value."""


def _links(s: Splice, states: Sequence[str]) -> _Links:
    if set(s.listed("link_window", int)) - {1}:
        raise FormatError("links with a window of several steps are not supported")
    links = _Links({}, {}, {})
    for inner, outer, offset in s.rows(link_internal=str, link_external=str, link_offset=int):
        if offset == 0:
            (links.previous if outer in states else links.rows)[inner] = outer
        elif offset == 1 and outer in states:
            links.following[outer] = inner
        else:
            raise FormatError(f"the link of {inner!r} to {outer!r} has the offset {offset}, which is not supported")
    return links


def _step_ops(s: Splice, states: Sequence[str], links: _Links) -> list[OperatorDef]:
    messages = s.net_named("step_net")
    if any(message.type == "RecurrentNetworkGradient" for message in nesting.walk(messages)):
        raise FormatError("its step net holds a RecurrentNetworkGradient, which is not supported")
    ops = s.translate(messages, {*links.following.values(), *nesting.live_before(messages)})
    written = written_by(ops)
    if stuck := [state for state in states if links.following.get(state) not in written]:
        raise FormatError(f"its step net writes no blob that is linked to the next value of {stuck[0]!r}")
    if overwritten := [blob for blob in links.previous if blob in written]:
        raise FormatError(f"its step net overwrites {overwritten[0]!r}, the result of the step before")
    return ops


def _first_row(net: Net, initial: Blob, sequence: Blob) -> Blob:
    """The initial state in the shape (1, N, D). It may come in that shape, or as (N, D) or (D,)."""
    rows = net.Expand([initial, net.Sizes(sequence, sizes="1, x0[1], 1")])
    return net.ExpandDims(net.Squeeze(rows, dims=[0]), dims=[0])  # which refuses several initial steps


def _scanned(s: Splice, inputs: Sequence[str]) -> dict[str, Blob]:
    """Adds the scan, and gives all that it writes, by the file's names."""
    net, sequence = s.net, s.outside[picked(inputs, 0)]
    initial = {state: picked(inputs, i) for state, i in s.rows(recurrent_states=str, initial_recurrent_state_ids=int)}
    if not initial:
        raise FormatError("it has no `recurrent_states`")
    states, timestep = list(initial), (s.listed("timestep", str) or ["timestep"])[0]
    links = _links(s, states)
    ops = _step_ops(s, states, links)
    # Outer blobs that a step reads and then writes, such as a norm's statistics.
    updated = [blob for blob in incoming_blobs(ops) if blob in written_by(ops) and blob not in (*links.rows, timestep)]

    first = [_first_row(net, s.outside[initial[state]], sequence) for state in states]
    xs = {inner: s.outside[outer] for inner, outer in links.rows.items()}
    xs[timestep] = net.Cast(net.Range([net.Sizes(sequence, sizes="x0[0]")]), to="int32")

    def step(carry: tuple[Sequence[Blob], Sequence[Blob]], row: Sequence[Blob]) -> tuple[Any, Any]:
        previous = dict(zip(states, carry[0], strict=True))
        bound = {inner: net.ExpandDims(x, dims=[0]) for inner, x in zip(xs, row, strict=True)}
        bound |= {inner: previous[state] for inner, state in links.previous.items()}
        scope = s.run(ops, bound | dict(zip(updated, carry[1], strict=True)))
        following = [net.Reshape([scope[links.following[state]], net.Shape(previous[state])]) for state in states]
        return (following, [scope[blob] for blob in updated]), [net.Squeeze(x, dims=[0]) for x in following]

    (last, final), stacked = net.scan(step, (first, [s.outside[blob] for blob in updated]), list(xs.values()))
    results = dict(zip(updated, final, strict=True))
    for state, alias, offset in s.rows(alias_src=str, alias_dst=str, alias_offset=int):
        if state not in states:
            raise FormatError(f"its alias {alias!r} is of {state!r}, which is none of its `recurrent_states`")
        index = states.index(state)
        if offset == 1:
            results[alias] = stacked[index]
        elif offset == -1:
            results[alias] = last[index]
        else:
            results[alias] = net.Concat([first[index], stacked[index]], axis=0)[offset:]
    return results


def forward(s: Splice) -> list[OperatorDef]:
    results = _scanned(s, s.message.input)
    if lacking := [blob for blob in s.message.output[:-1] if blob not in results]:
        raise FormatError(f"no alias gives its output {lacking[0]!r}")
    return s.finish(results)


def gradient(s: Splice) -> list[OperatorDef]:
    """RecurrentNetworkGradient, as the scan again and our own gradient of it.

    It has all the forward operator's arguments. Its inputs are some outputs' gradients, and then the forward
    operator's inputs and outputs.
    """
    seeded, aliases = s.listed("outputs_with_grads", int), s.listed("alias_dst", str)
    seeds, rest = s.message.input[: len(seeded)], s.message.input[len(seeded) :]
    count = len(rest) - len(aliases) - 1
    inputs, outputs = rest[: max(count, 0)], rest[count:-1]
    wrt = [picked(inputs, i) for i in (0, *s.listed("param", int), *s.listed("initial_recurrent_state_ids", int))]
    if sorted(outputs) != sorted(aliases) or len(wrt) != len(s.message.output) or not seeds:
        raise FormatError("its inputs and outputs do not fit its arguments")
    results = _scanned(s, inputs)
    if len(results) > len(aliases) or any(registry[op.type].draws(op.args) for op in s.net.ops):
        raise FormatError(
            "a step that draws random numbers or updates blobs cannot be run again for its gradient. "
            "Save the net without its backward pass, and add ours with `minimize`"
        )
    of = {results[picked(outputs, i)]: s.outside[seed] for i, seed in zip(seeded, seeds, strict=True)}
    read = [blob for blob in dict.fromkeys(wrt) if blob in s.outside]  # `param` may list one that no step reads
    grads = s.net.add_gradient_ops(of, [s.outside[blob] for blob in read])
    # Caffe2 adds up the gradients of a blob that is listed twice. Ours is the total, so the second gets zeros.
    unclaimed = {blob: grads[s.outside[blob]] for blob in read}
    parts = [unclaimed.pop(blob) if blob in unclaimed else s.net.FillLike(s.outside[blob]) for blob in wrt]
    ops = s.finish(dict(zip(s.message.output, parts, strict=True)))
    return [op.model_copy(update={"role": "gradient"}) for op in ops]
