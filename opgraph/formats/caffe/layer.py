"""What a converter sees of a layer, and the table of converters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from opgraph.dims import Dim, Shape, fixed, known, product, shapes_differ
from opgraph.dtypes import Array
from opgraph.errors import FormatError
from opgraph.formats.caffe import fillers, weights
from opgraph.formats.caffe.draft import Draft
from opgraph.formats.caffe.messages import Filler, ParamSpec
from opgraph.formats.outlines import Outline
from opgraph.formats.protos import Message, enum_name
from opgraph.net import Net
from opgraph.operators import shapes
from opgraph.schema import TensorSpec


@dataclass
class Layer:
    """One layer of a Caffe net. Its converter appends operators to `net` that write its `tops`."""

    draft: Draft
    message: Message
    """The layer in today's format, with Caffe's defaults: `layer.message.convolution_param.group`."""
    outline: Outline
    is_test: bool
    bottoms: list[str]
    stored: list[Array] | None
    """Its blobs in the weights file, or None if that lacks the layer."""
    weights: list[str] = field(default_factory=list)
    """The parameters that it has declared so far."""

    @property
    def net(self) -> Net:
        return self.draft.net

    @property
    def name(self) -> str:
        return str(self.message.name)

    @property
    def tops(self) -> list[str]:
        return list(self.message.top)

    @property
    def bottom(self) -> str:
        return self.bottoms[0]

    @property
    def shape(self) -> Shape:
        """The shape of the first bottom, at the input sizes that the file declares."""
        return self.spec(self.bottom).shape

    def spec(self, blob: str) -> TensorSpec:
        spec = self.net.spec(blob)
        if spec is None:
            raise FormatError(f"no earlier layer or input gives {blob!r}")
        return spec

    def axis(self, axis: int) -> int:
        """An axis of the first bottom, counted from 0."""
        return shapes.axis_of(self.spec(self.bottom), axis)

    def settings(self, path: str) -> list[Any]:
        """Every value that the text gives a field, declared or not, as in `layer.settings("my_param.size")`."""
        found: list[Any] = [self.outline]
        for name in path.split("."):
            found = [value for outline in found if isinstance(outline, dict) for value in outline.get(name, [])]
        return found

    def setting(self, path: str, default: Any = None) -> Any:
        """The last of `settings`. Without a default, the field must be there."""
        values = self.settings(path)
        if not values and default is None:
            raise FormatError(f"it lacks the field {path}")
        return values[-1] if values else default

    def emit(self, type: str, inputs: str | Sequence[str] | None = None, **args: Any) -> None:
        """Appends the operator that writes the first top. By default it reads the bottoms."""
        self.net.add(type, self.bottoms if inputs is None else inputs, self.tops[:1], name=self.name or None, **args)

    def fixed(self, sizes: Sequence[Dim]) -> list[int]:
        """For sizes that become an operator's arguments. The net's images then keep their declared size."""
        if not known(*sizes):
            raise FormatError("it needs the size of the net's input, which the file does not declare")
        self.draft.sizes_are_fixed |= bool(sizes)
        return list(fixed(sizes))

    def check_top_k(self, k: int, count: Dim) -> None:
        if k < 1 or (known(count) and k > count):
            raise FormatError(f"`top_k` must be from 1 to {count}, but is {k}")

    def param(self, suffix: str, shape: Sequence[Dim], filler: Message | float = 0, *, trainable: bool = True) -> str:
        """Declares the layer's next blob as `<layer>_<suffix>`, from the weights file or else from the filler."""
        index, draft = len(self.weights), self.draft
        options = self.message.param[index] if index < len(self.message.param) else ParamSpec()
        array = self._stored(index, shape)
        shape = shape if array is None else array.shape
        if options.name in draft.shared:
            return self._shared(options, shape, array)
        blob = draft.unused(f"{self.name or self.tops[0]}_{suffix}")
        draft.add_weight(blob, shape, trainable=trainable)
        draft.add_multipliers(blob, options)
        if known(*shape):
            settings = Filler(value=filler) if isinstance(filler, int | float) else filler
            fillers.fill(self.net.init, blob, fixed(shape), settings)
        if array is not None:
            draft.arrays[blob] = array
        if options.name:
            draft.shared[options.name] = blob
        self.weights.append(blob)
        return blob

    def _stored(self, index: int, shape: Sequence[Dim]) -> Array | None:
        if self.stored is None:
            return None
        if index >= len(self.stored):
            raise FormatError(f"the weights do not fit: they give it {len(self.stored)} blobs, but it needs more")
        array = weights.fitted(self.stored[index], shape)
        if array is None:
            came = self.stored[index].shape
            raise FormatError(f"the weights do not fit: its blob {index} has shape {came}, but needs {tuple(shape)}")
        return array

    def _shared(self, options: Message, shape: Sequence[Dim], array: Array | None) -> str:
        """An earlier layer's parameter of the same `name`, in the shape that this layer needs."""
        blob = self.draft.shared[options.name]
        owned = self.spec(blob).shape
        self.weights.append(blob)
        self.draft.add_multipliers(blob, options)
        if array is not None and array.size == product(owned):
            self.draft.arrays.setdefault(blob, array.reshape(owned))
        if not shapes_differ(owned, tuple(shape)):
            return blob
        if enum_name(options, "share_mode") == "PERMISSIVE" and product(owned) == product(shape):
            return str(self.net.Reshape(blob, shape=fixed(shape)))
        raise FormatError(f"it needs shape {tuple(shape)}, but shares {blob!r}, of shape {owned}")


Convert = TypeVar("Convert", bound=Callable[[Layer], object])
MANY = 2**31


@dataclass(frozen=True)
class Converter:
    convert: Callable[[Layer], object]
    bottoms: range
    tops: range
    checks_fields: bool
    """Whether a field that we do not declare is refused, as it might change the result."""


CONVERTERS: dict[str, Converter] = {}


def converter(*types: str) -> Callable[[Convert], Convert]:
    """Registers `function(layer)` for layers of these types, in place of any earlier converter."""
    return builtin(*types, bottoms=(0, MANY), tops=(0, MANY), checks_fields=False)


def builtin(
    *types: str, bottoms: tuple[int, int] = (1, 1), tops: tuple[int, int] = (1, 1), checks_fields: bool = True
) -> Callable[[Convert], Convert]:
    """`bottoms` and `tops` are the fewest and the most that the layer may have."""
    bottom_counts, top_counts = (range(fewest, most + 1) for fewest, most in (bottoms, tops))

    def register(function: Convert) -> Convert:
        CONVERTERS.update(dict.fromkeys(types, Converter(function, bottom_counts, top_counts, checks_fields)))
        return function

    return register
