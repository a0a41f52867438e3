"""The third pass: gives each tensor a view of a buffer, and lists the instructions that fill the buffers.

Reshapes, transposes, slices, broadcasts and windows become strides. A result lies in memory as its input does,
so the channels-last order that a convolution produces carries through a whole net, forward and backward.
"""

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from opgraph.kernels.lazy import Tensor, ancestors
from opgraph.kernels.lazy.tensor import ELEMENTWISE, INT64, REDUCTIONS, inverse_of
from opgraph.kernels.storage import COUNTER, Buffer, View
from opgraph.kernels.work import Argument, Instruction
from opgraph.runtime import contraction
from opgraph.runtime.simplify import compact

_CHECKS = ("check", "call")


class Layout:
    def __init__(self, inputs: Sequence[Buffer], epilogues: bool) -> None:
        self.epilogues = epilogues
        """Whether products end in a map, which can store at any strides."""
        self.instructions: list[Instruction] = []
        self._inputs = inputs
        self._views: dict[Tensor, View] = {}
        self._outputs: dict[Tensor, list[View]] = {}
        self._spoken_for = {*inputs, COUNTER}
        self._in_flight: dict[Buffer, Instruction] = {}
        self._origin: Any = None

    def place(self, results: Sequence[Tensor], checks: Sequence[Tensor]) -> list[Buffer]:
        """Returns a buffer of its own, in row-major order, for each result."""
        nodes = ancestors([*results, *checks])
        # Whatever may refuse the step goes first, so that state can be written in place after it.
        early = ancestors(node for node in nodes if node.op in _CHECKS)
        for node in dict.fromkeys(early + nodes):
            self._origin = node.origin
            self._views[node] = self._place(node)
        return [self._result(node) for node in results]

    def _result(self, node: Tensor) -> Buffer:
        view, self._origin = self._views[node], node.origin
        is_shared = view.buffer in self._spoken_for or view.buffer.contents is not None
        if is_shared or not (view.is_whole and view.is_contiguous):
            view = self.copy(view)
        self._await(view.buffer)
        self._spoken_for.add(view.buffer)
        return view.buffer

    def emit(
        self, op: str, inputs: Sequence[View], outputs: Sequence[View], *attrs: Any, updates: bool = False
    ) -> None:
        if op != "call" and not all(view.size for view in outputs or inputs):
            return
        for view in inputs:
            self._await(view.buffer)
        if op in ELEMENTWISE or op in REDUCTIONS:
            # With the axes in the order of memory, maps fuse whatever transposes stand between them.
            lead = inputs[0] if op in REDUCTIONS else outputs[0]
            order = sorted(lead.order, key=lambda axis: axis if lead.shape[axis] == 1 else lead.ndim)
            inputs, outputs = ([view.transpose(order) for view in views] for views in (inputs, outputs))
            attrs = (tuple(sorted(map(order.index, attrs[0]))),) if op in REDUCTIONS else ()
        arguments = [_argument(x) if op in ELEMENTWISE else x for x in inputs]
        self.instructions.append(Instruction(op, arguments, list(outputs), attrs, self._origin, updates))

    def _await(self, buffer: Buffer) -> None:
        """An Allreduce runs beside what follows it, until its result is needed."""
        if buffer in self._in_flight:
            self.instructions.append(self._in_flight.pop(buffer))

    def copy(self, view: View) -> View:
        copy = View.allocate(view.shape, view.dtype)
        self.emit("cast", [view], [copy])
        return copy

    def contiguous(self, view: View) -> View:
        return view if view.is_contiguous and view.buffer is not COUNTER else self.copy(view)

    def _place(self, node: Tensor) -> View:
        inputs = [self._views[x] for x in node.inputs]
        if node.op in ELEMENTWISE:
            inputs = [x.broadcast_to(node.shape) for x in inputs]
            return self._computed(node, inputs, _order_of(inputs))
        if node.op in REDUCTIONS:
            return self._computed(node, inputs, _order_of(inputs))
        match node.op, inputs:
            case "input", _:
                return View.allocate(node.shape, node.dtype)._replace(buffer=self._inputs[node.attrs[0]])
            case "constant", _:
                return View.of_constant(compact(node.attrs[0])).broadcast_to(node.shape)
            case "iota", _:
                return View(COUNTER, node.shape, node.attrs[0])
            case "reshape", [x]:
                return x.reshape(node.shape) or self._reshaped_copy(x, node.shape)
            case "transpose", [x]:
                return x.transpose(node.attrs[0])
            case "broadcast", [x]:
                return x.broadcast_to(node.shape)
            case "slice", [x]:
                return x.slice(node.attrs[0])
            case "windows", [x]:
                return x.windows(node.attrs[0])
            case "mosaic", pieces:
                whole = View.allocate(node.shape, node.dtype, _order_of(pieces))
                for piece, region in zip(node.inputs, node.attrs[0], strict=True):
                    self._fill(whole.slice(region), piece)
                return whole
            case "contract", [a, b]:
                return contraction.place(self, node, a, b)
            case "check", [x]:
                self.emit("check", [self.contiguous(x)], [], *node.attrs)
                return x
            case "call", _:
                call, count = node.attrs
                arguments = [self.contiguous(x) for x in inputs[:-count]]
                self._outputs[node] = [self.copy(x) for x in inputs[-count:]]
                self.emit("call", arguments, self._outputs[node], *call, updates=True)
                return self._outputs[node][0]
            case "output", _:
                return self._outputs[node.inputs[0]][int(node.attrs[0])]
            case "allreduce" | "from_root", [x]:
                y = self.copy(x)
                requests = [View.allocate([1], INT64)] * (node.op == "allreduce")
                self.emit(node.op, [], [y, *requests], *node.attrs, updates=True)
                if requests and y.size:
                    self._in_flight[y.buffer] = Instruction("await", [*requests], [y], (), node.origin, updates=True)
                return y
            case "unset", _:
                return View.allocate(node.shape, node.dtype)
            case "scatter", [x, *others]:
                arguments = [self.contiguous(each) for each in others]
                y = x if node.inputs[0].op == "unset" else self.copy(x)  # the memory planner can often drop the copy
                if arguments[0].size:
                    self.emit("scatter", arguments, [y], *node.attrs, updates=True)
                return y
            case "fold", [x] if x.shape[-1] == 1 or x.strides[-1] == 1:
                return self._computed(node, [x], None)
            case _:
                return self._computed(node, [self.contiguous(x) for x in inputs], None)

    def _fill(self, target: View, piece: Tensor) -> None:
        """A piece that was copied only to be reshaped is read where it first lay."""
        best, place = (self._views[piece], target), target
        while piece.op in ("reshape", "transpose"):
            (original,) = piece.inputs
            undone = (
                place.reshape(original.shape) if piece.op == "reshape" else place.transpose(inverse_of(*piece.attrs))
            )
            if undone is None:
                break
            piece, place = original, undone
            if self._views[piece].buffer is not best[0].buffer:
                best = self._views[piece], place
        self.emit("cast", best[:1], best[1:])

    def _reshaped_copy(self, x: View, shape: Sequence[int]) -> View:
        """Runs of axes that do not mix keep their order in memory, so shuffled channels stay last."""
        boundaries = set(itertools.accumulate(shape, operator.mul))
        runs: list[list[int]] = [[]]
        for axis, size in enumerate(itertools.accumulate(x.shape, operator.mul)):
            runs[-1].append(axis)
            runs += [[]] * (size in boundaries and axis + 1 < x.ndim)
        runs.sort(key=lambda run: -min(abs(x.strides[axis]) for axis in run))
        copy = View.allocate(x.shape, x.dtype, None if x.is_broadcast else itertools.chain(*runs))
        self.emit("cast", [x], [copy])
        reshaped = copy.reshape(shape)
        assert reshaped
        return reshaped

    def _computed(self, node: Tensor, inputs: Sequence[View], order: Sequence[int] | None) -> View:
        y = View.allocate(node.shape, node.dtype, order)
        self.emit(node.op, inputs, [y], *node.attrs)
        return y


def _order_of(views: Sequence[View]) -> list[int] | None:
    """The order in memory of the first view that has one."""
    return next(
        (view.order for view in views if not view.is_broadcast and view.size > 1 and view.buffer is not COUNTER), None
    )


def _argument(view: View) -> Argument:
    """A single constant travels in the kernel's arguments."""
    contents = view.buffer.contents
    if contents is None or contents.size != 1:
        return view
    scalar: np.generic = contents.flat[0]
    return scalar
