"""Gives each tensor a view of a buffer, and lists the instructions that fill the buffers.

Reshapes, transposes, slices, broadcasts and windows become strides. A result lies in memory as its input does,
so the channels-last order that a convolution produces carries through a whole net, forward and backward.
"""

import itertools
import operator
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from opgraph.compiler.gemms import as_gemm
from opgraph.dtypes import INT64
from opgraph.ir import Graph, Primitive, Tensor, ancestors
from opgraph.ir.origin import NOWHERE
from opgraph.ir.primitives.assembly import Assemble
from opgraph.ir.primitives.calls import Call, Output
from opgraph.ir.primitives.checks import Check
from opgraph.ir.primitives.collectives import Allreduce, FromRoot
from opgraph.ir.primitives.elementwise import Cast, Elementwise
from opgraph.ir.primitives.indexing import Scatter
from opgraph.ir.primitives.loops import Loop
from opgraph.ir.primitives.products import Contract
from opgraph.ir.primitives.reductions import Reduction
from opgraph.ir.primitives.sources import Constant, Input, Iota, Table, Unset
from opgraph.ir.primitives.views import Broadcast, Reshape, Slice, Transpose, inverse_of
from opgraph.ir.primitives.windows import Fold, Windows
from opgraph.kernels.buffers import COUNTER, Buffer, View
from opgraph.kernels.instructions import Argument, Await, Instruction, OnRows
from opgraph.kernels.loops import LoopOnViews, Slot
from opgraph.kernels.schedule import Result
from opgraph.schema import TensorSpec
from opgraph.sizes import estimate

_VIEWS = Reshape, Transpose, Broadcast, Slice, Windows
LOWERED_HERE = Input, Constant, Table, Iota, Unset, *_VIEWS, Assemble, Output, Contract, Loop
"""What this pass turns into views, copies and GEMMs, so that no back end sees it."""


def bufferize(
    graph: Graph, results: Sequence[Result], has_epilogues: bool
) -> tuple[list[Instruction], list[Buffer], dict[Buffer, Result]]:
    """The instructions, each input's buffer, and a dense buffer of its own for each output that changes anything."""
    inputs = [View.allocate(x.shape, x.dtype) for x in graph.inputs]
    bufferizer = _Bufferizer(graph, inputs, has_epilogues)
    outputs = bufferizer.results(graph, results)
    return bufferizer.instructions, [view.buffer for view in inputs], outputs


