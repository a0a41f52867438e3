"""The RNN and LSTM layers.

Their bottoms are a sequence (steps, streams, ...), flags (steps, streams) that are 0 where a stream begins anew,
perhaps a static input (streams, ...), and with `expose_hidden` the first states (1, streams, num_output).
"""

from collections.abc import Callable, Sequence

import numpy as np

from opgraph.dims import Dim, FreeDim, product, shapes_differ
from opgraph.errors import FormatError
from opgraph.formats.caffe.layer import Layer, builtin
from opgraph.tensor_code import Blob

Cell = Callable[[Blob, Sequence[Blob]], Sequence[Blob]]
"""Gives the next states, from the sum of a step's products and the previous states."""


@builtin("LSTM", bottoms=(2, 5), tops=(1, 3))
def lstm(layer: Layer) -> None:
    hidden = _recur(layer, ["h", "c"], 4, lambda gates, states: layer.net.LSTMUnit([*states, gates], 2))
    layer.emit("Copy", hidden)


@builtin("RNN", bottoms=(2, 4), tops=(1, 2))
def rnn(layer: Layer) -> None:
    p = layer.message.recurrent_param
    hidden = _recur(layer, ["h"], 1, lambda total, _: [layer.net.Tanh(total)])
    w = layer.param("out_w", [p.num_output, p.num_output], p.weight_filler)
    layer.emit("Tanh", layer.net.FC([hidden, w, layer.param("out_b", [p.num_output], p.bias_filler)], axis=2))


def _recur(layer: Layer, states: Sequence[str], gates: int, cell: Cell) -> Blob:
    """Adds the scan, and gives `h` at each step. The last states go to the further tops, or are kept for later."""
    p, net = layer.message.recurrent_param, layer.net
    x, flags, static, exposed = _bottoms(layer, len(states))
    width = gates * p.num_output
    w = layer.param("x_w", [width, product(layer.shape[2:])], p.weight_filler)
    from_inputs = net.FC([x, w, layer.param("x_b", [width], p.bias_filler)], axis=2)  # one product for all steps
    if static:
        w = layer.param("static_w", [width, product(layer.spec(static).shape[1:])], p.weight_filler)
        from_inputs = net.Add([from_inputs, net.FC([static, w])])
    recurrent = layer.param("h_w", [width, p.num_output], p.weight_filler)

    def step(previous: Sequence[Blob], row: tuple[Blob, Blob]) -> tuple[Sequence[Blob], Blob]:
        continued = [net.Mul([state, row[1]]) for state in previous]
        following = cell(net.Add([row[0], net.FC([continued[0], recurrent])]), continued)
        return following, following[0]

    kept = [] if exposed else [_kept_state(layer, name) for name in states]
    first = [net.Squeeze(state, dims=[0]) for state in exposed] or [_for_streams(layer, state) for state in kept]
    last, hidden = net.scan(step, first, (from_inputs, net.ExpandDims(flags, dims=[2])))
    for state, blob in zip(last, kept or layer.tops[1:], strict=True):
        net.ExpandDims(state, blob, dims=[0])
    return Blob(hidden, net)


def _bottoms(layer: Layer, states: int) -> tuple[str, str, str | None, list[str]]:
    """The sequence, the flags, the static input and the exposed states, checked against one another."""
    p, (x, flags, *rest) = layer.message.recurrent_param, layer.bottoms
    count = states if p.expose_hidden else 0
    if not p.num_output:
        raise FormatError("its `num_output` must be positive")
    if len(rest) - count not in (0, 1) or len(layer.tops) != 1 + count:
        raise FormatError(
            f"{'with' if count else 'without'} `expose_hidden` it takes {2 + count} or {3 + count} bottoms and "
            f"{1 + count} tops, but has {len(layer.bottoms)} and {len(layer.tops)}"
        )
    if len(layer.shape) < 3:
        raise FormatError(f"{x!r} has shape {layer.shape}, but needs axes for the steps, the streams and the features")
    static, exposed = (rest[0] if len(rest) > count else None), rest[len(rest) - count :]

    def leading_axes(steps: Dim, streams: Dim) -> list[tuple[str, tuple[Dim, ...]]]:
        axes: list[tuple[str, tuple[Dim, ...]]] = [(x, (steps, streams)), (flags, (steps, streams))]
        axes += [(state, (1, streams, p.num_output)) for state in exposed]
        return [*axes, (static, (streams,))] if static else axes

    for blob, wanted in leading_axes(*layer.shape[:2]):
        shape = layer.spec(blob).shape
        if shapes_differ(shape[: len(wanted)] if blob in (x, static) else shape, wanted):
            raise FormatError(f"{blob!r} has shape {shape}, but needs {wanted}, as {x!r} has {layer.shape}")
    stem = layer.message.bottom[1]  # layers with other flags may have other lengths
    for blob, wanted in leading_axes(FreeDim(f"{stem}_steps"), FreeDim(f"{stem}_streams")):
        for axis, size in enumerate(wanted):
            layer.draft.sequence_axes.setdefault((blob, axis), size)
    return x, flags, static, exposed


def _kept_state(layer: Layer, suffix: str) -> str:
    """Declares the state that one call leaves for the next. At first it has no streams."""
    draft, units = layer.draft, layer.message.recurrent_param.num_output
    blob = draft.unused(f"{layer.name or layer.tops[0]}_{suffix}")
    draft.add_weight(blob, [1, FreeDim(f"{blob}_streams"), units], trainable=False)
    layer.net.init.ConstantFill([], blob, shape=[1, 0, units])
    draft.arrays[blob] = np.zeros((1, 0, units), "float32")
    return blob


def _for_streams(layer: Layer, kept: str) -> Blob:
    """A kept state for as many streams as there are now. New ones begin with zeros."""
    net, units = layer.net, layer.message.recurrent_param.num_output
    zeros = net.ConstantFill(net.Sizes(layer.bottom, sizes=f"x0[1], {units}"), input_as_shape=True)
    rows = net.Concat([net.Squeeze(kept, dims=[0]), zeros], axis=0)
    return Blob(net.Gather([rows, net.Range([net.Sizes(layer.bottom, sizes="x0[1]")])]), net)
