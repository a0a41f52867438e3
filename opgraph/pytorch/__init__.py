"""PyTorch's modules as nets, our operators as its functions, and a back end for `torch.compile`.

This module alone does not import PyTorch.
"""

import importlib.util
from collections.abc import Callable
from typing import Any

from opgraph.dtypes import Array
from opgraph.errors import DefinitionError
from opgraph.net import Net


def from_torch(module: Any, example_inputs: Any, dynamic_shapes: Any = None) -> tuple[Net, dict[str, Array]]:
    """A PyTorch module as a net, in the module's mode, and copies of its parameters and buffers.

    Args:
        module: What `torch.export` can capture.
        example_inputs: The arguments of `forward`, as a tuple or by name. They give the inputs' shapes and dtypes.
        dynamic_shapes: Which dimensions are free, as for `torch.export.export`.
    """
    _require_torch()
    from opgraph.pytorch import modules

    return modules.from_torch(module, example_inputs, dynamic_shapes)


def to_torch(type: str) -> Callable[..., Any]:
    """A registered operator as a function of PyTorch's tensors, with gradients of every order.

    It is called as `og.ops.<type>` is.
    """
    _require_torch()
    from opgraph.pytorch import operators

    return operators.to_torch(type)


def _require_torch() -> None:
    if importlib.util.find_spec("torch") is None:
        raise DefinitionError("this needs PyTorch: pip install 'opgraph[torch]'")
