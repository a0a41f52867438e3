"""The nodes of one of PyTorch's graphs as operators of a net."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import Node, map_arg

from opgraph import math, ops
from opgraph.dims import shapes_differ
from opgraph.dtypes import FLOAT32, HALVES, is_float
from opgraph.errors import DefinitionError, ShapeError
from opgraph.net import Net
from opgraph.pytorch.converters import CONVERTERS, Result, cast, overloads, wants_result
from opgraph.pytorch.symbols import SYMBOLIC, Symbols, expression_of, is_free
from opgraph.pytorch.tensors import dtype_of
from opgraph.tensor_code import Blob

WITHOUT_EFFECT = set(overloads("_assert_tensor_metadata sym_constrain_range sym_constrain_range_for_size"))
ITEM = torch.ops.aten._local_scalar_dense.default

NO_GRADIENT, UNKNOWN_GRADIENT = "opgraph: no gradient", "opgraph: unknown gradient"
"""Annotations, for what a graph does not show: that a node ran under `no_grad`, or why its gradient is not known."""

_ASSERTIONS = set(overloads("_assert_scalar _assert_async _assert_async.msg"))
_COMPARISONS = set(overloads("eq ne lt le gt ge"))  # these do round a number to the half beside it
_OF_STORAGE = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"}


def example_of(node: Node) -> Any:
    """A tensor without data, a number, or a list of those."""
    return node.meta.get("val")


def is_arithmetic(node: Node) -> bool:
    """Whether it is a number computed from sizes, which its SymPy expression describes in full."""
    return node.target is not ITEM and isinstance(example_of(node), (*SYMBOLIC, int, float))


def name_of(node: Node) -> str:
    target = node.args[1] if node.target is torch.ops.higher_order.with_effects else node.target
    return str(target).removesuffix(".default")


def declared_shape(example: Any, names: Mapping[Any, str]) -> list[int | str]:
    expressions = [expression_of(size) if is_free(size) else int(size) for size in example.shape]
    return [each if isinstance(each, int) else names.get(each, str(each)) for each in expressions]


class Translation:
    def __init__(self, net: Net, symbols: Symbols | None = None) -> None:
        self.net, self.symbols = net, Symbols(symbols or {})
        self.values: dict[Node, Any] = {}
        self.assertions: list[tuple[Any, str]] = []
        """Conditions that the results depend on, with their messages."""

    def bind(self, node: Node, value: Any) -> None:
        self.values[node] = value
        self.symbols.learn(example_of(node), value)

    def value(self, node: Node) -> Any:
        if node in self.values:
            return self.values[node]
        if node.op == "get_attr":
            return functools.partial(self._call, operator.attrgetter(node.target)(node.graph.owning_module).graph)
        return self.symbols.value(example_of(node))

    def add(self, node: Node) -> None:
        """If it fails, the net stays as it was."""
        if node.op != "call_function" or node.target in WITHOUT_EFFECT or is_arithmetic(node):
            return
        with self.net.adding_as("forward"):
            read = self._widened if node.target in CONVERTERS and node.target not in _COMPARISONS else self.value
            args, keywords = map_arg((node.args, node.kwargs), read)
            if node.target is operator.getitem:
                self.values[node] = args[0][args[1]]
            elif node.target in _ASSERTIONS:
                self.assertions.append((args[0], args[1] if args[1:] else "an assertion"))
            else:
                self.values[node] = self._fitted(node, example_of(node), self._converted(node, args, keywords))

    def asserting(self, y: Blob) -> Any:
        with self.net.adding_as("forward"):
            for condition, message in self.assertions:
                y = ops.Assert(y, math.asarray(condition, bool), message=message)
        return y

    def _widened(self, node: Node) -> Any:
        """A converter may add several operators, but PyTorch rounds a half only once, and never a number beside it."""
        value = self.value(node)
        return value.astype(FLOAT32) if isinstance(value, Blob) and value.dtype in HALVES else value

    def _converted(self, node: Node, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        converter = CONVERTERS.get(node.target) or _CONTROL_FLOW.get(node.target)
        if converter is None:
            raise DefinitionError("it is not supported")
        keywords = {name: value for name, value in keywords.items() if name not in _OF_STORAGE and value is not None}
        if "generator" in keywords:
            raise DefinitionError("a generator of its own is not supported")
        result = {"y": Result(node, self.symbols)} if wants_result(converter) else {}
        return converter(*map(_plain, args), **keywords, **result)

    def _fitted(self, node: Node, example: Any, value: Any) -> Any:
        """A converter's result in the dtype that PyTorch gives it, with its gradient stopped where PyTorch's is."""
        if value is None or example is None:
            return None
        if isinstance(example, tuple | list):
            return [self._fitted(node, *pair) for pair in zip(example, value, strict=True)]
        if isinstance(example, torch.Tensor):
            value = cast(math.asarray(value), dtype_of(example))
            if value.ndim and not example.ndim:  # `along_axes` gave a scalar an axis
                value = value.reshape(())
            if shapes_differ(value.shape, tuple(declared_shape(example, {}))):  # type: ignore[arg-type]
                raise ShapeError(f"these arguments are not supported: they give {value.shape} for {example.shape}")
            annotations = node.meta.get("custom", {})
            if is_float(value.dtype) and UNKNOWN_GRADIENT in annotations:
                value = ops.RefuseGradient(value, reason=annotations[UNKNOWN_GRADIENT])
            elif is_float(value.dtype) and annotations.get(NO_GRADIENT):
                value = math.stop_gradient(value)
        else:  # `item` gives a Python number, which takes the dtype of the tensor that it meets
            value = math.stop_gradient(value.astype({"f": "float64", "b": "bool"}.get(value.dtype.kind, "int64")))
            value.is_weak = True
        self.symbols.learn(example, value)
        return value

    def _call(self, graph: torch.fx.Graph, *inputs: Any) -> Any:
        """A branch or the body of a loop."""
        body = Translation(self.net, self.symbols)
        for node, value in zip(graph.find_nodes(op="placeholder"), inputs, strict=True):
            body.bind(node, value)
        for node in graph.nodes:
            body.add(node)
        return map_arg(graph.output_node().args[0], lambda node: body.asserting(body.value(node)))


def _plain(argument: Any) -> Any:
    return list(argument) if isinstance(argument, list) else argument  # a graph's lists are frozen


def _cond(condition: Any, if_true: Callable[..., Any], if_false: Callable[..., Any], operands: Sequence[Any]) -> Any:
    flag = math.asarray(condition, bool).reshape(())
    return flag.net.cond(flag, lambda: tuple(if_true(*operands)), lambda: tuple(if_false(*operands)))


def _while(test: Callable[..., Any], body: Callable[..., Any], first: Sequence[Any], others: Sequence[Any]) -> Any:
    carries = tuple(map(math.asarray, first))
    return carries[0].net.while_loop(lambda now: test(*now, *others), lambda now: tuple(body(*now, *others)), carries)


_CONTROL_FLOW: dict[Any, Any] = {torch.ops.higher_order.cond: _cond, torch.ops.higher_order.while_loop: _while}
