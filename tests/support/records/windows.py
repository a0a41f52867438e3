import numpy as np

from tests.support.records import bad, normal, record, sample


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


def conv_transpose(x, w, b=0.0, group=1, stride=1, pad=0, adj=0, dilation=1):
    reach = dilation * (np.array(w.shape[2:]) - 1) + 1
    y = np.zeros((len(x), group * w.shape[1], *(stride * (np.array(x.shape[2:]) - 1) + reach + adj)))
    for c, *pixel in np.ndindex(x.shape[1:]):
        first = c // (len(w) // group) * w.shape[1]
        box = [slice(stride * p, stride * p + size, dilation) for p, size in zip(pixel, reach, strict=True)]
        y[:, first : first + w.shape[1], *box] += np.multiply.outer(x[:, c, *pixel], w[c])
    return (y.T + np.reshape(b, (-1, 1))).T[:, :, *(slice(pad, size - pad) for size in y.shape[2:])]


record(
    "ConvTranspose",
    in_any_order(conv_transpose, images=2),
    sample(normal(2, 4, 3, 4), normal(4, 3, 3, 2), normal(6), group=2, stride=2, pad=1, adj=1),
    sample(normal(2, 5, 3), normal(3, 2, 9), order="NHWC", dilation=2),
    bad("must be below the stride", normal(1, 1, 3, 3), normal(1, 1, 2, 2), adj=1),
)
record(
    "ChannelShuffle",
    in_any_order(lambda x, group: x[:, np.arange(x.shape[1]).reshape(group, -1).T.ravel()]),
    sample(normal(2, 6, 2, 3), group=2),
    sample(normal(2, 2, 3, 6), group=3, order="NHWC"),
    bad("do not form 4 groups", normal(1, 6, 1, 1), group=4),
)


def resizing(along):
    def answer(x, scales=None, height_scale=1, width_scale=1):
        for axis, scale in enumerate([height_scale, width_scale] if scales is None else scales, start=2):
            x = np.apply_along_axis(along, axis, x, int(x.shape[axis] * scale), scale)
        return x

    return in_any_order(answer)


def nearest(line, size, scale):
    return line[(np.arange(size) / scale).astype(int)]


def linear(line, size, scale):
    return np.interp(np.linspace(0, len(line) - 1, size), range(len(line)), line)


for name, along in {"ResizeNearest": nearest, "UpsampleBilinear": linear}.items():
    record(
        name,
        resizing(along),
        sample(normal(2, 3, 3, 4), height_scale=2, width_scale=1.5),
        sample(normal(1, 4, 3, 2), [0.5, 3.0], order="NHWC"),
        bad("must be positive", normal(1, 1, 2, 2), width_scale=0),
    )


def pad(x, given=None, pads=None, mode="constant", value=0):
    widths = np.reshape(pads if given is None else given, (2, -1)).T
    widths = np.concatenate([np.zeros((x.ndim - len(widths), 2), int), widths])
    x = x[tuple(slice(max(-a, 0), size + min(b, 0)) for size, (a, b) in zip(x.shape, widths, strict=True))]
    return np.pad(x, widths.clip(0), mode, **({"constant_values": value} if mode == "constant" else {}))


record(
    "PadImage",
    in_any_order(pad),
    sample(normal(2, 2, 3, 4), pads=[1, -1, 0, 2], value=1.5),
    sample(normal(1, 3, 4, 2), pads=[2, 1, 1, 3], mode="reflect", order="NHWC"),
    bad("crop more than", normal(1, 1, 2, 2), pad=-2),
)
record(
    "Pad",
    pad,
    *(sample(normal(2, 3, 4), pads=[1, 0, 5, 2, -1, 1], mode=mode) for mode in ("constant", "reflect", "edge", "wrap")),
    sample(np.arange(3), [1, 2], value=7),
    bad("must have 2 values", normal(3), pads=[1]),
    bad("no edge padding", normal(0), pads=[1, 1], mode="edge"),
)
