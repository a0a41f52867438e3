"""Looking through views, for passes."""

from collections.abc import Callable

from opgraph.ir.core import Tensor
from opgraph.ir.primitives.views import Broadcast, Reshape, Transpose
from opgraph.ir.primitives.windows import Windows

_VIEWS = Broadcast, Reshape, Transpose, Windows


def source_of(x: Tensor) -> Tensor:
    """The tensor beneath the broadcasts, reshapes, transposes and windows that make x."""
    return source_of(x.inputs[0]) if isinstance(x.primitive, _VIEWS) else x


def beneath_views(x: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
    """An elementwise function of x, applied to `source_of(x)`, where it fuses with its producer and can be shared."""
    return x.primitive(beneath_views(x.inputs[0], function)) if isinstance(x.primitive, _VIEWS) else function(x)
