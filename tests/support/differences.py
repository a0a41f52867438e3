"""Derivatives of NumPy references."""

import numpy as np


def assert_gradients(loss, arrays, gradients):
    """Compares each gradient with the central differences of `loss(arrays)`, in float64."""
    arrays = {name: np.asarray(x, "f8") for name, x in arrays.items()}
    for name, gradient in gradients.items():
        x = arrays[name]
        nudges = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
        slopes = [(loss(arrays | {name: x + d}) - loss(arrays | {name: x - d})) / 2e-6 for d in nudges]
        expected = np.float32(slopes).reshape(x.shape)
        np.testing.assert_allclose(gradient, expected, rtol=1e-4, atol=1e-5, err_msg=name, strict=True)
