"""The keys that a body draws its random numbers from. They are carried as data, so a step can be run again."""

import functools
from typing import Any

import pydantic

from opgraph.ir import random
from opgraph.operators import shapes
from opgraph.operators.declare import builtin
from opgraph.schema import Args, Port, TensorSpec

KEY = Port("A scalar.", dtypes=("uint64",))
_AFTER_ALL_STREAMS = 2**62

declare = functools.partial(builtin, "control", outputs={"key": KEY}, differentiable=False)


class RandomKeyArgs(Args):
    is_test: bool = False
    """Leave the workspace's random state as it is."""
    draws_in_test: bool = False
    """The body has noise that inference keeps, so `is_test` stays false."""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _keeps_drawing(cls, given: dict[str, Any]) -> dict[str, Any]:
        return given | {"is_test": False} if given.get("draws_in_test") else given


random_key = declare("RandomKey", "A new key on each run.", inputs={}, args=RandomKeyArgs, is_random=True)
random_key.shape(lambda args: TensorSpec((), "uint64"))
random_key.lowering(lambda args, key: key)

next_key = declare("NextKey", "The key of a loop's next iteration.", inputs={"key": KEY})
next_key.shape(shapes.like_first)
next_key.lowering(lambda args, key: random.derive(key, _AFTER_ALL_STREAMS))
