"""Limits on how large a model may grow as it is converted.

Each call of a function is inlined, and some nodes are converted twice. Either can double the work at each level of
nesting, so that a small file would take hours to load.
"""

from collections.abc import Iterable, Mapping

import onnx

from opgraph.formats.onnx.importers.definitions import FunctionKey, function_key, nested_nodes

_DEEPEST_NESTING = 32
_MOST_DOUBLINGS = 8
_MOST_GROWTH = 100
_ALWAYS_ALLOWED, _MOST_NODES = 5_000, 200_000


class PastLimit(Exception):
    """It is no `Error`, since one of those in a branch of an If refuses only that branch."""


def check_nesting(depth: int, doublings: int = 0) -> None:
    if depth > _DEEPEST_NESTING:
        raise PastLimit(f"functions and branches nest more than {_DEEPEST_NESTING} deep")
    if doublings > _MOST_DOUBLINGS:
        raise PastLimit(
            f"some nodes would be converted more than {2**_MOST_DOUBLINGS} times. That number doubles after each If "
            "whose branches give different numbers of axes, and inside each Loop with a condition and scan outputs"
        )


class NodeBudget:
    """Refuses a model at once if its functions make it too large, and otherwise counts nodes as they are converted."""

    def __init__(self, graph: onnx.GraphProto, functions: Mapping[FunctionKey, onnx.FunctionProto]) -> None:
        bodies = [graph.node, *(function.node for function in functions.values())]
        in_file = sum(len(list(nested_nodes(body))) for body in bodies)
        self._most = min(max(_MOST_GROWTH * in_file, _ALWAYS_ALLOWED), _MOST_NODES)
        self._converted = 0
        self._check(_inlined_size(graph, functions))

    def count_node(self) -> None:
        self._converted += 1
        self._check(self._converted)

    def _check(self, count: int) -> None:
        if count > self._most:
            raise PastLimit(f"the model expands to more than {self._most:,} nodes")


def _inlined_size(graph: onnx.GraphProto, functions: Mapping[FunctionKey, onnx.FunctionProto]) -> int:
    function_sizes: dict[FunctionKey, int] = {}

    def size(nodes: Iterable[onnx.NodeProto], depth: int) -> int:
        check_nesting(depth)  # a function may call itself
        total = 0
        for key in map(function_key, nested_nodes(nodes)):
            if key in functions and key not in function_sizes:
                function_sizes[key] = size(functions[key].node, depth + 1)
            total += 1 + function_sizes.get(key, 0)
        return total

    return size(graph.node, 0)
