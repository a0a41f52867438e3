"""Where a pool's windows end, and what its padding counts for."""

import itertools
import math

import numpy as np
import pytest

import opgraph as og


def windows_rounded_up(size, kernel, stride, start, end):
    """The cells of each window, counted from the image's first, without those past the padding."""
    count = math.ceil((size + start + end - kernel) / stride) + 1
    firsts = [i * stride - start for i in range(count)]
    return [range(first, min(first + kernel, size + end)) for first in firsts if first < size]


@pytest.mark.parametrize(("kernel", "stride", "pads"), [(2, 2, [0, 0]), (3, 2, [1, 1]), (3, 3, [1, 2]), (1, 3, [0, 0])])
def test_ceil_mode(kernel, stride, pads, rng):
    for size, include in itertools.product(range(3, 9), (False, True)):
        x, args = rng.standard_normal(size), {"kernel": kernel, "stride": stride, "pads": pads, "ceil_mode": True}
        windows = windows_rounded_up(size, kernel, stride, *pads)
        inside = [x[max(window.start, 0) : window.stop] for window in windows]
        means = [cells.sum() / len(window if include else cells) for cells, window in zip(inside, windows, strict=True)]
        np.testing.assert_allclose(og.ops.AveragePool(x[None, None], count_include_pad=include, **args)[0, 0], means)
        np.testing.assert_array_equal(og.ops.MaxPool(x[None, None], **args)[0, 0], list(map(max, inside)))


def test_caffes_empty_window():
    x, args = np.float32([[[1, 2, 3, 4]]]), {"kernel": 1, "stride": 2, "ceil_mode": True, "keep_empty_window": True}
    assert og.ops.MaxPool(x, **args).tolist() == [[[1, 3, np.finfo("f4").min]]]
    assert og.ops.AveragePool(x, **args).tolist() == [[[1, 3, 0]]]
    assert og.ops.MaxPool(x[..., :3], **args).tolist() == [[[1, 3]]]
