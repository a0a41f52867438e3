"""`og.ops.Sin(x)` is `og.call("Sin", x)`, for every registered operator."""

from typing import Any as _Any

from opgraph.runtime import eager as _eager
from opgraph.schema import namespaces as _namespaces


def __getattr__(name: str) -> _Any:
    globals()[name] = _namespaces.attribute(_eager.call, name)
    return globals()[name]


def __dir__() -> list[str]:
    return _namespaces.members()
