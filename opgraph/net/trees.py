"""Trees of blobs, which the bodies of loops and branches take and return: a blob, None, or a tuple of trees."""

from collections.abc import Iterable, Iterator
from typing import Any


def leaves(tree: Any) -> list[Any]:
    if tree is None:
        return []
    return [tree] if _is_leaf(tree) else [leaf for each in tree for leaf in leaves(each)]


def with_leaves(tree: Any, blobs: Iterable[Any]) -> Any:
    """A tree of the same form, with these leaves. Lists become tuples, and named tuples keep their type."""
    return _rebuilt(tree, iter(blobs))


def _rebuilt(tree: Any, blobs: Iterator[Any]) -> Any:
    if tree is None:
        return None
    if _is_leaf(tree):
        return next(blobs)
    items = [_rebuilt(each, blobs) for each in tree]
    return tree._make(items) if hasattr(tree, "_make") else tuple(items)


def _is_leaf(tree: Any) -> bool:
    """A list of numbers is an array, and so one leaf."""
    if isinstance(tree, list):
        return bool(tree) and all(isinstance(each, int | float) for each in tree)
    return not isinstance(tree, tuple)
