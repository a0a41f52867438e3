import numpy as np

from tests.support.records import bad, flags, integers, normal, record, sample


def reshape(x, given=None, shape=None):
    shape = shape if given is None else given
    return x.reshape([size or x.shape[axis] for axis, size in enumerate(shape)]), x.shape


record(
    "Reshape",
    reshape,
    sample(normal(2, 3, 4), shape=[0, -1, 2], outputs=2),
    sample(normal(), [1, 1], outputs=2),
    bad("cannot take the shape", normal(2, 3), shape=[4, -1]),
    bad("is not a shape", normal(2, 3), shape=[-1, -1]),
)
record(
    "Flatten",
    lambda x, axis=1: x.reshape(np.prod(x.shape[:axis], dtype=int), -1),
    *(sample(normal(2, 3, 4), axis=axis) for axis in (0, -1, 3)),
)
record("FlattenToVec", np.ravel, sample(normal(2, 3)), sample(flags(2, 3)))
record(
    "Squeeze",
    lambda x, dims=None: x.squeeze(dims and tuple(dims)),
    sample(normal(1, 3, 1), dims=[-1]),
    sample(normal(1, 3, 1)),
    bad("must have size 1", normal(2), dims=[0]),
)
record(
    "ExpandDims",
    lambda x, dims: np.expand_dims(x, dims),
    sample(normal(2, 3), dims=[-1, 0]),
    bad("from -2 to 1", normal(2), dims=[2]),
)
record(
    "Transpose",
    np.transpose,
    sample(normal(2, 35, 41)),
    sample(integers(0, 99, 2, 3, 19, dtype="u1"), axes=[1, -1, 0]),
    bad("each axis", normal(2, 3), axes=[0, 0]),
)
record("NCHW2NHWC", lambda x: np.moveaxis(x, 1, -1), sample(normal(2, 3, 4, 5)), bad("3 or more", normal(2, 3)))
record("NHWC2NCHW", lambda x: np.moveaxis(x, -1, 1), sample(normal(2, 3, 4)))
record(
    "Shape",
    lambda x, axes=slice(None): np.array(x.shape)[axes],
    sample(normal(2, 3, 4)),
    sample(normal(2, 3, 4), axes=[-1, 0]),
)
record(
    "Expand",
    lambda x, shape: x * np.ones(abs(shape)),
    sample(normal(3, 1), [2, -1, 4]),
    bad("do not broadcast", normal(3), [2]),
)
record(
    "Tile",
    lambda x, tiles, axis: np.concatenate([x] * int(tiles), int(axis)),
    sample(normal(2, 3), tiles=3, axis=-1),
    sample(normal(2, 3), 2, 0),
    bad("0 or more", normal(2), tiles=-1),
)
record(
    "Concat",
    lambda *x, axis=1, add_axis=False: (
        (np.stack if add_axis else np.concatenate)(x, axis),
        [1 if add_axis else each.shape[axis] for each in x],
    ),
    sample(normal(2, 3, 4), normal(2, 0, 4), normal(2, 5, 4), outputs=2),
    sample(*normal(3, 2, 4), axis=-1, add_axis=True, outputs=2),
    bad("may differ only along axis 1", normal(2, 3), normal(3, 3)),
)


def split(x, sizes=None, split=None, axis=1, add_axis=False):
    sizes = split if sizes is None else sizes
    if add_axis:
        return tuple(np.moveaxis(x, axis, 0))
    return tuple(np.split(x, 3 if sizes is None else np.cumsum(sizes)[:-1], axis))


record(
    "Split",
    split,
    sample(normal(2, 6), outputs=3),
    sample(normal(5, 2), split=[1, 0, 4], axis=0),
    sample(normal(2, 5), [2, 3], outputs=2),
    sample(normal(2, 3), axis=-1, add_axis=True, outputs=3),
    bad("do not split", normal(2, 5), outputs=2),
    bad("do not split", normal(2, 5), [6, -1], outputs=2),
)


def slice_(x, starts, ends):
    cuts = zip(x.shape, starts, ends, strict=False)
    return x[*(slice(*(size + 1 + bound if bound < 0 else bound for bound in bounds)) for size, *bounds in cuts)]


record(
    "Slice",
    slice_,
    sample(normal(4, 5, 2), starts=[1, -4], ends=[-2, 99]),
    sample(normal(4, 5), [0, 2], [-1, 2]),
    bad("from 3 to 1 is not within 0 to 4", normal(4), starts=[3], ends=[1]),
)
record(
    "Triangle",
    lambda x, upper=False, k=0: (np.triu if upper else np.tril)(x, k),
    sample(normal(2, 3, 9)),
    sample(flags(4, 4), upper=True, k=1),
)
record(
    "Range",
    lambda *bounds, start=0, stop=None, step=1: np.arange(*(bounds or (start, stop, step))),
    sample(stop=19),
    sample(start=1, stop=-1, step=-0.25),
    sample(2, 11, 3),
    sample(5, 2),
    bad("no range", stop=3, step=0),
)
