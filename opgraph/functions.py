"""`@og.function`."""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any

from opgraph.errors import DefinitionError
from opgraph.operators import functions
from opgraph.runtime.eager import call


def function(
    name: str,
    *,
    gradient: Callable[..., Any] | None = None,
    dtypes: Iterable[Any] | None = None,
    differentiable: bool = True,
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Registers tensor code as an operator. The function then calls that operator, on blobs or on arrays.

    Its positional parameters are the inputs, and its keyword-only ones the arguments.

    Args:
        name: What nets call it. It may have a namespace, as in "lab.RMSNorm".
        gradient: `gradient(*inputs, y, dy, **args)` gives each input's gradient, or None. With several outputs, y and
            dy are tuples. Left out, the gradient is derived from the code.
        dtypes: What the inputs may be. They must then agree.
        differentiable: False if it has no gradient by nature.
    """
    if not isinstance(name, str):
        raise DefinitionError('an operator needs a name: write @og.function("Name")')

    def register(code: Callable[..., Any]) -> Callable[..., Any]:
        schema = functions.declare(name, code, gradient=gradient, dtypes=dtypes, differentiable=differentiable)
        signature = inspect.signature(code)

        @functools.wraps(code)
        def apply(*given: Any, **keywords: Any) -> Any:
            bound = signature.bind(*given, **keywords)
            inputs = list(bound.args)
            while inputs and inputs[-1] is None:
                inputs.pop()
            if any(x is None for x in inputs) or bound.kwargs.keys() & schema.inputs.keys():
                raise DefinitionError(f"{name}: an optional input can be given only with all those before it")
            return call(name, *inputs, **bound.kwargs)

        return apply

    return register
