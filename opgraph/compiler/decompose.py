"""Leaves only primitives that the back end has kernels for."""

from opgraph.compiler.bufferize import WITHOUT_KERNEL
from opgraph.errors import KernelError
from opgraph.ir import Graph, Tensor
from opgraph.kernels.device import Device


def decompose(graph: Graph, device: Device) -> Graph:
    def rule(node: Tensor) -> Tensor | None:
        primitive, operand = node.primitive, node.inputs[-1] if node.inputs else node
        if (quicker := device.specialize(node)) is not None:
            return quicker
        if isinstance(primitive, WITHOUT_KERNEL) or device.has_kernel(primitive.kind, operand.dtype):
            return None
        if (parts := primitive.decompose(*node.inputs)) is None:
            raise KernelError(
                f"{node.origin.title}: {device.name} has no kernel for {primitive.name} of {operand.dtype}"
            )
        return parts

    return graph.rewritten(rule)
