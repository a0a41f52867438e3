"""Caches of a bounded size, so that ever-changing shapes leave memory flat."""

from typing import TypeVar

Key = TypeVar("Key")
Item = TypeVar("Item")

KEPT = 32


def remember(cache: dict[Key, Item], key: Key, item: Item, limit: int = KEPT) -> Item:
    """Stores an item as the newest, and drops the oldest past the limit. A look-up does not renew an item."""
    cache.pop(key, None)
    if len(cache) >= limit:
        for oldest in list(cache)[: len(cache) + 1 - limit]:
            cache.pop(oldest, None)
    cache[key] = item
    return item