class _Bufferizer:
    def __init__(self, graph: Graph, inputs: Sequence[View], has_epilogues: bool) -> None:
        self.instructions: list[Instruction] = []
        self._views = dict(zip(graph.inputs, inputs, strict=True))
        self._outputs: dict[Tensor, list[View]] = {}
        """For a node with several results, the view of each."""
        self._reserved = {*(view.buffer for view in inputs), COUNTER}
        """Buffers that cannot become a result's own."""
        self._in_flight: dict[Buffer, Instruction] = {}
        """For the result of each Allreduce that has begun, the instruction that waits for it."""
        self._has_epilogues, self._origin = has_epilogues, NOWHERE
        # Whatever may refuse the step goes first, so that state can be written in place after it.
        early = set(ancestors(node for node in graph.nodes if node.primitive.may_refuse))
        for node in sorted(graph.nodes, key=lambda node: node not in early):
            self._origin = node.origin
            self._views[node] = self._place(node)

    def results(self, graph: Graph, results: Sequence[Result]) -> dict[Buffer, Result]:
        return {
            self._result(node): result
            for node, result in zip(graph.outputs, results, strict=True)
            if result.destination is None or node is not graph.inputs[result.destination]
        }

    def _result(self, node: Tensor) -> Buffer:
        view, self._origin = self._views[node], node.origin
        is_shared = view.buffer in self._reserved or view.buffer.contents is not None
        if is_shared or not (view.is_whole and view.is_contiguous):
            view = self.copy(view)
        self._await(view.buffer)
        self._reserved.add(view.buffer)
        return view.buffer

    def emit(
        self, primitive: Primitive, inputs: Sequence[View], outputs: Sequence[View], updates: bool = False
    ) -> None:
        is_empty = not isinstance(primitive, Call | LoopOnViews) and not all(view.size for view in outputs or inputs)
        if is_empty:
            return
        for view in inputs:
            self._await(view.buffer)
        if isinstance(primitive, Elementwise | Reduction):
            # With the axes in the order of memory, maps fuse whatever transposes stand between them.
            lead = inputs[0] if isinstance(primitive, Reduction) else outputs[0]
            order = [axis for axis in range(lead.ndim) if lead.shape[axis] == 1]
            order += [axis for axis in lead.order if axis not in order]
            inputs, outputs = ([view.transpose(order) for view in views] for views in (inputs, outputs))
            if isinstance(primitive, Reduction):
                primitive = replace(primitive, axes=tuple(sorted(map(order.index, primitive.axes))))
        arguments = [_argument(x) if isinstance(primitive, Elementwise) else x for x in inputs]
        self.instructions.append(Instruction(primitive, arguments, list(outputs), self._origin, updates))

    def _await(self, buffer: Buffer) -> None:
        """An Allreduce runs beside what follows it, until its result is needed."""
        if buffer in self._in_flight:
            self.instructions.append(self._in_flight.pop(buffer))

    def copy(self, view: View) -> View:
        copy = View.allocate(view.shape, view.dtype)
        self.emit(Cast(view.dtype), [view], [copy])
        return copy

    def contiguous(self, view: View) -> View:
        return view if view.is_contiguous and view.buffer is not COUNTER else self.copy(view)

    def _with_contiguous_rows(self, x: View) -> View:
        """x, or a copy if its last axis is not contiguous. Other axes that are broadcast stay so."""
        if x.shape[-1:] in ((), (1,)) or x.strides[-1] == 1:
            return x
        distinct = (size if stride else 1 for size, stride in zip(x.shape[:-1], x.strides, strict=False))
        return self.copy(x._replace(shape=(*distinct, x.shape[-1]))).broadcast_to(x.shape)

    def _place(self, node: Tensor) -> View:
        inputs = [self._views[x] for x in node.inputs]
        primitive = node.primitive
        match primitive, inputs:
            case Elementwise(), _:
                inputs = [x.broadcast_to(node.shape) for x in inputs]
                return self._computed(node, inputs, _order_of(inputs))
            case Reduction(), _:
                return self._computed(node, inputs, _order_of(inputs))
            case Constant() as constant, _:
                return View.of_constant(constant.compact()).broadcast_to(node.shape)
            case Table() as table, _:
                return View.of_table(table)
            case Iota(steps=steps), _:
                return View(COUNTER, node.shape, steps)
            case Unset(), _:
                return View.allocate(node.shape, node.dtype)
            case Reshape(), [x]:
                return x.reshape(node.shape) or self._reshaped_copy(x, node.shape)
            case Transpose(axes), [x]:
                return x.transpose(axes)
            case Broadcast(), [x]:
                return x.broadcast_to(node.shape)
            case Slice(region), [x]:
                return x.slice(region)
            case Windows(window), [x]:
                return x.windows(window)
            case Assemble(regions=regions), pieces:
                whole = View.allocate(node.shape, node.dtype, _order_of(pieces))
                for piece, region in zip(node.inputs, regions, strict=True):
                    self._fill(whole.slice(region), piece)
                return whole
            case Contract() as contract, [a, b]:
                gemm, y = as_gemm(node, contract, a, b, self._has_epilogues)
                self.emit(gemm.primitive, gemm.reads, gemm.outputs)
                return y
            case Check(), [x]:
                self.emit(primitive, [self.contiguous(x)], [])
                return x
            case Call(outputs=count), _:
                arguments = [self.contiguous(x) for x in inputs[:-count]]
                self._outputs[node] = [self._writable(x) for x in node.inputs[-count:]]
                self.emit(primitive, arguments, self._outputs[node], updates=True)
                return self._outputs[node][0]
            case Loop() as loop, _:
                self._outputs[node] = self._loop(loop, node.inputs)
                return self._outputs[node][0]
            case OnRows() as kernel, _:
                rows = [self._with_contiguous_rows(x) for x in inputs]
                self._outputs[node] = kernel.results(*rows)
                self.emit(primitive, rows, self._outputs[node])
                return self._outputs[node][0]
            case Output(index=index), _:
                return self._outputs[node.inputs[0]][index]
            case FromRoot(), [x]:
                y = self.copy(x)
                self.emit(primitive, [], [y], updates=True)
                return y
            case Allreduce(), [x]:
                y, request = self.copy(x), View.allocate([1], INT64)
                self.emit(primitive, [], [y, request], updates=True)
                if y.size:
                    self._in_flight[y.buffer] = Instruction(Await(), [request], [y], node.origin, updates=True)
                return y
            case Scatter(), [_, *others]:
                arguments, y = [self.contiguous(each) for each in others], self._writable(node.inputs[0])
                if arguments[0].size:
                    self.emit(primitive, arguments, [y], updates=True)
                return y
            case Fold(), [x]:
                return self._computed(node, [self._with_contiguous_rows(x)], None)
            case _:  # any other kernel gets row-major operands
                row_major = {x: self.contiguous(x) for x in dict.fromkeys(inputs)}
                return self._computed(node, [row_major[x] for x in inputs], None)

    def _loop(self, loop: Loop, inputs: Sequence[Tensor]) -> list[View]:
        """The last carries, and then the stacked results."""
        carries = list(map(self._writable, inputs[: loop.carries]))
        others = [self._views[x] for x in inputs[loop.carries :]]
        scanned, captured = others[: loop.scanned], others[loop.scanned :]
        rows, slots, stacked = [], {}, []
        for x in scanned:
            runs_backwards = any(estimate(stride) < 0 for stride in x.strides[1:])
            x = self.copy(x) if x.buffer is COUNTER or runs_backwards else x
            row = _row_of(x)
            rows.append(row)
            slots[row.buffer] = Slot.of_rows(x, row.buffer, loop.course.reverse)
        body = _Bufferizer(loop.body, [*carries, *rows, *captured], self._has_epilogues)
        wanted = [
            Result("", TensorSpec(y.shape, y.dtype), y.shape, position if position < loop.carries else None)
            for position, y in enumerate(loop.body.outputs)
        ]
        results = body.results(loop.body, wanted)
        for buffer, result in results.items():
            if result.destination is None:
                buffer.is_aligned = False
                stacked.append(View.allocate((loop.course.length or 0, *result.shape), buffer.dtype))
                slots[buffer] = Slot.of_rows(stacked[-1], buffer, loop.course.reverse)
        code = LoopOnViews(loop.course, loop.may_refuse, body.instructions, [x.buffer for x in carries], slots, results)
        self.emit(code, [*(slots[row.buffer].view for row in rows), *captured], carries + stacked, updates=True)
        return carries + stacked

    def _writable(self, node: Tensor) -> View:
        """A copy that an instruction may update. The memory pass can often drop it."""
        return self._views[node] if isinstance(node.primitive, Unset) else self.copy(self._views[node])

    def _fill(self, target: View, piece: Tensor) -> None:
        """Copies a piece to its region. One that was copied only to be reshaped is read where it first lay."""
        source, region = self._views[piece], target
        while isinstance(step := piece.primitive, Reshape | Transpose):
            (x,) = piece.inputs
            undone = region.reshape(x.shape) if isinstance(step, Reshape) else region.transpose(inverse_of(step.axes))
            if undone is None:
                break
            piece, region = x, undone
            if self._views[piece].buffer is not source.buffer:
                source, target = self._views[piece], region
        self.emit(Cast(target.dtype), [source], [target])

    def _reshaped_copy(self, x: View, shape: Sequence[int]) -> View:
        """For a reshape that strides cannot express.

        Only axes that it merges or splits together must become row-major. Such runs of axes keep their order in
        memory, so the channels of a shuffle stay last.
        """
        boundaries = set(itertools.accumulate(shape, operator.mul))
        runs: list[list[int]] = [[]]
        for axis, size in enumerate(itertools.accumulate(x.shape, operator.mul)):
            runs[-1].append(axis)
            if size in boundaries and axis + 1 < x.ndim:
                runs.append([])
        runs.sort(key=lambda run: -min(abs(estimate(x.strides[axis])) for axis in run))
        copy = View.allocate(x.shape, x.dtype, None if x.is_broadcast else itertools.chain(*runs))
        self.emit(Cast(x.dtype), [x], [copy])
        reshaped = copy.reshape(shape)
        assert reshaped
        return reshaped

    def _computed(self, node: Tensor, inputs: Sequence[View], order: Sequence[int] | None) -> View:
        y = View.allocate(node.shape, node.dtype, order)
        self.emit(node.primitive, inputs, [y])
        return y


def _row_of(x: View) -> View:
    """One row of x, in a buffer that reaches from its first element to its last."""
    shape, strides = x.shape[1:], x.strides[1:]
    last = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    return View(Buffer(last + 1 if x.size else 0, x.dtype, is_aligned=False), shape, strides)


def _order_of(views: Sequence[View]) -> list[int] | None:
    """The order in memory of the first view that has one."""
    ordered = (view for view in views if not view.is_broadcast and view.size > 1 and view.buffer is not COUNTER)
    return next((view.order for view in ordered), None)


def _argument(view: View) -> Argument:
    """A single constant travels in the kernel's arguments."""
    contents = view.buffer.contents
    if contents is None or view.buffer.size != 1:
        return view
    if isinstance(contents, Table):
        return contents
    scalar: np.generic = contents.view(view.dtype).flat[0]
    return scalar
