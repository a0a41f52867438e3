import numpy as np

from tests.support.records import bad, normal, record, sample


def pack(lengths, x, max_length=None, pad_minf=False, return_presence_mask=False):
    present = np.zeros((len(lengths), max(lengths) if max_length is None else max_length), bool)
    packed = np.full(present.shape + x.shape[1:], -np.inf if pad_minf else 0.0)
    for i, segment in enumerate(np.split(x, np.cumsum(lengths)[:-1])):
        for j, row in enumerate(segment[: present.shape[1]]):
            packed[i, j], present[i, j] = row, True
    return (packed, present) if return_presence_mask else packed


record(
    "PackSegments",
    pack,
    sample([3, 0, 2], normal(5, 2), return_presence_mask=True),
    sample([3, 0, 2], normal(5, 2), max_length=2),
    bad("the sum of", [3, 1], normal(5), max_length=2),
    bad("exceeds the rows", [2**40], normal(5)),
)
record(
    "UnpackSegments",
    lambda lengths, packed: np.concatenate([rows[:length] for rows, length in zip(packed, lengths, strict=True)]),
    sample([3, 0, 2], normal(3, 4, 2)),
    bad("exceeds axis 1", [3], normal(1, 2)),
    bad("negative", [-1], normal(1, 2)),
    bad("must be `max_length`", [1], normal(1, 2), max_length=3),
)
record(
    "BooleanMask",
    lambda x, mask: (x[mask], np.arange(len(x))[mask]),
    sample(normal(4, 2), [True, False, True, True], outputs=2),
    bad("one for each row", normal(4), [True]),
)
record(
    "Unique",
    lambda x: (np.array(sorted(set(x))), np.int32([len({y for y in x if y < each}) for each in x])),
    sample([5, 3, 5, 9, 1], outputs=2),
)


def sequence_mask(x, lengths=None, *, mode, fill_val, batch=None, **_):
    """With one axis of rows and one of columns."""
    y = x.copy()
    for index in np.ndindex(x.shape):
        i, j = index[:2] if batch is None else index[1:]
        if j > i if mode == "upper" else j >= lengths[i]:
            y[index] = fill_val
    return y


record(
    "SequenceMask",
    sequence_mask,
    sample(normal(2, 3, 4), [1, 2], mode="sequence", repeat_from_axis=2, fill_val=-3.0),
    sample(normal(2, 3, 4), mode="upper", batch=0, axis=2, fill_val=-3.0),
    bad("takes 2 inputs", normal(2, 3), mode="window"),
    bad("for each of 2 rows", normal(2, 3), [1], mode="sequence"),
    bad("must come before", normal(2, 3), mode="upper", batch=1),
)
