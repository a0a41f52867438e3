"""Files whose nets nest to any depth, some in ways that would double the work of loading at each level.

They are put together as text or bytes, since protobuf and `json` would refuse to write the deep ones.
"""

import functools
import json

import numpy as np
import onnx
import safetensors.numpy

import opgraph as og
from opgraph.formats.caffe2 import NetMessage
from tests.formats.caffe2.texts import LINKS, Ops, block, op, recurrent, recurrent_gradient
from tests.support.caffe2_models import binary, filled
from tests.support.onnx_models import parse


def nest(wrap, innermost, depth):
    for _ in range(depth):
        innermost = wrap(innermost)
    return innermost


def field(number, contents):
    """A message or a string, in protobuf's wire format."""
    size, digits = len(contents), []
    while size >= 0x80:
        digits.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([number << 3 | 2, *digits, size]) + contents


def checkpoint(net, tensors=None, **values):
    header = f'{{"version": 2, "net": {net}, "values": {json.dumps(values)}}}'
    return safetensors.numpy.save(tensors or {}, {"opgraph": header})


def checkpoint_branches(depth):
    subnet = '{"inputs": ["c", "x"], "outputs": ["x"], "ops": [%s]}'
    branch = '{"type": "If", "inputs": ["c", "c", "x"], "outputs": ["x"], "args": {"if_true": %s, "if_false": %s}}'
    sin = '{"type": "Sin", "inputs": ["x"], "outputs": ["x"]}'
    ops = nest(lambda inner: branch % (subnet % inner, subnet % ""), sin, depth)
    inputs = '{"c": {"shape": [], "dtype": "bool"}, "x": {"shape": [2]}}'
    return checkpoint(f'{{"name": "", "inputs": {inputs}, "ops": [{ops}]}}')


def checkpoint_inits(depth):
    return checkpoint(nest(lambda inner: f'{{"name": "", "init": {inner}}}', "null", depth))


def checkpoint_lists(depth):
    shape = "[" * depth + "]" * depth
    fill = f'{{"type": "ConstantFill", "outputs": ["y"], "args": {{"shape": {shape}}}}}'
    return checkpoint(f'{{"name": "", "ops": [{fill}]}}')


def checkpoint_empty_rows(depth):
    """A tensor of no bytes that stands for very many lists."""
    net = '{"name": "", "ops": [{"type": "GivenTensorFill", "outputs": ["y"], "args": {"values": null}}]}'
    return checkpoint(net, {"rows": np.zeros((2 ** min(depth, 40), 0))}, rows=["ops", 0, "args", "values"])


def onnx_model(nodes, functions=""):
    return parse(f"g (float[n, 3] x, bool c) => (y) {{ {nodes} }} {functions}", k=3, zero=[0]).SerializeToString()


def onnx_graphs(node, innermost, depth):
    """`node` has an empty sub-graph called `inner`, into which the next level is put."""
    outer, leaf = (parse(f"g () => () {{ {text} }}").graph.node[0] for text in (node, innermost))
    (attribute,) = (each for each in outer.attribute if each.g.name == "inner")
    holder = onnx.AttributeProto.FromString(attribute.SerializeToString())
    outer.attribute.remove(attribute)
    head, graph = outer.SerializeToString(), holder.SerializeToString()
    nested = nest(lambda inner: head + field(5, graph + field(6, field(1, inner))), leaf.SerializeToString(), depth)
    model = onnx.ModelProto.FromString(onnx_model(""))
    model.graph.node.add(op_type="Identity", input=["x"], output=["s"])
    return model.SerializeToString() + field(7, field(1, nested))


IF = "y = If (c) <then_branch = inner () => (y) {}, else_branch = e () => (b) { b = %s }>"
ONNX_NODES = {
    "branches": IF % "Neg (x)",
    "branches of two ranks": IF % "Unsqueeze (x, zero)",
    "scans": "y = Scan (s, x) <num_scan_inputs = 1, body = inner (s, row) => (y) {}>",
    "loops": "y = Loop (k, c, s) <body = inner (i, on, s) => (on, y) {}>",
    "loops that stack": "y, ys = Loop (k, c, s) <body = inner (i, on, s) => (on, y, i) {}>",
}


def onnx_functions(body, depth):
    """Each function's body calls the one before as `mine.Inner`."""
    header = '<domain: "mine", opset_import: ["": 17, "mine": 1]>'
    bodies = ["y = Sin (x)", *(body.replace("Inner", f"F{level}") for level in range(depth))]
    functions = "".join(f"{header} F{level} (x, c) => (y) {{ {text} }}" for level, text in enumerate(bodies))
    return onnx_model(f"y = mine.F{depth} (x, c)", functions)


ONNX_BODIES = {
    "functions": "y = mine.Inner (x, c)",
    "functions that call twice": "h = mine.Inner (x, c)  y = mine.Inner (h, c)",
    "functions that call in both branches": """y = If (c) <
        then_branch = t () => (a) { a = mine.Inner (x, c) }, else_branch = e () => (b) { b = mine.Inner (x, c) }>""",
}


