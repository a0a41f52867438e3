"""RNN, GRU and LSTM as scans.

PyTorch's own operators fix the length when they are traced, so capturing puts `recurrent` in their place.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from opgraph import math, ops
from opgraph.pytorch.converters.table import CONVERTERS
from opgraph.tensor_code import Blob

KINDS = {torch.lstm: "lstm", torch.gru: "gru", torch.rnn_tanh: "tanh", torch.rnn_relu: "relu"}

torch.library.define(
    "opgraph::recurrent",
    "(str kind, Tensor x, Tensor[] states, Tensor[] weights, bool has_biases, int layers, float dropout, bool train, "
    "bool bidirectional, bool batch_first) -> Tensor[]",
)
recurrent = torch.ops.opgraph.recurrent.default


def _shapes(kind: str, x: Any, states: Sequence[Any], *how: Any) -> list[Any]:
    *_, bidirectional, _ = how
    features = states[0].shape[2] * (2 if bidirectional else 1)
    return [x.new_empty(*x.shape[:2], features), *map(torch.empty_like, states)]


torch.library.register_fake("opgraph::recurrent", _shapes)


def _lstm(from_x: Blob, from_h: Blob, h: Blob, c: Blob) -> list[Any]:
    admit, forget, candidate, emit = math.split(from_x + from_h, 4, -1)
    c = math.sigmoid(forget) * c + math.sigmoid(admit) * math.tanh(candidate)
    return [math.sigmoid(emit) * math.tanh(c), c]


def _gru(from_x: Blob, from_h: Blob, h: Blob) -> list[Any]:
    (x_reset, x_update, x_new), (h_reset, h_update, h_new) = math.split(from_x, 3, -1), math.split(from_h, 3, -1)
    new = math.tanh(x_new + math.sigmoid(x_reset + h_reset) * h_new)
    return [new + math.sigmoid(x_update + h_update) * (h - new)]


_CELLS: dict[str, Callable[..., list[Any]]] = {
    "lstm": _lstm,
    "gru": _gru,
    "tanh": lambda from_x, from_h, _: [math.tanh(from_x + from_h)],
    "relu": lambda from_x, from_h, _: [ops.Relu(from_x + from_h)],
}


def _scanned(kind: str, has_biases: bool, x: Any, first: Sequence[Blob], weights: Sequence[Blob], reverse: bool) -> Any:
    x_w, h_w, *others = weights
    biases, projections = (others[:2], others[2:]) if has_biases else ([], others)

    def step(states: Sequence[Blob], from_x: Blob) -> Any:
        h, *rest = _CELLS[kind](from_x, ops.FC(states[0], h_w, *biases[1:]), *states)
        h = functools.reduce(ops.FC, projections, h)
        return [h, *rest], h

    return x.net.scan(step, first, ops.FC(x, x_w, *biases[:1], axis=2), reverse=reverse)


def convert(kind: str, x: Blob, states: Sequence[Blob], weights: Sequence[Blob], *how: Any) -> list[Any]:
    has_biases, layers, dropout, train, bidirectional, batch_first = how
    directions = 2 if bidirectional else 1
    count = len(weights) // (layers * directions)
    x = x.swapaxes(0, 1) if batch_first else x
    lasts = []
    for layer in range(layers):
        if layer and dropout and train:
            x = ops.Dropout(x, ratio=dropout)
        outputs = []
        for direction in range(directions):
            cell = layer * directions + direction
            first, own = [state[cell] for state in states], weights[cell * count : (cell + 1) * count]
            last, output = _scanned(kind, has_biases, x, first, own, reverse=direction == 1)
            lasts.append(last)
            outputs.append(output)
        x = math.concatenate(outputs, -1)
    return [x.swapaxes(0, 1) if batch_first else x, *map(math.stack, zip(*lasts, strict=True))]


CONVERTERS[recurrent] = convert
