"""Attention a block at a time, with a running softmax, so that its scores are never stored (as in FlashAttention).

A block of scores is kept transposed: a row for each key, and a lane for each query. The keys and values are then left
operands, which are read where they lie, and the softmax needs no sum across lanes.
"""

from typing import Any

from opgraph.kernels.cpu.attention import backward, forward
from opgraph.kernels.cpu.attention.choice import specialize

KERNELS: dict[object, Any] = {forward.Attend: forward.launches, backward.AttendBack: backward.launches}
