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
from opgraph.formats.protos import Message, check_size
from opgraph.net import Net
from opgraph.schema import TensorSpec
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
        """All that the net will have. Their use of an input tells what the file leaves unsaid of it."""
        self.inputs_of_any_rank: set[str] = set()
        self.one_pixel_is_unknown = False
        """Whether images that are declared as 1 x 1 are built with free sizes."""
        self.sizes_are_fixed = False
        """Whether some operator's arguments were worked out from the declared size of an image."""
        self.sequence_axes: dict[tuple[str, int], Dim] = {}
        """What recurrent layers take some axes of their bottoms for: steps, streams, or a size of 1."""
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
            shape = free_sizes.without_stand_ins(name, shape, one_pixel=self.one_pixel_is_unknown)
            if self.given_shapes and shape and known(shape[0]):  # it may have to follow a given batch
                shape = [f"{name}_batch", *shape[1:]]
        check_size(f"input {name!r}", shape)
        self.net.input(name, shape)
        self.inputs[name] = self.net.inputs[name].shape  # type: ignore[index]

    def add_weight(self, name: str, shape: Sequence[Dim], *, trainable: bool) -> None:
        check_size(f"parameter {name!r}", shape)
        self.net.input(name, shape)  # `finish` tells it from the real inputs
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
        weights, init = self.params | self.states, self.net.definition.init
        filled = {blob for op in self.net.init.ops for blob in op.outputs}
        init_states = {blob: spec for blob, spec in weights.items() if blob in filled}
        init = init and init.model_copy(update={"states": init_states})
        from_file = {name: shape for name, shape in self.inputs.items() if name not in self.given_shapes}
        freed = self.inputs | free_sizes.freed(self.net.definition, from_file, images_too=not self.sizes_are_fixed)
        for (name, axis), size in free_sizes.along_sequences(
            self.net.definition, from_file, self.sequence_axes
        ).items():
            freed[name] = (*freed[name][:axis], size, *freed[name][axis + 1 :])
        inputs = {name: TensorSpec(shape) for name, shape in freed.items() if name not in self.inputs_of_any_rank}
        declarations = {"inputs": inputs, "params": self.params, "states": self.states, "init": init}
        net = Net.from_definition(self.net.definition.model_copy(update=declarations))
        for name in self.params:
            if self.multipliers[name].get("lr") == 0:
                net.freeze(name)
            else:
                net.set_multipliers(name, **self.multipliers[name])
        return net
