"""An ONNX graph under construction."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnx
from numpy.typing import DTypeLike

from opgraph.dims import Dim, FreeDim, Shape, free_among, known
from opgraph.dtypes import Array, DType
from opgraph.schema import SubNet, TensorSpec
from opgraph.schema.names import Names

LAST = np.iinfo(np.int64).max
"""As the end of a slice, the end of its axis."""

LONGEST_SHAPE = 64
"""A constant of up to this many elements may hold sizes."""

_DEEPEST_NESTING = 31  # protobuf reads messages 100 deep, and each sub-graph takes three levels


class Inexpressible(Exception):
    """ONNX cannot express an operator, for the reason given."""


class Value(str):
    """The name of a tensor in the graph, with its spec."""

    spec: TensorSpec
    shape: Shape
    dtype: DType
    ndim: int

    def __new__(cls, name: str, spec: TensorSpec) -> Value:
        self = super().__new__(cls, name)
        self.spec, self.shape, self.dtype, self.ndim = spec, spec.shape, spec.dtype, spec.ndim
        return self

    def number(self, value: float) -> Array:
        """A scalar of this tensor's dtype."""
        return np.array(value, self.dtype)


Operand: TypeAlias = str | Array | Sequence[Dim] | None
"""A tensor's name, a constant, a list of sizes or axes, or an optional input that is left out."""


class Node(NamedTuple):
    kind: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]

    @property
    def reads(self) -> list[str]:
        """Its inputs, and all that its sub-graphs read."""
        graphs = [each for each in self.attributes.values() if isinstance(each, Subgraph)]
        return [*self.inputs, *(name for graph in graphs for node in graph.nodes for name in node.reads)]


class Subgraph(NamedTuple):
    nodes: list[Node]
    inputs: list[Value]
    outputs: list[Value]


def element_type(dtype: DTypeLike) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


