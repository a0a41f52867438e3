"""opgraph: operators with schemas and gradient makers, nets as data, and a workspace that runs them fast."""

from opgraph import distributed, layers, math, ops, optim, testing
from opgraph.dims import at_most
from opgraph.errors import (
    DataError,
    DefinitionError,
    DeviceError,
    DistributedError,
    Error,
    FormatError,
    GradientError,
    KernelError,
    ShapeError,
    UnknownNameError,
)
from opgraph.formats import load, load_weights, save
from opgraph.functions import function
from opgraph.gradients import GradientContext
from opgraph.net import Net, differentiate
from opgraph.operators import elementwise, operator
from opgraph.pytorch import from_torch, to_torch
from opgraph.quantization import quantize
from opgraph.runtime import Profile, Step, Workspace
from opgraph.runtime.eager import call
from opgraph.schema import NetDef, OperatorDef, OpSchema, Port, TensorSpec, registry
from opgraph.tensor_code import Blob

__all__ = [
    "Blob",
    "DataError",
    "DefinitionError",
    "DeviceError",
    "DistributedError",
    "Error",
    "FormatError",
    "GradientContext",
    "GradientError",
    "KernelError",
    "Net",
    "NetDef",
    "OpSchema",
    "OperatorDef",
    "Port",
    "Profile",
    "ShapeError",
    "Step",
    "TensorSpec",
    "UnknownNameError",
    "Workspace",
    "at_most",
    "call",
    "differentiate",
    "distributed",
    "elementwise",
    "from_torch",
    "function",
    "layers",
    "load",
    "load_weights",
    "math",
    "operator",
    "ops",
    "optim",
    "quantize",
    "registry",
    "save",
    "testing",
    "to_torch",
]
