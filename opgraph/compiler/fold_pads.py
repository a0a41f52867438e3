"""A convolution takes over the zeros that were put around its images, and its gradient the crop that undoes them."""

from dataclasses import replace

from opgraph.ir import Convolution, Graph, Tensor, constant, full, value_of
from opgraph.ir.primitives.assembly import Assemble, is_zero_padding
from opgraph.ir.primitives.calls import CustomVjp
from opgraph.ir.primitives.convolution import Convolve, ConvolveBack, Correlate
from opgraph.ir.primitives.elementwise import Elementwise
from opgraph.ir.primitives.quantization import Dequantize
from opgraph.ir.primitives.sources import number_in
from opgraph.ir.primitives.views import Slice, Transpose, inverse_of
from opgraph.ir.regions import Region, whole
from opgraph.sizes import are_same


def fold_pads(graph: Graph) -> Graph:
    kinds = {node.primitive.kind for node in graph.nodes}
    if (Assemble not in kinds and Slice not in kinds) or kinds.isdisjoint([Convolve, ConvolveBack, Correlate]):
        return graph
    read_once = graph.read_once()

    def rule(node: Tensor) -> Tensor | None:
        primitive = node.primitive
        if isinstance(primitive, Elementwise | Dequantize):
            return _padded_afterwards(node)
        if isinstance(primitive, Convolve | Correlate):
            (*_, padded), axes = _transposes(node.inputs[0])
            if isinstance(padded.primitive, Assemble) and is_zero_padding(padded):
                region = tuple(padded.primitive.regions[0][axis] for axis in axes)
                if how := _widened(primitive.how, region, node.inputs[0]):
                    return replace(primitive, how=how)(padded.inputs[0].transpose(*axes), node.inputs[1])
        if isinstance(primitive, Slice):
            chain, axes = _transposes(node.inputs[0])
            if isinstance(back := chain[-1].primitive, ConvolveBack) and read_once.issuperset(x.serial for x in chain):
                region = tuple(primitive.region[axis] for axis in inverse_of(axes))
                if how := _widened(back.how, region, chain[-1]):
                    return ConvolveBack(tuple(span.size for span in region), how)(*chain[-1].inputs).transpose(*axes)
        return None

    return graph.rewritten(rule)


def _padded_afterwards(node: Tensor) -> Tensor | None:
    """A function that leaves 0 as it is, such as quantising, goes before the padding, so that can reach the reader."""
    padded, *others = node.inputs
    numbers = list(map(number_in, others))
    if not is_zero_padding(padded) or None in numbers or not are_same(padded.shape, node.shape):
        return None
    scalars = [constant(number, x.dtype).reshape(*[1] * node.ndim) for number, x in zip(numbers, others, strict=True)]
    if value_of(node.primitive(constant(0, padded.dtype).reshape(*[1] * node.ndim), *scalars)).any():
        return None
    inner, *borders = padded.inputs
    return padded.primitive(node.primitive(inner, *scalars), *(full(x.shape, 0, node.dtype) for x in borders))


def _transposes(node: Tensor) -> tuple[list[Tensor], list[int]]:
    """The nodes back to the first that does any work, and the transpose that makes `node` of that one."""
    chain, axes = [node], list(range(node.ndim))
    while isinstance(step := chain[-1].primitive, Transpose | CustomVjp):
        axes = [step.axes[axis] for axis in axes] if isinstance(step, Transpose) else axes
        chain.append(chain[-1].inputs[0])
    return chain, axes


def _widened(how: Convolution, inner: Region, images: Tensor) -> Convolution | None:
    """The convolution of that part of the images which takes the rest for padding."""
    batch, *space, channels = inner
    keeps_others = are_same((batch, channels), whole([images.shape[0], images.shape[-1]]))
    if not keeps_others or any(span.step != 1 or not span.size for span in space) or min(map(min, how.pads)) < 0:
        return None
    axes = zip(how.pads, space, images.shape[1:-1], strict=True)
    return how._replace(pads=tuple((start + span.start, end + size - span.stop) for (start, end), span, size in axes))
