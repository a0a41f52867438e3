"""Rewrites the uses of `detach` that decomposing would get wrong.

It drops `detach_`. And it takes the result of `detach` for a view, so after a write to that, neither it nor the
original would pass a gradient.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch.fx import Node
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils import _pytree as pytree

from opgraph.pytorch.translation import UNKNOWN_GRADIENT, example_of

aten = torch.ops.aten


def rewrite(module: Any) -> None:
    graph = module.graph
    for node in graph.find_nodes(op="call_function", target=aten.detach.default):
        if not _is_written(node):
            continue
        if _is_last_use(node):
            node.target = aten.detach_copy.default
        else:
            node.target = aten.alias.default
            node.meta["custom"] = {UNKNOWN_GRADIENT: "a tensor is overwritten through the result of `detach`"}
    for node in graph.find_nodes(op="call_function", target=aten.detach_.default):
        if (x := node.args[0]).op != "placeholder":  # a write to an input or a parameter may be refused
            with graph.inserting_before(node):
                node.target, node.args = aten.copy_.default, (x, graph.call_function(aten.detach.default, (x,)))
    module.recompile()


def _memory(node: Node) -> set[StorageWeakRef]:
    results = pytree.tree_leaves(example_of(node))
    return {StorageWeakRef(x.untyped_storage()) for x in results if torch.is_tensor(x) and x.layout == torch.strided}


def _aliases(node: Node, others: Iterable[Node]) -> list[Node]:
    return [other for other in others if _memory(other) & _memory(node)]


def _is_written(node: Node) -> bool:
    """Whether an operator writes to it, or to a view of it."""
    return any(
        (isinstance(alias.target, torch._ops.OpOverload) and alias.target._schema.is_mutable) or _is_written(alias)
        for alias in _aliases(node, node.users)
    )


def _is_last_use(node: Node) -> bool:
    """Whether nothing else can read its input's memory afterwards."""
    earlier = _aliases(node, [other for other in node.graph.nodes if other < node])
    return all(x.op == "call_function" and all(user <= node for user in x.users) for x in earlier)
