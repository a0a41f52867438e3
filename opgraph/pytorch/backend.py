"""`torch.compile(model, backend="opgraph")`.

AOTAutograd gives a forward and a backward graph without mutation or aliasing, and keeps the tensors between them.
"""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import torch
from functorch.compile import make_boxed_func, min_cut_rematerialization_partition
from torch._dynamo.backends.common import aot_autograd
from torch.fx import GraphModule

from opgraph.errors import DefinitionError
from opgraph.pytorch import decompositions, substitutes
from opgraph.pytorch.regions import ORDER, Partition, is_view
from opgraph.pytorch.translation import example_of
from opgraph.runtime.plans import without_collecting

log = logging.getLogger("opgraph.torch")


def compile_graph(module: GraphModule, example_inputs: Sequence[Any], **options: Any) -> Callable[..., Any]:
    if options.get("options"):
        raise DefinitionError(f"this back end has no options, but {options['options']} came")
    substitutes.put_into(module)
    traced = aot_autograd(
        fw_compiler=_compiled, partition_fn=_forward_and_backward, decompositions=decompositions.for_compile()
    )
    with without_collecting():
        return traced(module, example_inputs)  # type: ignore[no-any-return]


def _forward_and_backward(joint: GraphModule, inputs: Any, *, num_fwd_outputs: int, **options: Any) -> Any:
    """Images that pass from a convolutional net to its backward pass stay channels-last, as our kernels have them."""
    forward, backward = min_cut_rematerialization_partition(joint, inputs, num_fwd_outputs=num_fwd_outputs, **options)
    if forward.graph.find_nodes(op="call_function", target=torch.ops.aten.convolution.default):
        results = forward.graph.output_node().args[0]
        received = {node.name: node for node in backward.graph.find_nodes(op="placeholder")}
        for node in set(results[num_fwd_outputs:]) - set(results[:num_fwd_outputs]):
            is_image = getattr(example_of(node), "ndim", 0) == 4 and node.op == "call_function" and not is_view(node)
            if is_image and node.name in received:
                node.meta[ORDER] = received[node.name].meta[ORDER] = [0, 2, 3, 1]
    return forward, backward


def _compiled(module: GraphModule, example_inputs: Sequence[Any]) -> Any:
    partition = Partition(module)
    for name, reason in partition.left.items():
        log.warning("%s stays with PyTorch: %s", name, reason)
    return make_boxed_func(partition.module.forward)
