"""Trees of blobs, which loops and branches take and return: a blob, None, or a tuple or dict of trees."""

from collections.abc import Iterable, Iterator
from typing import Any


def leaves(tree: Any) -> list[Any]:
    if tree is None:
        return []
    if isinstance(tree, dict):
        return leaves(tuple(tree[key] for key in _keys(tree)))
    return [tree] if _is_leaf(tree) else [leaf for each in tree for leaf in leaves(each)]


def with_leaves(tree: Any, blobs: Iterable[Any]) -> Any:
    """A tree of the same form, with these leaves. Lists become tuples, and named tuples keep their type."""
    return _rebuilt(tree, iter(blobs))


def _rebuilt(tree: Any, blobs: Iterator[Any]) -> Any:
    if tree is None:
        return None
    if isinstance(tree, dict):
        return tree | {key: _rebuilt(tree[key], blobs) for key in _keys(tree)}  # which keeps the order of the keys
    if _is_leaf(tree):
        return next(blobs)
    items = [_rebuilt(each, blobs) for each in tree]
    return tree._make(items) if hasattr(tree, "_make") else tuple(items)


def _keys(tree: dict[Any, Any]) -> list[Any]:
    """In one order, however a body writes its dict."""
    return sorted(tree, key=str)


def keys_in(tree: Any) -> list[Any]:
    """Those of all its dicts."""
    if isinstance(tree, dict):
        return [*_keys(tree), *keys_in([tree[key] for key in _keys(tree)])]
    return [key for each in tree for key in keys_in(each)] if isinstance(tree, tuple | list) else []


def _is_leaf(tree: Any) -> bool:
    """A list of numbers is an array, and so one leaf."""
    if isinstance(tree, list):
        return bool(tree) and all(isinstance(each, int | float) for each in tree)
    return not isinstance(tree, tuple)
