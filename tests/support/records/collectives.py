"""As one rank. `tests/distributed` runs them on several."""

import numpy as np

from tests.support.records import bad, integers, normal, record, sample

record(
    "Allreduce",
    lambda *x, average=False: x,
    sample(normal(2, 3), normal(4), average=True),
    sample(integers(0, 9, 3)),
    bad("to be averaged", [1], average=True),
)
record("Broadcast", lambda x: x, sample(normal(3)), bad("from 0 to 0", normal(3), root=1))
record("Allgather", lambda x: x, sample(normal(2, 3)), bad("1 or more axes", normal()))
record("CommonCapacity", lambda x: np.array([8]), sample(normal(5)))
record(
    "AverageRows",
    lambda indices, rows, capacity: (np.append(indices, indices.max()), np.pad(rows, [(0, 1), (0, 0)])),
    sample([5, 7, 0], normal(3, 2), [4]),
    bad("cannot hold", [5, 7], normal(2), [1]),
)
