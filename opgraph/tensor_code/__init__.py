"""Tensor code: NumPy's syntax on blobs. Each expression adds registered operators to the blobs' builder."""

from opgraph.tensor_code.blob import Blob, TensorLike
from opgraph.tensor_code.builder import BlobNames, Builder, Symbol, as_name, as_names
from opgraph.tensor_code.inputs import Inputs, as_inputs
from opgraph.tensor_code.tracing import Trace