def onnx_branches_in_a_row(other, depth):
    """Each gives its input, or `other` of it."""
    branch = "v{1} = If (c) <then_branch = t () => (a) {{ a = Sin (v{0}) }}, else_branch = e () => (b) {{ b = {2} }}>"
    nodes = " ".join(branch.format(i, i + 1, other.replace("X", f"v{i}")) for i in range(depth))
    return onnx_model(f"v0 = Identity (x) {nodes} y = Identity (v{depth})")


def onnx_squares(depth):
    """Each step squares a free size."""
    square = "t{0} = Transpose (v{0})  p{0} = Mul (v{0}, t{0})  v{1} = Flatten <axis = 0> (p{0})"
    nodes = " ".join(square.format(i, i + 1) for i in range(depth))
    return onnx_model(f"v0 = ReduceMax <axes = [1]> (x) {nodes} y = Identity (v{depth})")


def caffe2_recurrent(step):
    links = {"link_external": ["states", "states", "y"], "alias_src": ["states"], "alias_dst": ["y"]}
    links |= {"alias_offset": [1], "step_net": op("Add", "h_prev x_t", "y") + step + op("Sin", "y", "h_t")}
    return op("RecurrentNetwork", "y h", "y scopes", **LINKS | links)


CAFFE2_HOLDERS = {
    "If": lambda inner: op("If", "go", "y", then_net=inner),
    "While": lambda inner: op("While", "go", "y", loop_net=inner, cond_net=op("LT", "n m", "go")),
    "cond_net": lambda inner: op("While", "go", "y", loop_net=op("LT", "n m", "go"), cond_net=inner),
    "Do": lambda inner: block(inner, "y", "y"),
    "RecurrentNetwork": caffe2_recurrent,
}


def caffe2_nets(holder, depth):
    before, after = holder(Ops("INNER")).split("INNER")
    return Ops(before * depth + op("Sin", "y", "y") + after * depth)


def caffe2_gradient(holder, depth):
    """Loading it derives the gradient of the whole nest."""
    step = op("Add", "h_prev x_t", "y") + op("LT", "n m", "go") + caffe2_nets(holder, depth) + op("Sin", "y", "h_t")
    return recurrent() + recurrent_gradient(step_net=step)


def caffe2_binary(depth):
    branch = NetMessage.FromString(binary(op("If", "go", "y"))).op[0].SerializeToString()
    sin = binary(op("Sin", "y", "y"))
    return nest(lambda inner: field(2, branch + field(5, field(1, b"then_net") + field(8, inner))), sin, depth)


def caffe2_step_as_text(depth):
    step = op("Copy", "x_t", "y") + caffe2_nets(CAFFE2_HOLDERS["If"], depth) + op("Sin", "y", "h_t")
    return op("RecurrentNetwork", "x h", "all last scopes", **LINKS | {"step_net": str(step)})


def caffe2_constants(count):
    """An init net of a few bytes for each large constant."""
    return "".join(filled(f"w{i}", [2**24]) for i in range(count))


def caffe_fields(depth):
    unknown = "a { " * depth + "}" * depth
    return f'input: "x" layer {{ type: "ReLU" bottom: "x" top: "y" python_param {{ {unknown} }} }}'


NESTS = {
    "branches.safetensors": checkpoint_branches,
    "init nets.safetensors": checkpoint_inits,
    "lists.safetensors": checkpoint_lists,
    "empty rows.safetensors": checkpoint_empty_rows,
    **{f"{name}.onnx": functools.partial(onnx_graphs, node, "y = Sin (s)") for name, node in ONNX_NODES.items()},
    **{f"{name}.onnx": functools.partial(onnx_functions, body) for name, body in ONNX_BODIES.items()},
    "a row of branches of two ranks.onnx": functools.partial(onnx_branches_in_a_row, "Unsqueeze (X, zero)"),
    "a row of branches of two sizes.onnx": functools.partial(onnx_branches_in_a_row, "Concat <axis = 0> (X, X)"),
    "squares.onnx": onnx_squares,
    **{f"{name}.pbtxt": functools.partial(caffe2_nets, holder) for name, holder in CAFFE2_HOLDERS.items()},
    **{f"gradient of {name}.pbtxt": functools.partial(caffe2_gradient, each) for name, each in CAFFE2_HOLDERS.items()},
    "If.pb": caffe2_binary,
    "step as text.pbtxt": caffe2_step_as_text,
    "constants.init": caffe2_constants,
    "fields.prototxt": caffe_fields,
}
"""By the file's name, its contents as a function of the depth."""


def write(folder, name, depth):
    """Gives the function that loads the file."""
    path, contents = folder / name, NESTS[name](depth)
    path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
    if path.suffix != ".init":
        return lambda: og.load(path)
    (folder / "predict.pbtxt").write_text(op("Add", "x w0", "y"))
    return lambda: og.load(folder / "predict.pbtxt", path)
