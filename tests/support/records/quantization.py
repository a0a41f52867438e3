import numpy as np

from tests.support.records import bad, normal, record, sample

SCALES = np.array([0.02, 0.5, 0.11])
BYTES = np.array([[0, 255, 7], [128, 3, 200]], np.uint8)


def along(x, factors, axis):
    return np.reshape(factors, [-1 if each == axis % x.ndim else 1 for each in range(x.ndim)])


def quantize(x, scale, zero_point, axis=1):
    limits = np.iinfo(zero_point.dtype)
    steps = np.round(x / along(x, scale, axis)) + along(x, zero_point, axis)
    return steps.clip(limits.min, limits.max).astype(zero_point.dtype)


record(
    "QuantizeLinear",
    quantize,
    sample(normal(2, 3), np.array(0.004), np.array(100, np.uint8)),
    sample(normal(2, 3), SCALES, np.array([-3, 0, 127], np.int8), axis=-1),
    bad("one for each index along axis 1", normal(3, 2), SCALES, np.zeros(3, np.int8)),
)
record(
    "DequantizeLinear",
    lambda x, scale, zero_point=0, axis=1: (x.astype(int) - along(x, zero_point, axis)) * along(x, scale, axis),
    sample(BYTES, np.array(0.3), np.array(9, np.uint8)),
    sample(BYTES.view(np.int8), SCALES),
)
