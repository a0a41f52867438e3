"""Turns an ONNX graph into a net. The converters, one module a family, register themselves on import."""

from opgraph.formats.onnx.importers import (
    elementwise,
    indexing,
    normalization,
    products,
    quantization,
    recurrent,
    reductions,
    reshaping,
    sources,
    windows,
)
