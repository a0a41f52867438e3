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
    if kinds.isdisjoint([Assemble, Slice]) or kinds.isdisjoint([Convolve, ConvolveBack, Correlate]):
        return graph
    read_once = graph.read_once()

    def rule(node: Tensor) -> Tensor | None:
        match node.primitive:
            case Elementwise() | Dequantize():
                return _padded_afterwards(node)
            case Convolve() | Correlate() as primitive:
                return _with_its_padding(node, primitive)
            case Slice(region):
                return _with_its_crop(node.inputs[0], region, read_once)
        return None

    return graph.rewritten(rule)


def _with_its_padding(node: Tensor, primitive: Convolve | Correlate) -> Tensor | None:
    images, other = node.inputs
    (*_, padded), axes = _transposes(images)
    if not (isinstance(padded.primitive, Assemble) and is_zero_padding(padded)):
        return None
    region = tuple(padded.primitive.regions[0][axis] for axis in axes)
    how = _more_padded(primitive.how, region, images)
    return None if how is None else replace(primitive, how=how)(padded.inputs[0].transpose(*axes), other)


def _with_its_crop(x: Tensor, crop: Region, read_once: set[int]) -> Tensor | None:
    chain, axes = _transposes(x)
    gradient = chain[-1]
    if not (isinstance(gradient.primitive, ConvolveBack) and read_once.issuperset(each.serial for each in chain)):
        return None
    region = tuple(crop[axis] for axis in inverse_of(axes))
    how, shape = _more_padded(gradient.primitive.how, region, gradient), tuple(span.size for span in region)
    return None if how is None else ConvolveBack(shape, how)(*gradient.inputs).transpose(*axes)


def _padded_afterwards(node: Tensor) -> Tensor | None:
    """Moves a function that keeps 0, such as quantising, before the padding, which can then reach the convolution."""
    padded, *others = node.inputs
    numbers = list(map(number_in, others))
    if not is_zero_padding(padded) or None in numbers or not are_same(padded.shape, node.shape):
        return None

    def single(number: float | None, like: Tensor) -> Tensor:
        return constant(number, like.dtype).reshape(*[1] * node.ndim)

    inner, *borders = padded.inputs
    scalars = list(map(single, numbers, others))
    # Each is computed, as the function may give -0.0.
    fills = [value_of(node.primitive(single(number_in(x), x), *scalars)).item() for x in borders]
    if any(fills):
        return None
    borders = [full(x.shape, fill, node.dtype) for x, fill in zip(borders, fills, strict=True)]
    return padded.primitive(node.primitive(inner, *scalars), *borders)


def _transposes(node: Tensor) -> tuple[list[Tensor], list[int]]:
    """The nodes back to the first that does any work, and the transpose that makes `node` of that one."""
    chain, axes = [node], list(range(node.ndim))
    while isinstance(step := chain[-1].primitive, Transpose | CustomVjp):
        axes = [step.axes[axis] for axis in axes] if isinstance(step, Transpose) else axes
        chain.append(chain[-1].inputs[0])
    return chain, axes


def _more_padded(how: Convolution, inner: Region, images: Tensor) -> Convolution | None:
    """The same convolution of only the `inner` part of the images, with the rest added to its padding."""
    batch, *space, channels = inner
    keeps_others = are_same((batch, channels), whole([images.shape[0], images.shape[-1]]))
    if not keeps_others or any(span.step != 1 or not span.size for span in space) or min(map(min, how.pads)) < 0:
        return None
    axes = zip(how.pads, space, images.shape[1:-1], strict=True)
    return how._replace(pads=tuple((start + span.start, end + size - span.stop) for (start, end), span, size in axes))
