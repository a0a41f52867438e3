"""Converters of recurrent layers, each direction of which is a scan."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from opgraph import math
from opgraph.dims import number
from opgraph.formats.onnx.importers.node import Node, converts, require
from opgraph.formats.onnx.importers.recorder import Recorder
from opgraph.net import control_flow
from opgraph.tensor_code import Blob
from opgraph.tensor_code.builder import building

_ACTIVATIONS = ("Sigmoid", "Tanh", "Relu", "Softsign", "Softplus")
_W, _R, _BIAS, _LENGTHS, _INITIAL_H, _INITIAL_C, _PEEPHOLES = range(1, 8)  # the inputs that follow x


@dataclass
class Direction:
    """One direction's share of the inputs."""

    node: Node
    index: int
    activations: list[str]

    def share(self, position: int, axis: int = 0) -> str:
        """Its part of the input at this position. Empty if that input is left out."""
        node, blob = self.node, self.node.input(position)
        return blob and node.op("Gather", blob, node.constant(self.index, "int64"), axis=axis, dense_gradient=True)

    def activate(self, which: int, x: str) -> str:
        limit = self.node["clip"]
        clipped = x if limit is None else self.node.op("Clip", x, min=-limit, max=limit)
        return self.node.op(self.activations[which], clipped)

    def gates(self, x: str, count: int) -> list[str]:
        return self.node.ops("Split", count, x, axis=-1)


Step: TypeAlias = Callable[[str, list[str]], list[str]]
"""From a step's projected input and the states, the next states."""
Cell: TypeAlias = Callable[[Direction, list[str]], Step]
"""From the recurrent weights and their bias, if any, the step."""


def _rnn(direction: Direction, recurrence: list[str]) -> Step:
    node = direction.node
    return lambda x, states: [direction.activate(0, node.op("Add", x, node.op("FC", *states, *recurrence)))]


def _gru(direction: Direction, recurrence: list[str]) -> Step:
    node, resets_last = direction.node, direction.node["linear_before_reset"]
    by_gate = list(zip(*(node.ops("Split", 3, each, axis=0) for each in recurrence), strict=True))

    def step(x: str, states: list[str]) -> list[str]:
        (h,), inputs = states, direction.gates(x, 3)
        keep, reset = (direction.activate(0, node.op("Add", inputs[i], node.op("FC", h, *by_gate[i]))) for i in (0, 1))
        if resets_last:
            recalled = node.op("Mul", reset, node.op("FC", h, *by_gate[2]))
        else:
            recalled = node.op("FC", node.op("Mul", reset, h), *by_gate[2])
        new = direction.activate(1, node.op("Add", inputs[2], recalled))
        return [node.op("Add", new, node.op("Mul", keep, node.op("Sub", h, new)))]

    return step


def _lstm(direction: Direction, recurrence: list[str]) -> Step:
    node = direction.node
    peepholes = direction.gates(direction.share(_PEEPHOLES), 3) if node.input(_PEEPHOLES) else []

    def gate(sums: list[str], which: int, c: str) -> str:
        total = node.op("Add", sums[which], node.op("Mul", peepholes[which], c)) if peepholes else sums[which]
        return direction.activate(0, total)

    def step(x: str, states: list[str]) -> list[str]:
        h, c = states
        sums = direction.gates(node.op("Add", x, node.op("FC", h, *recurrence)), 4)  # input, output, forget, cell
        written = node.op("Mul", gate(sums, 0, c), direction.activate(1, sums[3]))
        c = node.op("Add", node.op("Mul", gate(sums, 2, c), c), written)
        return [node.op("Mul", gate(sums, 1, c), node.op(direction.activations[2], c)), c]

    return step


def _run(direction: Direction, cell: Cell, state_count: int, backwards: bool) -> list[str]:
    """The hidden states of all steps, joined, and then each last state."""
    node, time_axis = direction.node, direction.node["layout"] or 0
    net, units = Recorder(node.builder), number(node.shape(node.inputs[_R])[-1])
    node.choice("hidden_size", None, units)
    biases = direction.gates(direction.share(_BIAS), 2) if node.input(_BIAS) else []
    x = net.blob(node.x).swapaxes(0, 1) if time_axis else net.blob(node.x)
    projected = net.blob(node.op("FC", str(x), direction.share(_W), *biases[:1], axis=2))
    given = [direction.share(position, time_axis) for position in (_INITIAL_H, _INITIAL_C)[:state_count]]
    lengths = node.input(_LENGTHS) and node.op("ExpandDims", node.input(_LENGTHS), dims=[1])
    step = cell(direction, [direction.share(_R), *biases[1:]])

    def body(previous: Sequence[Blob], row: tuple[Blob, Blob]) -> tuple[Any, Any]:
        states = list(map(net.blob, step(str(row[0]), list(map(str, previous)))))
        if not lengths:
            return states, states[0]
        running = row[1] < net.blob(lengths)
        held = [math.where(running, new, old) for new, old in zip(states, previous, strict=True)]
        return held, math.where(running, states[0], 0)

    with building(net):
        firsts = [net.blob(each) if each else math.zeros((x.shape[1], units), x.dtype) for each in given]
        times = math.arange(x.shape[0]) if lengths else None
        lasts, outputs = control_flow.scan(net, body, firsts, (projected, times), None, reverse=backwards)
    return list(map(str, [outputs.swapaxes(0, 1) if time_axis else outputs, *lasts]))


_LAYERS: dict[str, tuple[Cell, int, list[str]]] = {
    "RNN": (_rnn, 1, ["Tanh"]),
    "GRU": (_gru, 1, ["Sigmoid", "Tanh"]),
    "LSTM": (_lstm, 2, ["Sigmoid", "Tanh", "Tanh"]),
}


@converts(*_LAYERS)
def recurrent(node: Node) -> list[str]:
    cell, state_count, defaults = _LAYERS[node.schema.name]
    require(all(node.ndim(blob) == 3 for blob in node.inputs[:3]), "its input and weights must have 3 axes")
    time_axis = node.choice("layout", None, 0, 1) or 0
    ways = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
    backwards = ways[node.choice("direction", *ways)]
    activations, each = node["activations"] or defaults * len(backwards), len(defaults)
    suits = len(activations) >= each * len(backwards) and set(activations) <= set(_ACTIVATIONS)
    require(suits, f"it needs {each} activations for each direction, from {', '.join(_ACTIVATIONS)}")
    directions = [Direction(node, index, activations[index * each :]) for index in range(len(backwards))]
    runs = [_run(direction, cell, state_count, way) for direction, way in zip(directions, backwards, strict=True)]
    axes = [time_axis + 1, *[time_axis] * state_count]
    return [node.op("Concat", *parts, axis=axis, add_axis=True) for axis, *parts in zip(axes, *runs, strict=True)]
