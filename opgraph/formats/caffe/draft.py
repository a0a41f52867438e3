"""A net while it is being converted.

It is built at the sizes that the file declares, because those size the parameters. Only at the end do the inputs
get their free dimensions.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from opgraph.dims import Dim, Shape, known
from opgraph.dtypes import Array
from opgraph.errors import FormatError
from opgraph.formats.caffe import free_sizes
from opgraph.formats.checks import check_size
from opgraph.formats.protos import Message
from opgraph.net import Net
from opgraph.schema import NetDef, TensorSpec, written_blobs
from opgraph.schema.names import Names


class Draft:
    def __init__(self, name: str, folder: Path, blobs: Iterable[str], shapes: Mapping[str, Sequence[Dim]]) -> None:
        self.net, self.folder, self.given_shapes = Net(name), folder, shapes
        self.inputs: dict[str, Shape] = {}
        self.params: dict[str, TensorSpec] = {}
        self.states: dict[str, TensorSpec] = {}
        self.arrays: dict[str, Array] = {}
        self.shared: dict[str, str] = {}
        """The blob of each parameter that the file names, so that layers can share it."""
        self.multipliers: dict[str, dict[str, float]] = defaultdict(dict)
        self.layers: list[Message] = []
        """All the net's layers. How they use an input shows its shape where the file gives none."""
        self.inputs_of_any_rank: set[str] = set()
        self.one_pixel_is_unknown = False
        """Whether images that are declared as 1 x 1 are built with free sizes."""
        self.sizes_are_fixed = False
        """Whether some operator's arguments were worked out from the declared size of an image."""
        self.sequence_axes: dict[tuple[str, int], Dim] = {}
        """By blob and axis, the size that a recurrent layer wants there: its steps, its streams or a number."""
        self._names = Names(blobs)

    def unused(self, name: str) -> str:
        """Takes this name, or one like it if the file or another parameter has it."""
        name = self._names.fresh(name) if name in self._names.taken else name
        self._names.taken.add(name)
        return name

    def add_input(self, name: str, shape: Sequence[int | str]) -> None:
        if name in self.given_shapes:
            shape = self.given_shapes[name]
            self.inputs_of_any_rank.discard(name)
        else:
            shape = free_sizes.without_placeholders(name, shape, one_pixel=self.one_pixel_is_unknown)
            if self.given_shapes and shape and known(shape[0]):  # it may have to follow a given batch
                shape = [f"{name}_batch", *shape[1:]]
        check_size(f"input {name!r}", shape)
        self.net.input(name, shape)
        self.inputs[name] = self.net.inputs[name].shape  # type: ignore[index]

    def add_weight(self, name: str, shape: Sequence[Dim], *, trainable: bool) -> None:
        check_size(f"parameter {name!r}", shape)
        self.net.input(name, shape)  # for its spec; `finish` declares it as what it is
        (self.params if trainable else self.states)[name] = TensorSpec(shape)

    def add_multipliers(self, name: str, options: Message) -> None:
        """Any of the layers that share a parameter may give its multipliers, but they must agree."""
        for field, kind in (("lr_mult", "lr"), ("decay_mult", "decay")):
            if options.HasField(field):
                value = getattr(options, field)
                if not 0 <= value < math.inf:
                    raise FormatError(f"its `{field}` must be finite and not negative, but is {value:g}")
                earlier = self.multipliers[name].setdefault(kind, value)
                if value != earlier:
                    raise FormatError(f"its `{field}` is {value:g}, but it shares {name!r}, which has {earlier:g}")

    def finish(self) -> Net:
        declarations = {
            "inputs": self._free_inputs(),
            "params": self.params,
            "states": self.states,
            "init": self._init(),
        }
        net = Net.from_definition(self.net.definition.model_copy(update=declarations))
        for name in self.params:
            if self.multipliers[name].get("lr") == 0:
                net.freeze(name)
            else:
                net.set_multipliers(name, **self.multipliers[name])
        return net

    def _init(self) -> NetDef | None:
        filled = written_blobs(self.net.init.ops)
        states = {blob: spec for blob, spec in (self.params | self.states).items() if blob in filled}
        init = self.net.definition.init
        return init.model_copy(update={"states": states}) if init else None

    def _free_inputs(self) -> dict[str, TensorSpec]:
        """The inputs, with free dimensions for those of the file's sizes that the layers do not need."""
        net = self.net.definition
        from_file = {name: shape for name, shape in self.inputs.items() if name not in self.given_shapes}
        shapes = self.inputs | free_sizes.freed(net, from_file, images_too=not self.sizes_are_fixed)
        for (name, axis), size in free_sizes.along_sequences(net, from_file, self.sequence_axes).items():
            shapes[name] = (*shapes[name][:axis], size, *shapes[name][axis + 1 :])
        return {name: TensorSpec(shape) for name, shape in shapes.items() if name not in self.inputs_of_any_rank}
