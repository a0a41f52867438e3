"""Einstein's summation, as a chain of matrix products."""

import itertools
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from opgraph import ir
from opgraph.dims import Dim, differ
from opgraph.dtypes import NUMBERS
from opgraph.ir import Tensor, math as m
from opgraph.operators import shapes
from opgraph.operators.declare import builtin, require
from opgraph.schema import Args, Port, TensorSpec
from opgraph.sizes import estimate


class EinsumArgs(Args):
    equation: str
    """Such as `"btd,bsd->bts"`."""

    def labels(self, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
        """The labels of each input's axes, and those of the result's."""
        sources, arrow, target = self.equation.replace(" ", "").partition("->")
        terms = sources.split(",")
        require(len(terms) == len(ranks), f"the equation {self.equation!r} needs a term for each input")
        inputs = list(map(_labels, terms, ranks))
        used = list(itertools.chain(*inputs))
        if not arrow:
            target = "..." + "".join(sorted(label for label in used if label.isalpha() and used.count(label) == 1))
        in_ellipsis = len(set(filter(str.isdigit, used))) if "..." in target else 0
        result = _labels(target, len(target.replace("...", "")) + in_ellipsis)
        require(set(result) <= set(used), "the result has a label that no input has")
        require(len(set(result)) == len(result), "the result repeats a label")
        return inputs, result


def _labels(term: str, ndim: int) -> list[str]:
    """The axes of an ellipsis are numbered from the right, as they broadcast."""
    require(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", term), f"the term {term!r} may have letters and one `...`")
    before, dots, after = term.partition("...")
    in_ellipsis = ndim - len(before + after) if dots else 0
    labels = [*before, *map(str, range(in_ellipsis, 0, -1)), *after]
    require(len(labels) == ndim, f"the term {term!r} does not describe {ndim} axes")
    return labels


einsum = builtin(
    "linalg",
    "Einsum",
    "`numpy.einsum`. Of three or more inputs, the pair with the smallest product is always multiplied first.",
    inputs={"x": Port("One for each term.", variadic=True)},
    outputs={"y": "The result."},
    args=EinsumArgs,
    dtypes=NUMBERS,
)


@einsum.shape
def einsum_shape(args: EinsumArgs, *inputs: TensorSpec) -> TensorSpec:
    terms, result = args.labels([x.ndim for x in inputs])
    sizes: dict[str, Dim] = {}
    for x, labels in zip(inputs, terms, strict=True):
        for label, size in zip(labels, x.shape, strict=True):
            require(not differ(size, x.shape[labels.index(label)]), f"the axes {label!r} of {x} must have one size")
            (sizes[label],) = shapes.broadcast([(sizes.get(label, 1),), (size,)], inputs)
    return inputs[0].with_shape(sizes[label] for label in result)


class Term(NamedTuple):
    x: Tensor
    labels: list[str]

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.labels, self.x.shape, strict=True))

    def summed_to(self, kept: Sequence[str]) -> "Term":
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        return Term(self.x.sum(axes), [label for label in self.labels if label in kept])

    def diagonal(self) -> "Term":
        """With one axis for each label."""
        x, axes = self.x, [axis for axis, label in enumerate(self.labels) if self.labels.index(label) != axis]
        for axis in axes:
            x = m.where(ir.iota(x.shape, axis) == ir.iota(x.shape, self.labels.index(self.labels[axis])), x, 0)
        return Term(x.sum(axes), list(dict.fromkeys(self.labels)))


@einsum.lowering
def einsum_lowering(args: EinsumArgs, *inputs: Tensor) -> Tensor:
    labels, result = args.labels([x.ndim for x in inputs])
    terms = [Term(*pair).diagonal() for pair in zip(inputs, labels, strict=True)]
    long = {label for term in terms for label, size in term.sizes.items() if size != 1}
    # An axis of 1 that broadcasts is as good as absent.
    terms = [term.summed_to([k for k, size in term.sizes.items() if size != 1 or k not in long]) for term in terms]

    def product_sizes(pair: tuple[int, ...]) -> dict[str, int]:
        needed = set(result).union(*(term.labels for i, term in enumerate(terms) if i not in pair))
        return {label: size for i in pair for label, size in terms[i].sizes.items() if label in needed}

    while len(terms) > 1:
        pairs = itertools.combinations(range(len(terms)), 2)
        pair = min(pairs, key=lambda pair: math.prod(map(estimate, product_sizes(pair).values())))
        kept, (a, b) = list(product_sizes(pair)), (terms[i] for i in pair)
        product = ir.contract(*a.summed_to(kept + b.labels), *b.summed_to(kept + a.labels), kept)
        terms = [Term(product, kept), *(term for i, term in enumerate(terms) if i not in pair)]
    y, order = terms[0].summed_to(result)
    return y.transpose(*map(order.index, result))
