"""Leaves only primitives that the back end has kernels for."""

from opgraph.compiler import bufferize
from opgraph.errors import KernelError
from opgraph.ir import Graph, Tensor
from opgraph.kernels.device import Device


def decompose(graph: Graph, device: Device) -> Graph:
    def rule(node: Tensor) -> Tensor | None:
        primitive = node.primitive
        dtype = node.inputs[-1].dtype if node.inputs else node.dtype  # not the first input's, which may be a condition
        if (quicker := device.specialize(node)) is not None:
            return quicker
        if isinstance(primitive, bufferize.LOWERED_HERE) or device.has_kernel(primitive.kind, dtype):
            return None
        if (parts := primitive.decompose(*node.inputs)) is None:
            problem = f"{device.name} has no kernel for {primitive.name} of {dtype}, which does not decompose"
            raise KernelError(f"{node.origin.title}: {problem}")
        return parts

    return graph.rewritten(rule)
