"""`og.ops.Sin(x)` is `og.call("Sin", x)`, for every registered operator."""

import functools as _functools
from collections.abc import Callable as _Callable
from typing import Any as _Any

from opgraph import errors as _errors
from opgraph.runtime import eager as _eager
from opgraph.schema import registry as _registry


def __getattr__(type: str) -> _Callable[..., _Any]:
    if type not in _registry:
        raise _errors.UnknownAttributeError(f"there is no operator {type!r}.{_errors.suggest(type, _registry)}")
    function = globals()[type] = _functools.partial(_eager.call, type)
    function.__doc__ = _registry[type].doc
    return function


def __dir__() -> list[str]:
    return list(_registry)
