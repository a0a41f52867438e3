"""The passes, in order. Lowering has turned operators into the graph that they start from."""

from collections.abc import Collection, Mapping, Sequence

from opgraph.compiler import bodies
from opgraph.compiler.bfloat16_products import bfloat16_products
from opgraph.compiler.bufferize import bufferize
from opgraph.compiler.cancel_casts import cancel_casts
from opgraph.compiler.debug import after
from opgraph.compiler.decompose import decompose
from opgraph.compiler.find_attention import Applied, find_attention
from opgraph.compiler.fold_pads import fold_pads
from opgraph.compiler.fuse_rows import fuse_rows
from opgraph.compiler.fusion import fuse
from opgraph.compiler.hoist import hoist
from opgraph.compiler.integer_products import integer_products
from opgraph.compiler.join_products import join_products
from opgraph.compiler.join_slices import join_slices
from opgraph.compiler.memory import plan_memory
from opgraph.compiler.narrow import narrow
from opgraph.compiler.scatter_lookups import scatter_lookups
from opgraph.compiler.simplify import simplify
from opgraph.compiler.simplify_loops import simplify_loops, with_bodies_rewritten
from opgraph.compiler.sink_sums import sink_sums
from opgraph.ir import Graph
from opgraph.kernels.buffers import Buffer
from opgraph.kernels.device import Device
from opgraph.kernels.instructions import Instruction
from opgraph.kernels.loops import LoopOnViews
from opgraph.kernels.schedule import Group, Result, Schedule
from opgraph.sizes import compared_by_form


def compile_graph(
    graph: Graph, results: Sequence[Result], weights: Mapping[int, str], device: Device, ops: Sequence[Applied] = ()
) -> Schedule:
    """Runs every pass.

    `results` says what becomes of each output. `weights` names the inputs that seldom change, by their positions.
    `ops` are the operators that the graph was lowered from.
    """
    after("lowering", graph)
    graph = after("find_attention", find_attention(graph, ops))
    graph = _optimized(graph, device, weights)
    with compared_by_form():
        instructions, inputs, outputs = bufferize(graph, results, device.has_epilogues)
        after("bufferize", instructions)
        sources = {inputs[slot]: (slot, blob) for slot, blob in weights.items()}
        instructions = after("prepare_operands", bodies.prepare_operands(instructions, sources, device))
        once, each_run, prepared = hoist(instructions, sources, outputs)
        after("hoist", once)
        preparation = after("fusion of what was hoisted", fuse(once, prepared, device))
        groups = _groups(each_run, outputs, device)
        return after("memory", plan_memory(preparation, groups, inputs, prepared, outputs, device))


def _optimized(graph: Graph, device: Device, weights: Collection[int] = ()) -> Graph:
    graph = after("cancel_casts", cancel_casts(graph))
    graph = after("narrow", narrow(graph))
    graph = after("fold_pads", fold_pads(graph))
    graph = after("integer_products", integer_products(graph, device))
    graph = after("bfloat16_products", bfloat16_products(graph, device, {graph.inputs[slot] for slot in weights}))
    graph = after("decompose", decompose(graph, device))
    graph = with_bodies_rewritten(graph, lambda body: _optimized(body, device))
    graph = after("simplify_loops", simplify_loops(graph))
    graph = after("join_slices", join_slices(graph))
    graph = after("simplify", simplify(graph))
    graph = after("join_products", join_products(graph))
    graph = after("scatter_lookups", scatter_lookups(graph))
    graph = after("simplify", simplify(graph))
    return graph if device.has_epilogues else after("sink_sums", sink_sums(graph))


def _groups(instructions: Sequence[Instruction], outputs: Mapping[Buffer, Result], device: Device) -> list[Group]:
    def schedule(body: Sequence[Instruction], inputs: list[Buffer], results: Mapping[Buffer, Result]) -> Schedule:
        groups = _groups(body, results, device)
        return after("memory", plan_memory([], groups, inputs, {}, results, device, is_body=True))

    groups = after("fusion", fuse(instructions, outputs, device))
    groups = after("fuse_rows", fuse_rows(groups, outputs, device.can_fuse))
    for group in groups:
        if group.main and isinstance(loop := group.main.primitive, LoopOnViews):
            group.launches = [bodies.launch_of(loop, schedule)]
    return groups
