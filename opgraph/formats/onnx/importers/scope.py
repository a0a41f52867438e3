"""What the names in one graph or function of a model refer to."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import onnx

from opgraph.formats.onnx.importers.definitions import Opsets
from opgraph.formats.onnx.importers.node import require


@dataclass(frozen=True)
class Scope:
    opsets: Opsets
    blobs: dict[str, str] = field(default_factory=dict)
    """The blob for each name. It is empty for a function's input that the call leaves out."""
    attributes: Mapping[str, onnx.AttributeProto] = field(default_factory=dict)
    """Those of the call, to which a function's nodes refer."""
    depth: int = 0
    doublings: int = 0
    """Its nodes are converted up to `2**doublings` times."""
    is_standard: bool = False
    """Its nodes are ONNX's own, not the file's, and so need no checking."""
    is_last: bool = False
    """No node of the model comes after its own."""

    def doubled(self) -> "Scope":
        return replace(self, doublings=self.doublings + 1)

    def blob(self, name: str) -> str:
        if not name:
            return ""
        require(name in self.blobs, f"nothing before it defines {name!r}")
        return self.blobs[name]

    def resolved(self, node: onnx.NodeProto) -> onnx.NodeProto:
        """The node with the call's attributes in place of references, and without the inputs that the call left out."""
        inputs = [name if self.blob(name) else "" for name in node.input]
        while inputs and not inputs[-1]:
            inputs.pop()
        copy = onnx.NodeProto(op_type=node.op_type, domain=node.domain, input=inputs, output=node.output)
        for attribute in node.attribute:
            value = self.attributes.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute
            if value is not None:
                copy.attribute.append(value)
                copy.attribute[-1].name = attribute.name
        return copy
