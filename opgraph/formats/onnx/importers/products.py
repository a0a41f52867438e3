"""Converters of matrix products."""

from typing import TypeAlias

from opgraph.formats.onnx.importers.node import Node, converts, require

Labelled: TypeAlias = tuple[str, list[str]]
"""A blob, and Einsum's label for each of its axes."""


def matrix_product(node: Node, a: str, b: str) -> str:
    y = node.op("BatchMatMul", a, b)
    return node.scalar(y) if node.ndim(a) == node.ndim(b) == 1 else y


@converts("MatMul")
def matmul(node: Node) -> str:
    return matrix_product(node, *node.inputs)


@converts("Gemm")
def gemm(node: Node) -> str:
    (a, b), c = node.inputs[:2], node.input(2)
    require(node.ndim(b) == 2, f"input {node.spec(b)} must be a matrix")
    trans_a, trans_b, alpha, beta = bool(node["transA"]), bool(node["transB"]), node["alpha"], node["beta"]
    is_layer = trans_b and not trans_a and alpha == beta == 1 and (not c or node.shape(c) == node.shape(b)[:1])
    if is_layer and node.dtype(a).kind == "f":
        return node.op("FC", *node.inputs, axis=node.ndim(a) - 1)
    y = node.op("MatMul" if node.ndim(a) == 2 else "BatchMatMul", a, b, trans_a=trans_a, trans_b=trans_b)
    y = _scaled(node, y, alpha)
    return node.op("Add", y, _scaled(node, c, beta)) if c and beta else y


def _scaled(node: Node, x: str, factor: float) -> str:
    if factor == 1:
        return x
    if node.dtype(x).kind == "f":
        return node.op("Scale", x, scale=factor)
    require(factor.is_integer() and abs(factor) < 2**63, f"integers cannot be scaled by {factor}")
    return node.op("Mul", x, node.cast(node.constant(int(factor), "int64"), node.dtype(x)))


def _labels(term: str, ndim: int) -> list[str]:
    """The axes of an ellipsis are numbered from the right, as they broadcast."""
    before, dots, after = term.partition("...")
    hidden = ndim - len(before + after) if dots else 0
    labels = [*before, *map(str, range(hidden, 0, -1)), *after]
    require(len(labels) == ndim, f"the term {term!r} does not describe {ndim} axes")
    require(len(set(labels)) == ndim, f"the term {term!r} repeats a label, which is not supported")
    return labels


def _arranged(node: Node, x: str, labels: list[str], order: list[str]) -> str:
    axes = [labels.index(label) for label in order]
    return x if axes == sorted(axes) else node.op("Transpose", x, axes=axes)


def _summed(node: Node, x: str, labels: list[str], kept: set[str]) -> Labelled:
    axes = [axis for axis, label in enumerate(labels) if label not in kept]
    total = node.op("ReduceSum", x, axes=axes, keepdims=False) if axes else x
    return total, [label for label in labels if label in kept]


def _contracted(node: Node, left: Labelled, right: Labelled, kept: set[str]) -> Labelled:
    """One batched product, in which the axes that only one operand has broadcast along the other."""
    a, a_labels = _summed(node, *left, kept.union(right[1]))
    b, b_labels = _summed(node, *right, kept.union(left[1]))
    inner = [label for label in a_labels if label not in kept]
    batch = [label for label in a_labels if label in kept and label in b_labels]
    rows, columns = ([label for label in own if label not in batch + inner] for own in (a_labels, b_labels))
    outer = [*batch, *rows[:-1], *columns[:-1]]

    def as_matrices(x: str, labels: list[str], own: list[str]) -> str:
        order = [*outer, own[-1] if own else "", *inner]
        x = _arranged(node, x, labels, [label for label in order if label in labels])
        x = node.op("ExpandDims", x, dims=[axis for axis, label in enumerate(order) if label not in labels])
        if len(inner) == 1:
            return x
        return node.op("Reshape", x, shape=[0] * (len(outer) + 1) + [-1])

    y = node.op("BatchMatMul", as_matrices(a, a_labels, rows), as_matrices(b, b_labels, columns), trans_b=True)
    unused = [axis for axis, own in ((-2, rows), (-1, columns)) if not own]
    return node.op("Squeeze", y, dims=unused) if unused else y, [*outer, *rows[-1:], *columns[-1:]]


@converts("Einsum")
def einsum(node: Node) -> str:
    sources, arrow, target = node["equation"].replace(" ", "").partition("->")
    terms = sources.split(",")
    require(len(terms) == len(node.inputs), "the equation needs a term for each input")
    operands = [(x, _labels(term, node.ndim(x))) for x, term in zip(node.inputs, terms, strict=True)]
    used = [label for _, labels in operands for label in labels]
    if not arrow:
        target = "..." + "".join(sorted(label for label in used if label.isalpha() and used.count(label) == 1))
    hidden = len(set(filter(str.isdigit, used))) if "..." in target else 0
    wanted = _labels(target, len(target.replace("...", "")) + hidden)
    require(set(wanted) <= set(used), "the result has a label that no input has")
    result = operands.pop(0)
    while operands:
        other = operands.pop(0)
        result = _contracted(node, result, other, set(wanted).union(*(labels for _, labels in operands)))
    return _arranged(node, *_summed(node, *result, set(wanted)), wanted)
