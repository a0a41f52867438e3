"""Bad requests that a record cannot hold: those with free dimensions, and those to gradient operators."""

import math

import numpy as np
import pytest

import opgraph as og


@pytest.mark.parametrize("scale", [-1, 0, math.inf, math.nan])
def test_a_bad_scale_of_a_free_dimension(scale):
    net = og.Net()
    images = net.input("x", (1, 1, "height", 4))
    with pytest.raises(og.Error, match="a scale must be positive"):
        net.ResizeNearest(images, height_scale=scale)


@pytest.mark.parametrize("of", [[-9], [0, 0]])
def test_a_negative_or_repeated_output_gradient(of):
    x = np.ones((2, 3), "f4")
    with pytest.raises(og.Error, match="must list distinct outputs"):
        og.ops.LayerNormGradient(x, *[x] * len(of), of=of)


def test_a_gradient_by_rows_of_a_gather_along_columns():
    with pytest.raises(og.Error, match="is not by rows"):
        og.ops.GatherRowsGradient(np.ones((3, 3), "f4"), [0], np.ones((3, 1), "f4"), axis=1)
