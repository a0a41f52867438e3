"""Operators and nets as data: definitions, schemas, shape inference and the registry."""

from opgraph.schema.arguments import Args
from opgraph.schema.definitions import (
    Multipliers,
    NetDef,
    OperatorDef,
    Role,
    Source,
    SubNet,
    incoming_blobs,
    used_blobs,
    written_blobs,
)
from opgraph.schema.op_schema import REFERENCE, TUNED, Kernel, OpSchema
from opgraph.schema.ports import Port
from opgraph.schema.registry import registry
from opgraph.schema.tensor_spec import PLAIN, Layout, TensorSpec
