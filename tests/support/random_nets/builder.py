"""A net under construction, with a way to make each of its inputs at any size."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import opgraph as og


class Recipe(NamedTuple):
    """For an input."""

    shape: tuple[int | str, ...]
    dtype: str
    fill: Callable
    """From a random generator and a shape, the values."""

    def draw(self, rng, sizes):
        return np.asarray(self.fill(rng, tuple(sizes.get(size, size) for size in self.shape))).astype(self.dtype)


class Unsuited(Exception):
    """A move cannot be made on this blob, so another is drawn."""


def require(condition):
    if not condition:
        raise Unsuited


def is_fixed(*sizes):
    return all(isinstance(size, int) for size in sizes)


class Builder:
    """`moves` gives a weight for each `move(builder, x)`, which adds operators and returns a blob.

    `calls` has the free sizes by name, for each call that the step will get.
    """

    def __init__(self, choices, moves, dtype, sizes, calls):
        self.choices, self.pick, self.moves, self.dtype, self.sizes = choices, choices.choice, moves, dtype, sizes
        self.calls, self.net, self.depth = calls, og.Net(), 0
        self.large = 200 * max(sizes)
        """A blob with more elements is only reduced."""
        self.recipes = {}
        self.live = [self._first()]
        """The blobs that later moves may read, oldest first."""
        self.outer = []
        """Those of them that come from outside the body that is being built."""

    def _first(self):
        """It has a free size, if there are any."""
        while True:
            shape = [self.size() for _ in range(self.choices.randint(1, 4))]
            if self.most(*shape) <= self.large and not (self.calls[0] and is_fixed(*shape)):
                return self.new(shape)

    def chance(self, probability):
        return self.choices.random() < probability

    def size(self):
        """A number, or the name of a free size."""
        return self.pick(["n", "m"]) if self.calls[0] and self.chance(0.4) else self.pick(self.sizes)

    def most(self, *shape):
        """The most elements in any call. A size that comes from others is taken to be as large as any."""
        return max(
            math.prod(size if is_fixed(size) else call.get(size, max(call.values())) for size in shape)
            for call in self.calls
        )

    def has_room(self, *shape):
        return self.most(*shape) < 8 * self.large

    def is_never_empty(self, *shape):
        return is_fixed(*shape) or all(all(call.values()) for call in self.calls)

    def can_feed(self, *shape):
        return all(is_fixed(size) or size in self.calls[0] for size in shape)

    def new(self, shape, fill=np.random.Generator.standard_normal, dtype=None):
        require(self.can_feed(*shape) and self.has_room(*shape))
        blob = self.net.input(f"in{len(self.recipes)}", shape, dtype or self.dtype)
        self.recipes[str(blob)] = Recipe(tuple(shape), dtype or self.dtype, fill)
        return blob

    def weights(self, shape, depth):
        """Scaled so that products over `depth` stay near 1."""
        scale = max(self.most(*depth), 1) ** -0.5
        return self.new(shape, lambda rng, shape: rng.normal(0, scale, shape))

    def integers(self, shape, low, high, dtype="int64"):
        return self.new(shape, lambda rng, shape: rng.integers(low, high, shape), dtype)

    def flags(self, shape, share=0.5):
        return self.new(shape, lambda rng, shape: rng.random(shape) < share, "bool")

    def broadcastable(self, shape):
        """A shape that can be fed, and broadcasts to this one."""
        trailing = shape[self.choices.randint(0, len(shape)) :]
        return [size if self.can_feed(size) and self.chance(0.6) else 1 for size in trailing]

    def alike(self, x):
        """A blob of the same shape, which may be x."""
        return self.pick([x, *(blob for blob in self.live if blob.shape == x.shape and str(blob) != str(x))])

    def partner(self, x):
        return self.alike(x) if self.chance(0.6) else self.new(self.broadcastable(x.shape))

    def last(self, type, inputs, **args):
        """A move's last operator, which often overwrites a blob. A body keeps to its own."""
        own = [str(blob) for blob in self.live[len(self.outer) :]]
        reused = [own[-1], self.pick(own), *(() if self.depth else ("a", "b"))] if own else []
        return self.net.add(type, inputs, self.pick([None, None, *reused]), **args)

    def grow(self, moves=None):
        x = self.live[-1] if self.chance(0.6) else self.pick(self.live[-3:])
        if self.most(*x.shape) > self.large:
            y = self.last("ReduceMean", [x], axes=sorted({0, x.ndim - 1}), keepdims=True)
        else:
            y = self._moved(x, moves or self.moves)
        self.live = [*(blob for blob in self.live if str(blob) != str(y)), y]

    def _moved(self, x, moves):
        """What a move has added before it finds itself unsuited stays, as code that nothing reads."""
        while True:
            (move,) = self.choices.choices(list(moves), list(moves.values()))
            try:
                return move(self, x)
            except Unsuited:
                continue
