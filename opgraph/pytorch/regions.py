"""Partitions a graph between us and PyTorch. Each run of nodes that we can convert becomes one call of a net."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.fx import GraphModule, Node
from torch.utils import _pytree as pytree

from opgraph.errors import DefinitionError, Error
from opgraph.net import Net
from opgraph.pytorch import tensors
from opgraph.pytorch.calls import NetFunction
from opgraph.pytorch.converters import CONVERTERS, overloads
from opgraph.pytorch.symbols import SYMBOLIC, expression_of, is_free
from opgraph.pytorch.translation import (
    ITEM,
    WITHOUT_EFFECT,
    Translation,
    declared_shape,
    example_of,
    is_arithmetic,
    name_of,
)

ORDER = "opgraph: order"
"""In a node's `meta`, the order of its axes in memory, if that is to differ from what PyTorch traced."""

STAYS = "opgraph: stays"
"""In a node's `meta`, that PyTorch runs it."""

_BY_STRIDES = set(overloads("as_strided as_strided_scatter"))


def is_view(node: Node) -> bool:
    """A view costs nothing, so each side makes those that it needs."""
    if node.target is operator.getitem:
        return is_view(node.args[0])
    return node.target is torch.ops.aten._unsafe_view.default or getattr(node.target, "is_view", False)


def _is_free_to_make(node: Node) -> bool:
    return node.op == "call_function" and (is_view(node) or is_arithmetic(node))


def _parts(node: Node) -> list[Node]:
    return [user for user in node.users if user.target is operator.getitem]


def order_of(node: Node) -> list[int]:
    return node.meta.get(ORDER) or tensors.memory_order(example_of(node))


def _check_can_be_ours(node: Node) -> None:
    if node.target not in CONVERTERS or node.target is ITEM:
        raise DefinitionError("it is not supported")
    if any(example_of(x) is None for x in node.all_input_nodes):  # such as random numbers that a checkpoint draws again
        raise DefinitionError("the shape of an input is not known")
    for x in pytree.tree_leaves([example_of(each) for each in (node, *node.all_input_nodes)]):
        if isinstance(x, torch.Tensor):
            tensors.check_shareable(x)
    if not is_view(node) and _is_read_by_strides(node) and not tensors.is_whole(example_of(node)):
        raise DefinitionError("`as_strided` reads the memory around its result")


def _is_read_by_strides(node: Node) -> bool:
    """Whether `as_strided` reads it, or a view of it."""
    return isinstance(example_of(node), torch.Tensor) and any(
        user.target in _BY_STRIDES or (is_view(user) and _is_read_by_strides(user)) for user in node.users
    )


class Compiled:
    """A region, as PyTorch's graph calls it. A tensor passes with its axes in the order of memory, so is not copied."""

    __name__ = "opgraph_region"

    def __init__(self, net: Net, readers: Sequence[Callable[[Any], Any]], orders: Sequence[list[int]]) -> None:
        self.function, self._readers = NetFunction(net), readers
        self._restoring = [None if order == sorted(order) else np.argsort(order).tolist() for order in orders]

    def __call__(self, *inputs: Any) -> list[Any]:
        results = self.function([read(x) for read, x in zip(self._readers, inputs, strict=True)])
        return [y if axes is None else y.permute(axes) for y, axes in zip(results, self._restoring, strict=True)]


