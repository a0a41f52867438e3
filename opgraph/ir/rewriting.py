"""Looking through views, for passes."""

from collections.abc import Callable

from opgraph.ir.core import Tensor
from opgraph.ir.primitives.views import Broadcast, Reshape, Transpose
from opgraph.ir.primitives.windows import Windows

_VIEWS = Broadcast, Reshape, Transpose, Windows


def source_of(x: Tensor) -> Tensor:
    """The tensor whose elements x shows, all of them."""
    return source_of(x.inputs[0]) if isinstance(x.primitive, _VIEWS) else x


def beneath_views(x: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
    """An elementwise function of x, applied to its source. There it fuses with what makes that, and is shared."""
    return x.primitive(beneath_views(x.inputs[0], function)) if isinstance(x.primitive, _VIEWS) else function(x)
