"""3 x 3 and 5 x 5 convolutions, and their gradients, by Winograd's algorithm.

A 6 x 6 patch of an image gives a tile of the result: 4 x 4 from 36 multiplications instead of 144, or 2 x 2 from 36
instead of 100. A strip is one row of tiles. A task transforms a few strips into scratch memory, multiplies at each
of the 36 points, and transforms back, all within the cache. Where the answer could differ from direct sums by more
than rounding, the kernels take direct sums.
"""

from typing import Any

from opgraph.kernels.cpu.winograd import convolving, correlating
from opgraph.kernels.cpu.winograd.choice import specialize

KERNELS: dict[object, Any] = {
    convolving.Winograd: convolving.launches,
    correlating.WinogradSums: correlating.launches,
    correlating.DirectSums: correlating.direct_launches,
}
