"""Operator arguments: pydantic models that accept what people type."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pydantic
from pydantic_core import PydanticSerializationError, to_jsonable_python

from opgraph.dims import FreeDim
from opgraph.errors import DefinitionError, suggest
from opgraph.sizes import Size


class Args(pydantic.BaseModel):
    """The base of the built-in operators' arguments. The catalogue shows each field's docstring."""

    model_config = pydantic.ConfigDict(frozen=True, defer_build=True)


def parse(model: type[pydantic.BaseModel], given: Mapping[str, Any]) -> Any:
    """`given` as an instance of `model`."""
    for name in given:
        if name not in model.model_fields:
            hint = suggest(name, model.model_fields) or f" It takes: {', '.join(model.model_fields) or 'none'}."
            raise DefinitionError(f"there is no argument {name!r}.{hint}")
    values = {name: plain(value) for name, value in given.items()}
    for name, value in values.items():
        if _holds_blob_or_free_size(value):
            raise DefinitionError(f"argument {name!r} must be fixed, but {value!r} holds a free size or a blob")
    try:
        return model.model_validate(values, by_name=True)
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        message = problem["msg"].removeprefix("Value error, ")
        if not problem["loc"]:
            raise DefinitionError(message) from None
        if problem["type"] == "missing":
            raise DefinitionError(f"argument {problem['loc'][0]!r} is required") from None
        raise DefinitionError(f"argument {problem['loc'][0]!r} is {problem['input']!r}: {message}") from None


def _holds_blob_or_free_size(value: Any) -> bool:
    """Both are subclasses of `str`, so pydantic would take them for text."""
    kinds = set(map(type, value)) if isinstance(value, list) else {type(value)}
    return any(issubclass(kind, FreeDim) or hasattr(kind, "as_blob") for kind in kinds)


def as_data(args: pydantic.BaseModel) -> dict[str, Any]:
    """The arguments that were set, as values that JSON holds exactly."""
    try:
        data: dict[str, Any] = to_jsonable_python(args.model_dump(exclude_unset=True), inf_nan_mode="constants")
    except PydanticSerializationError as error:
        raise DefinitionError(f"arguments must be numbers, strings or lists of them: {error}") from None
    return data


def plain(value: Any) -> Any:
    """With Python's numbers, lists and strings in place of NumPy's numbers, arrays and dtypes."""
    if isinstance(value, list | tuple) and set(map(type, value)) <= {bool, int, float}:  # there may be millions
        return list(value)
    if isinstance(value, Size):
        return int(value)
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, list | tuple | range):
        return [plain(item) for item in value]
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return np.dtype(value).name
    return value
