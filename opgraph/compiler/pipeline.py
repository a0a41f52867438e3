"""The passes, in order. Lowering has turned operators into the graph that they start from."""

from collections.abc import Mapping, Sequence

from opgraph.compiler.bufferize import bufferize
from opgraph.compiler.debug import after
from opgraph.compiler.decompose import decompose
from opgraph.compiler.find_attention import Applied, find_attention
from opgraph.compiler.fold_pads import fold_pads
from opgraph.compiler.fuse_rows import fuse_rows
from opgraph.compiler.fusion import fuse
from opgraph.compiler.hoist import hoist, invariant_buffers
from opgraph.compiler.join_products import join_products
from opgraph.compiler.join_slices import join_slices
from opgraph.compiler.memory import plan_memory
from opgraph.compiler.narrow import narrow
from opgraph.compiler.scatter_lookups import scatter_lookups
from opgraph.compiler.simplify import simplify
from opgraph.ir import Graph
from opgraph.kernels.device import Device
from opgraph.kernels.schedule import Result, Schedule
from opgraph.sizes import compared_by_form


def compile_graph(
    graph: Graph, results: Sequence[Result], weights: Mapping[int, str], device: Device, ops: Sequence[Applied] = ()
) -> Schedule:
    """`results` says what becomes of each output, `weights` gives the blobs of the inputs that seldom change, and
    `ops` what the graph was lowered from."""
    graph = after("lowering", graph)
    graph = after("find_attention", find_attention(graph, ops))
    graph = after("narrow", narrow(graph))
    graph = after("fold_pads", fold_pads(graph))
    graph = after("decompose", decompose(graph, device))
    graph = after("join_slices", join_slices(graph))
    graph = after("simplify", simplify(graph))
    graph = after("join_products", join_products(graph))
    graph = after("scatter_lookups", scatter_lookups(graph))
    graph = after("simplify", simplify(graph))

    with compared_by_form():
        instructions, inputs, outputs = bufferize(graph, results, device.has_epilogues)
        after("bufferize", instructions)
        sources = {inputs[slot]: (slot, blob) for slot, blob in weights.items()}
        instructions = device.prepare_operands(instructions, invariant_buffers(instructions, sources))
        after("prepare_operands", instructions)
        once, each_run, prepared = hoist(instructions, sources, outputs)
        after("hoist", once)

        preparation = after("fusion of what was hoisted", fuse(once, prepared, device))
        groups = after("fusion", fuse(each_run, outputs, device))
        if device.fuses_rows:
            groups = after("fuse_rows", fuse_rows(groups, outputs))
        return after("memory", plan_memory(preparation, groups, inputs, prepared, outputs, device))