class Builder:
    """`g.Relu(x)` appends a node and returns the name of its output. A repeated node is made once."""

    def __init__(self, reserved: Iterable[str], add_net: Callable[[SubNet, Sequence[Value]], list[Value]]) -> None:
        self.names, self.add_net = Names(reserved), add_net
        self.nodes: list[Node] = []
        self.constants: dict[str, Array] = {}
        self.unranked: set[str] = set()
        """Tensors that lose a free axis when its size is 1, so that their specs hold only for other sizes."""
        self._made: dict[object, tuple[str, ...]] = {}
        self._axes: dict[Dim, tuple[Value, int]] = {}  # where each free dimension can be measured
        self._depth = 0

    def __getattr__(self, kind: str) -> functools.partial[str]:
        if not kind[0].isupper():
            raise AttributeError(kind)
        return functools.partial(self.add, kind)

    def add(self, kind: str, *inputs: Operand, **attributes: Any) -> str:
        return self.add_many(1, kind, *inputs, **attributes)[0]

    def add_many(self, outputs: int, kind: str, *inputs: Operand, **attributes: Any) -> tuple[str, ...]:
        names = [self._name_of(operand) for operand in inputs]
        while names and not names[-1]:
            names.pop()
        key = kind, tuple(names), outputs, repr(attributes)
        if key not in self._made or kind.startswith("Random"):
            self._made[key] = tuple(self.names.fresh(kind) for _ in range(outputs))
            self.nodes.append(Node(kind, tuple(names), self._made[key], attributes))
        return self._made[key]

    def copy(self, x: str) -> str:
        """An Identity with a new name. Unlike other nodes, it is made again each time."""
        self.nodes.append(Node("Identity", (str(x),), (self.names.fresh("Identity"),), {}))
        return self.nodes[-1].outputs[0]

    @contextlib.contextmanager
    def nested(self) -> Iterator[list[Node]]:
        """Gives the nodes that are added inside, which later ones cannot read."""
        if self._depth == _DEEPEST_NESTING:
            raise Inexpressible(f"its loops and branches nest more than {_DEEPEST_NESTING} deep")
        outer = self.nodes, self._made, self._axes, self._depth
        self.nodes, self._made, self._axes, self._depth = [], dict(self._made), dict(self._axes), self._depth + 1
        try:
            yield self.nodes
        finally:
            self.nodes, self._made, self._axes, self._depth = outer

    def constant(self, array: Array) -> str:
        key = array.dtype, array.shape, array.tobytes()
        if key not in self._made:
            self._made[key] = (self.names.fresh("constant"),)
            self.constants[self._made[key][0]] = array
        return self._made[key][0]

    def _name_of(self, operand: Operand) -> str:
        if operand is None or isinstance(operand, str):
            return str(operand or "")
        return self.constant(operand) if isinstance(operand, np.ndarray) else self.sizes(operand)

    def measure_from(self, values: Iterable[Value]) -> None:
        """From now on, the free dimensions of these tensors are read from them."""
        for value in values:
            self._axes.update((size, (value, axis)) for axis, size in enumerate(value.shape) if not known(size))

    def sizes(self, dims: Sequence[Dim]) -> str:
        """An int64 vector. Free dimensions are measured as the model runs."""
        pieces: list[str] = []
        for is_known, group in itertools.groupby(dims, known):
            run = list(group)
            if is_known:
                pieces.append(self.constant(np.array(run, np.int64)))
            else:
                pieces += map(self._measured, free_among(run))
        if not pieces:
            return self.constant(np.zeros(0, np.int64))
        return pieces[0] if len(pieces) == 1 else self.Concat(*pieces, axis=0)

    def _measured(self, dim: FreeDim) -> str:
        if dim in self._axes:
            value, axis = self._axes[dim]
            return self.Shape(value, start=axis, end=axis + 1)
        size = functools.reduce(self.Mul, map(self._solved, dim.names))
        size = size if dim.scale == 1 else self.Mul(size, [dim.scale])
        return self.Add(size, [dim.offset]) if dim.offset else size

    def _solved(self, name: str) -> str:
        """The size that a name stands for, from an axis whose size is `scale * name + offset`."""
        if name in self._axes:
            return self._measured(FreeDim(name))
        for dim in self._axes:
            if isinstance(dim, FreeDim) and dim.names == (name,):
                return self.Div(self.Sub(self._measured(dim), [dim.offset]), [dim.scale])
        if isinstance(name, FreeDim) and name.definition:
            left, symbol, right = name.definition
            a, b = self.sizes([left]), self.sizes([right])
            if symbol == "//":  # Div would round a negative size toward 0
                return self.Div(self.Sub(a, self.Mod(a, b)), b)
            return self.add({"+": "Add", "*": "Mul"}[symbol], a, b)
        raise Inexpressible(f"the size {name!r} cannot be measured")

    def counting(self, count: Dim) -> str:
        """The int64 vector 0, 1, ... of that length."""
        return self.Range(np.array(0), self.reshape(self.sizes([count]), []), np.array(1))

    def cast(self, x: Operand, dtype: DTypeLike) -> str:
        return x if isinstance(x, Value) and x.dtype == dtype else self.Cast(x, to=element_type(dtype))

    def reshape(self, x: str, shape: Sequence[Dim]) -> str:
        if isinstance(x, Value) and x.shape == tuple(shape):
            return x
        if sum(not known(size) for size in shape) == 1 and 0 not in shape:
            return self.Reshape(x, [size if known(size) else -1 for size in shape])
        return self.Reshape(x, shape, allowzero=int(0 in shape or not known(*shape)))

    def vector(self, x: Value) -> str:
        """The elements in a row."""
        return x if x.ndim == 1 else self.Reshape(x, [-1])

    def integers(self, x: Value) -> str:
        """The elements as an int64 vector, which is how ONNX takes sizes."""
        return self.cast(self.vector(x), np.int64)

    def matrix(self, x: Value, axis: int) -> str:
        """Of shape (the axes before `axis`, the rest)."""
        return x if (x.ndim, axis) in ((2, 1), (2, -1)) else self.Flatten(x, axis=axis)

    def channels_first(self, x: Value, order: str) -> str:
        return x if order == "NCHW" else self.Transpose(x, perm=[0, x.ndim - 1, *range(1, x.ndim - 1)])

    def in_order(self, y: str, ndim: int, order: str) -> str:
        """Undoes `channels_first`."""
        return y if order == "NCHW" else self.Transpose(y, perm=[0, *range(2, ndim), 1])
