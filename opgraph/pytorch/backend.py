"""`torch.compile(model, backend="opgraph")`.

AOTAutograd gives a forward and a backward graph without mutation or aliasing, and keeps the tensors between them.
"""

import logging
from collections.abc import Callable, Sequence
from typing import Any

from functorch.compile import make_boxed_func, min_cut_rematerialization_partition
from torch._dynamo.backends.common import aot_autograd
from torch.fx import GraphModule

from opgraph.errors import DefinitionError
from opgraph.pytorch import decompositions, substitutes
from opgraph.pytorch.regions import Division

log = logging.getLogger("opgraph.torch")


def compile_graph(module: GraphModule, example_inputs: Sequence[Any], **options: Any) -> Callable[..., Any]:
    if options.get("options"):
        raise DefinitionError(f"this back end has no options, but {options['options']} came")
    substitutes.put_into(module)
    traced = aot_autograd(
        fw_compiler=_compiled,
        partition_fn=min_cut_rematerialization_partition,
        decompositions=decompositions.for_compile(),
    )
    return traced(module, example_inputs)  # type: ignore[no-any-return]


def _compiled(module: GraphModule, example_inputs: Sequence[Any]) -> Any:
    division = Division(module)
    for name, reason in division.left.items():
        log.warning("%s stays with PyTorch: %s", name, reason)
    return make_boxed_func(division.module.forward)
