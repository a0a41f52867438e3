"""A net while it is being converted.

It is built at the sizes that the file declares, because those size the parameters. Only at the end do the inputs
get their free dimensions.
"""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from opgraph.errors import Error
from opgraph.formats.protos import check_size
from opgraph.net import Net
from opgraph.schema import TensorSpec
from opgraph.schema.dims import Dim, Shape, known
from opgraph.schema.inference import infer_where_known
from opgraph.schema.names import Names
from opgraph.schema.tensor_spec import Array


class Draft:
    def __init__(self, name: str, folder: Path, blobs: Iterable[str], shapes: Mapping[str, Sequence[Dim]]) -> None:
        self.net, self.folder, self.given_shapes = Net(name), folder, shapes
        self.inputs: dict[str, Shape] = {}
        self.params: dict[str, TensorSpec] = {}
        self.states: dict[str, TensorSpec] = {}
        self.arrays: dict[str, Array] = {}
        self.shared: dict[str, str] = {}
        """The blob of each parameter that the file names, so that layers can share it."""
        self.has_images = False
        self.class_labels: set[str] = set()
        self.sizes_are_fixed = False
        """Whether some operator's arguments were worked out from the declared size of an image."""
        self._names = Names(blobs)

    def unused(self, name: str) -> str:
        """Takes this name, or one like it if the file or another parameter has it."""
        name = self._names.fresh(name) if name in self._names.taken else name
        self._names.taken.add(name)
        return name

    def add_input(self, name: str, shape: Sequence[Dim]) -> None:
        shape = self.given_shapes.get(name, shape)
        check_size(f"input {name!r}", shape)
        self.net.input(name, shape)
        self.inputs[name] = self.net.inputs[name].shape  # type: ignore[index]

    def add_weight(self, name: str, shape: Sequence[Dim], *, trainable: bool) -> None:
        check_size(f"parameter {name!r}", shape)
        self.net.input(name, shape)  # `finish` tells it from the real inputs
        (self.params if trainable else self.states)[name] = TensorSpec(shape)

    def finish(self) -> Net:
        weights, init = self.params | self.states, self.net.definition.init
        filled = {blob for op in self.net.init.ops for blob in op.outputs}
        init_states = {blob: spec for blob, spec in weights.items() if blob in filled}
        init = init and init.model_copy(update={"states": init_states})
        declarations = {"inputs": self._freed_inputs(), "params": self.params, "states": self.states, "init": init}
        return Net.from_definition(self.net.definition.model_copy(update=declarations))

    def _freed_inputs(self) -> dict[str, TensorSpec]:
        """The batch is free, and so is the size of images, if the net takes some other one than is declared."""
        images = {name: shape for name, shape in self.inputs.items() if len(shape) > 3 and set(shape[2:]) != {1}}
        frees_size = not self.sizes_are_fixed and any(
            self._takes({name: (*shape[:2], *map(resize, shape[2:])) for name, shape in images.items()})
            for resize in (lambda size: 2 * size, lambda size: size + 1, lambda size: size - 1)
        )
        first_batch = next((shape[0] for shape in self.inputs.values() if shape), None)
        specs = {}
        for name, shape in self.inputs.items():
            sizes = list(shape)
            if shape and known(shape[0]):
                sizes[0] = "batch" if shape[0] == first_batch else f"{name}_batch"
            if frees_size and name in images:
                prefix = f"{name}_" * (len(images) > 1)
                axes = ["height", "width"] if len(shape) == 4 else [f"size{axis}" for axis in range(2, len(shape))]
                sizes[2:] = [prefix + axis for axis in axes]
            specs[name] = TensorSpec(sizes)
        return specs

    def _takes(self, shapes: Mapping[str, Shape]) -> bool:
        try:
            specs = {name: TensorSpec(shape) for name, shape in shapes.items()}
            infer_where_known(self.net.ops, self.net.definition.declared | specs)
        except Error:
            return False
        return True
