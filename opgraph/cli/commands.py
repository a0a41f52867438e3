"""The subcommands. Each one's docstring is its help."""

import subprocess
import sys
import textwrap
from argparse import Namespace
from typing import NamedTuple

import numpy as np

from opgraph import catalogue, formats
from opgraph.cli.array_files import read_feeds, write_arrays
from opgraph.cli.summary import summary, with_batch_of_one
from opgraph.dims import known
from opgraph.dtypes import Array, is_float
from opgraph.errors import FormatError, ShapeError, printable
from opgraph.formats.atomic import replacing
from opgraph.formats.files import naming, suggested_shapes
from opgraph.net import Net
from opgraph.net.serving import default_outputs, fed_blobs
from opgraph.runtime import Workspace
from opgraph.schema import TensorSpec, registry
from opgraph.schema.descriptions import describe


class Model(NamedTuple):
    net: Net
    blobs: dict[str, Array]

    @property
    def inputs(self) -> list[str]:
        """The blobs that must be fed."""
        return fed_blobs(self.net, self.blobs)


def inspect(options: Namespace) -> None:
    """list the operators with their shapes, parameters and FLOPs"""
    model = _load(options)
    print(summary(model.net.definition, model.inputs, _specs(model, options)))


def run(options: Namespace) -> None:
    """run inference on arrays from .npy or .npz files"""
    whole = _load(options)
    model = Model(whole.net.for_inference(default_outputs(whole.net, whole.inputs)), whole.blobs)
    feeds = read_feeds(options.inputs, model.inputs)
    ws = _workspace(model, options)
    _warn_of_lacking_weights(model)
    results = dict(zip(map(str, model.net.outputs), ws.compile(model.net)(feeds), strict=True))
    write_arrays(options.output, results)
    for blob, array in results.items():
        print(printable(f"{blob}: {TensorSpec.of(array)}"))


def convert(options: Namespace) -> None:
    """write a model as a .safetensors checkpoint or as ONNX"""
    model = _load(options)
    formats.save(options.output, model.net, model.blobs)
    _warn_of_lacking_weights(model)


def profile(options: Namespace) -> None:
    """time each step of the plan, on the given inputs or on made-up ones"""
    model = _load(options)
    feeds, specs = read_feeds(options.inputs, model.inputs), with_batch_of_one(_specs(model, options))
    feeds |= {blob: _made_up(blob, specs.get(blob)) for blob in model.inputs if blob not in feeds}
    trains = any(op.role == "update" for op in model.net.ops)
    outputs = model.net.outputs if trains else default_outputs(model.net, model.inputs)
    timings = _workspace(model, options).compile(model.net, outputs).profile(feeds, options.repeats)
    print("\n".join(map(printable, repr(timings).split("\n"))))
    if options.trace:
        timings.chrome_trace(options.trace)


def draw(options: Namespace) -> None:
    """draw the net with Graphviz"""
    import graphviz

    model = _load(options)
    picture = model.net.draw(_specs(model, options))
    if options.output is None:
        print(picture.source, end="")
        return
    kind = options.output.suffix.lower().removeprefix(".")
    with naming(options.output):
        if kind not in graphviz.FORMATS:
            raise FormatError("the name must end in a format of Graphviz's, such as .svg, .png, .pdf or .dot")
        try:
            contents = picture.source.encode() if kind in ("dot", "gv") else picture.pipe(format=kind, quiet=True)
        except graphviz.ExecutableNotFound:
            raise FormatError("it needs the dot program: install Graphviz, or write a .dot file") from None
        except subprocess.CalledProcessError as error:
            raise FormatError(f"dot failed: {error.stderr.decode(errors='replace').strip()}") from None
        with replacing(options.output) as draft:
            draft.write_bytes(contents)


def ops(options: Namespace) -> None:
    """list the operators, or describe one"""
    if options.name:
        print(describe(registry[options.name]))
        return
    own = [schema for schema in registry.values() if not (schema.family or schema.gradient_of)]
    for title, schemas in (catalogue.operators_by_family() | {"Your own": own}).items():
        if schemas:
            names = textwrap.fill(", ".join(schema.name for schema in schemas), 98)
            print(f"{title}\n{textwrap.indent(names, '  ')}")


def _load(options: Namespace) -> Model:
    net, blobs = formats.load(
        options.model, options.weights, options.phase, dict(options.shape), stages=options.stage, level=options.level
    )
    return Model(net.for_inference(options.blob) if options.blob else net, blobs)


def _warn_of_lacking_weights(model: Model) -> None:
    if lacking := [blob for blob in model.net.params if blob not in model.blobs]:
        print(f"opgraph: warning: {len(lacking)} parameters have no weights, and are filled anew", file=sys.stderr)


def _specs(model: Model, options: Namespace) -> dict[str, TensorSpec]:
    """The specs of the blobs that come into the net, as far as --shape, the file and the weights give them."""
    declared = model.net.definition.inputs
    weights = {blob: TensorSpec.of(array) for blob, array in model.blobs.items() if blob not in declared}
    # Without --shape, images have the size that a Caffe file names, and the batch stays free.
    named = {} if options.shape else suggested_shapes(options.model, options.phase, options.stage, options.level)
    shapes = {blob: (*declared[blob].shape[:1], *shape[1:]) for blob, shape in named.items() if blob in declared}
    return model.net.incoming_specs(shapes) | weights


def _workspace(model: Model, options: Namespace) -> Workspace:
    ws = Workspace(options.device, seed=0, threads=options.threads)
    ws.update(model.blobs)
    ws.run(model.net.init)
    return ws


def _made_up(blob: str, spec: TensorSpec | None) -> Array:
    if spec is None or not known(*spec.shape):
        raise ShapeError(f"the size of input {blob!r} is unknown: give it by --shape, or give a file")
    if not is_float(spec.dtype):
        return np.zeros(spec.shape, spec.dtype)  # the one index that every table has
    return np.asarray(np.random.default_rng(0).random(spec.shape), spec.dtype)