class Region:
    """Consecutive nodes that we can convert, and the net that is growing from them."""

    def __init__(self, sources: dict[Any, Node]) -> None:
        """`sources` has the node that gives each symbol."""
        self.nodes: dict[Node, None] = {}
        self._translation, self._sources = Translation(Net("region")), sources
        self.inputs: list[Node] = []
        self._readers: list[Callable[[Any], Any]] = []

    def add(self, node: Node) -> None:
        for source in node.all_input_nodes:
            self._provide(source)
        self._provide_sizes(example_of(node))
        self._translation.add(node)
        for part in _parts(node):
            self._translation.add(part)
        if not is_view(node):
            self.nodes.update(dict.fromkeys([node, *_parts(node)]))

    def reaches(self, node: Node) -> bool:
        """Whether a node that is PyTorch's needs one of the results."""
        return any(x in self.nodes or (_is_free_to_make(x) and self.reaches(x)) for x in node.all_input_nodes)

    def _provide(self, node: Node) -> None:
        """Makes a node from outside readable: as arithmetic on sizes, as a view that is made again, or as an input."""
        example = example_of(node)
        if node in self._translation.values:
            return
        if is_arithmetic(node) or isinstance(example, SYMBOLIC):
            self._provide_sizes(example)
        elif is_view(node) and not node.meta.get(STAYS):
            self.add(node.args[0] if node.target is operator.getitem else node)
        else:
            order = order_of(node)
            shape = declared_shape(example, {})
            read = tensors.shared if order == sorted(order) else functools.partial(tensors.shared, order=order)
            stored = self._input(node, [shape[axis] for axis in order], tensors.dtype_of(example), read)
            self._translation.bind(node, stored if order == sorted(order) else stored.transpose(np.argsort(order)))

    def _provide_sizes(self, example: Any) -> None:
        symbols = self._translation.symbols
        sizes = [size for x in pytree.tree_leaves(example) for size in getattr(x, "shape", [x]) if is_free(size)]
        for expression in [expression_of(size) for size in sizes if expression_of(size) not in symbols]:
            for symbol in sorted(expression.free_symbols - symbols.keys(), key=str):
                if symbol not in self._sources:
                    raise DefinitionError(f"the size {symbol} depends on data")
                symbols[symbol] = self._number(symbol, self._sources[symbol])

    def _number(self, symbol: Any, source: Node) -> Any:
        if symbol.is_integer and symbol.is_nonnegative:  # passed as an empty array's size, so one plan serves all
            return self._input(source, [str(symbol), 0], "bool", lambda size: np.empty((size, 0), bool)).shape[0]
        dtype = "int64" if symbol.is_integer else "float64"
        number = self._input(source, (), dtype, lambda value: np.array(value, dtype))
        number.is_weak = True
        return number

    def _input(self, node: Node, shape: Sequence[Any], dtype: Any, read: Callable[[Any], Any]) -> Any:
        self.inputs.append(node)
        self._readers.append(read)
        return self._translation.net.input(node.name, shape, dtype)

    def wanted(self) -> list[Node]:
        """The results that PyTorch, or a later region, reads."""

        def is_read_outside(node: Node) -> bool:
            readers = (user for user in node.users if user not in self.nodes and user.target not in WITHOUT_EFFECT)
            return any(not _is_free_to_make(user) or is_read_outside(user) for user in readers)

        return [node for node in self.nodes if isinstance(example_of(node), torch.Tensor) and is_read_outside(node)]

    def compiled(self, wanted: Sequence[Node]) -> Compiled:
        net, orders = self._translation.net, list(map(order_of, wanted))
        net.outputs = [self._translation.values[y].transpose(order) for y, order in zip(wanted, orders, strict=True)]
        return Compiled(net, self._readers, orders)


class Partition:
    """A copy of a graph, as `module`, with one call in the place of each region."""

    def __init__(self, module: GraphModule) -> None:
        self._graph, self._copies = torch.fx.Graph(), dict[Node, Node]()
        self._sources: dict[Any, Node] = {}
        self._region = Region(self._sources)
        self.left: dict[str, str] = {}
        """The operators that stay with PyTorch, each with the reason."""
        for node in module.graph.nodes:
            self._place(node)
        self.module = GraphModule(module, self._graph)

    def _place(self, node: Node) -> None:
        if is_free(example := example_of(node)):
            self._sources.setdefault(expression_of(example), node)
        if node.op == "call_function":
            if node.target in WITHOUT_EFFECT or is_arithmetic(node) or self._is_taken(node):
                return
            node.meta[STAYS] = True
        if self._region.reaches(node):
            self._end_region()
        self._copy(node)

    def _is_taken(self, node: Node) -> bool:
        if node.target is operator.getitem:
            return node.args[0].op == "call_function" and not node.args[0].meta.get(STAYS)
        try:
            _check_can_be_ours(node)
            self._region.add(node)
        except Error as error:
            if any(getattr(y, "ndim", 0) for y in pytree.tree_leaves(example_of(node))):  # a number is no work
                self.left.setdefault(name_of(node), str(error))
            return False
        return True

    def _end_region(self) -> None:
        region, self._region = self._region, Region(self._sources)
        if wanted := region.wanted():
            call = self._graph.call_function(region.compiled(wanted), tuple(map(self._copy, region.inputs)))
            for position, node in enumerate(wanted):
                self._copies[node] = self._graph.call_function(operator.getitem, (call, position))

    def _copy(self, node: Node) -> Node:
        """Views are copied only now, when something of PyTorch's reads them."""
        if node not in self._copies:
            self._copies[node] = self._graph.node_copy(node, self._copy if node.op == "output" else self._as_traced)
        return self._copies[node]

    def _as_traced(self, node: Node) -> Node:
        """For PyTorch, whose views rely on the strides that it traced."""
        if ORDER not in node.meta:
            return self._copy(node)
        return self._graph.call_function(tensors.reordered, (self._copy(node), tensors.memory_order(example_of(node))))
