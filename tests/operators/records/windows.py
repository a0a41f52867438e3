import numpy as np

from tests.operators.records import bad, normal, record, sample


def patches(x, kernel, stride=1, dilation=1, pads=None, fill=0.0):
    """Shape (N, C, *positions, *kernel)."""
    rank = x.ndim - 2
    kernel, stride, dilation = (np.broadcast_to(each, rank) for each in (kernel, stride, dilation))
    pads = pads or [0] * 2 * rank
    x = np.pad(x, [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)], constant_values=fill)
    view = np.lib.stride_tricks.sliding_window_view(x, dilation * (kernel - 1) + 1, range(2, 2 + rank))
    return view[:, :, *(slice(None, None, step) for step in [*stride, *dilation])]


def in_any_order(function, images=1):
    """From a function of NCHW tensors, of which the first `images` have an order."""

    def answer(*inputs, order="NCHW", **args):
        if order == "NCHW":
            return function(*inputs, **args)
        moved = [np.moveaxis(x, -1, 1) for x in inputs[:images]]
        return np.moveaxis(function(*moved, *inputs[images:], **args), 1, -1)

    return answer


def conv(x, w, b=None, group=1, **window):
    rank = x.ndim - 2
    taps = [1, *range(2 + rank, 2 + 2 * rank)]
    pairs = zip(np.split(patches(x, w.shape[2:], **window), group, 1), np.split(w, group), strict=True)
    y = np.concatenate([np.tensordot(part, filters, (taps, list(range(1, 2 + rank)))) for part, filters in pairs], -1)
    return np.moveaxis(y if b is None else y + b, -1, 1)


record(
    "Conv",
    in_any_order(conv, images=2),
    sample(normal(2, 3, 7, 6), normal(19, 3, 3, 2), normal(19)),
    sample(normal(2, 5, 6, 6), normal(4, 5, 3, 3), pads=[1, 1, 1, 1]),
    sample(normal(2, 4, 9, 8), normal(6, 2, 3, 3), group=2, stride=[2, 1], dilation=[1, 2], pads=[1, 0, 2, 1]),
    sample(normal(2, 9, 6, 5), normal(9, 1, 3, 3), normal(9), group=9, pads=[1, 1, 1, 1]),
    sample(normal(2, 5, 4, 3), normal(4, 1, 1, 3), normal(4), order="NHWC"),
    sample(normal(1, 2, 11), normal(3, 2, 4), stride=3),
    sample(normal(1, 4, 4, 3, 2), normal(3, 2, 2, 2, 2), order="NHWC"),
    sample(normal(0, 3, 8, 8), normal(4, 3, 3, 3)),
    bad("has 3 channels, but weight", normal(1, 3, 5, 5), normal(2, 4, 3, 3)),
    bad("a window of 7 does not fit", normal(1, 1, 5, 5), normal(1, 1, 7, 7)),
    bad(r"the kernel is \[2, 2\], but the weights' is \[3, 3\]", normal(1, 1, 5, 5), normal(1, 1, 3, 3), kernel=2),
    bad("Did you mean 'stride'", normal(1, 1, 5, 5), normal(1, 1, 3, 3), strde=2),
    bad("must be given and positive", normal(1, 1, 5, 5), normal(1, 1, 3, 3), stride=0),
)


def pool(reduce, fill):
    def answer(x, global_pooling=False, legacy_pad=0, count_include_pad=False, **window):
        if global_pooling:
            window["kernel"] = x.shape[2:]
        if legacy_pad:  # the samples need one more cell at each end
            window["pads"] = [0, 0, 1, 1]
        return reduce(patches(x, fill=0.0 if count_include_pad else fill, **window), tuple(range(2 - x.ndim, 0)))

    return in_any_order(answer)


def pool_samples():
    return [
        sample(normal(2, 19, 6, 6), kernel=2, stride=2),
        sample(normal(1, 7, 6, 35), kernel=[3, 2], stride=[2, 1], pads=[1, 0, 1, 1], order="NHWC"),
        sample(normal(2, 3, 6, 6), kernel=3, stride=2, legacy_pad=3),
        sample(normal(2, 3, 9), kernel=2, dilation=3),
        sample(normal(2, 3, 4, 5), global_pooling=True),
        sample(normal(0, 3, 4, 4), kernel=2),
        bad("`kernel` must be given", normal(1, 1, 4, 4)),
        bad("would fill a whole window", normal(1, 1, 4, 4), kernel=2, pad=2),
        bad("3 or more axes", normal(4, 4), kernel=2),
    ]


record("MaxPool", pool(np.max, -np.inf), *pool_samples())
record(
    "AveragePool",
    pool(np.nanmean, np.nan),
    *pool_samples(),
    sample(normal(1, 2, 4, 4), kernel=3, pads=[1] * 4, count_include_pad=True),
)
