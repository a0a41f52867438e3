"""A net as a Graphviz picture."""

from __future__ import annotations

import subprocess
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from opgraph.errors import printable
from opgraph.schema import NetDef, OperatorDef, TensorSpec, written_blobs
from opgraph.schema.inference import annotate, infer_where_known

if TYPE_CHECKING:
    import graphviz

# Each kind has an outline of its own too, for readers who cannot tell the colours apart.
STYLES = {
    "forward": {"color": "#2f6db5", "fillcolor": "#dbe9fa", "style": "filled,rounded"},
    "gradient": {"color": "#c26a12", "fillcolor": "#fde8cf", "style": "filled,rounded,dashed"},
    "update": {"color": "#2e8547", "fillcolor": "#dcf2e1", "style": "filled,bold"},
    "input": {"color": "#444444", "fillcolor": "#ffffff", "style": "filled", "shape": "ellipse"},
    "parameter or state": {"color": "#888888", "fillcolor": "#f0f0f0", "style": "filled", "shape": "note"},
}

MOST_OPERATORS_SHOWN = 300  # past this, dot takes seconds and the picture is too small to read

_LONGEST_LINE = 80
_MOST_LINES_SHOWN = 200


def draw(net: NetDef, incoming: Mapping[str, TensorSpec]) -> graphviz.Digraph:
    """A box for each operator, which lists the blobs that it writes, and an arrow for each value that it reads."""
    import graphviz  # here, to keep `import opgraph` quick

    font = {"fontname": "Helvetica", "fontsize": "10"}
    picture = graphviz.Digraph(
        "net",
        graph_attr={**font, "label": _label(net.name), "labelloc": "t", "ranksep": "0.3", "nodesep": "0.2"},
        node_attr={**font, "shape": "box", "height": "0.3", "margin": "0.1,0.04"},
        edge_attr={"arrowsize": "0.6"},
    )
    init = net.init.ops if net.init else ()
    incoming = infer_where_known(init, incoming) | dict(incoming)
    stored = {*net.params, *net.states, *written_blobs(init)}
    kinds: set[str] = set()
    writers: dict[str, str] = {}  # nodes are numbered, as DOT would read a colon in a name as a port

    def add(node: str, kind: str, *lines: str, **attributes: str) -> str:
        kinds.add(kind)
        picture.node(node, _label(*lines), **STYLES[kind], **attributes)
        return node

    def writer_of(blob: str) -> str:
        if blob not in writers:
            kind = "parameter or state" if blob in stored else "input"
            writers[blob] = add(f"blob{len(writers)}", kind, _described(blob, incoming.get(blob)))
        return writers[blob]

    last_writer = {blob: index for index, op in enumerate(net.ops) for blob in op.outputs}
    giving_outputs = {last_writer.get(blob) for blob in net.outputs}
    for index, (op, _, specs) in enumerate(annotate(net.ops, incoming)):
        title = f"{op.type} {op.name}" if op.name else op.type
        outlines = "2" if index in giving_outputs else "1"
        node = add(f"op{index}", op.role, title, *map(_described, op.outputs, specs), peripheries=outlines)
        for source in dict.fromkeys(map(writer_of, op.inputs)):
            picture.edge(source, node, color=STYLES[op.role]["color"])
        writers.update(dict.fromkeys(op.outputs, node))
        _add_subnets(picture, node, op)

    if kinds & {"gradient", "update"}:
        _add_legend(picture, [kind for kind in STYLES if kind in kinds])
    return picture


def for_notebook(net: NetDef, listing: str) -> dict[str, str]:
    """The net by MIME type: its listing, and a picture if it is small enough and the dot program is there."""
    import graphviz

    lines = listing.splitlines()
    if len(lines) > _MOST_LINES_SHOWN:
        lines[_MOST_LINES_SHOWN:] = [f"  ... {len(lines) - _MOST_LINES_SHOWN} more: print(net)"]
    shown = {"text/plain": "\n".join(lines)}
    if 0 < len(net.ops) <= MOST_OPERATORS_SHOWN:
        with suppress(graphviz.ExecutableNotFound, subprocess.CalledProcessError):
            shown["image/svg+xml"] = draw(net, net.declared).pipe(format="svg", encoding="utf-8", quiet=True)
    return shown


def _add_subnets(picture: graphviz.Digraph, node: str, holder: OperatorDef) -> None:
    """Each in a frame of its own, which a dashed line joins to its operator."""
    for name, net in holder.subnets.items():
        start = f"{node}_{name}"
        picture.edge(node, start, style="dashed", arrowhead="none")
        with picture.subgraph(name=f"cluster_{start}", graph_attr={"label": name, "color": "#999999"}) as frame:
            frame.node(start, _label(*net.inputs), **STYLES["input"])
            writers = dict.fromkeys(net.inputs, start)
            for index, op in enumerate(net.ops):
                inner = f"{start}{index}"
                frame.node(inner, _label(op.type, *op.outputs), **STYLES[holder.role])
                frame.edges((source, inner) for source in dict.fromkeys(writers[blob] for blob in op.inputs))
                writers.update(dict.fromkeys(op.outputs, inner))
                _add_subnets(frame, inner, op)


def _add_legend(picture: graphviz.Digraph, kinds: list[str]) -> None:
    with picture.subgraph(name="cluster_legend", graph_attr={"label": "", "color": "#cccccc"}) as legend:
        for number, kind in enumerate(kinds):
            legend.node(f"legend{number}", kind, **STYLES[kind])
            if number:
                legend.edge(f"legend{number - 1}", f"legend{number}", style="invis")


def _described(blob: str, spec: TensorSpec | None) -> str:
    return blob if spec is None else f"{blob}: {str(spec).removeprefix('float32')}"


def _label(*lines: str) -> str:
    """Lines that DOT shows as they are. It would otherwise read backslashes, `&lt;` and `<...>` as markup."""
    import graphviz

    clipped = (line if len(line) <= _LONGEST_LINE else line[:_LONGEST_LINE] + "..." for line in map(printable, lines))
    label: str = graphviz.nohtml("\\n".join(graphviz.escape(line.replace("&", "&amp;")) for line in clipped))
    return label
