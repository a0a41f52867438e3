"""Finds the inputs among the blobs that an init net fills.

Caffe2 wants an input to exist beforehand, so exporters fill it with a placeholder: a zero or a sample. A parameter may
hold the same values, so only the structure of the files can tell the two apart.
"""

import itertools
from collections.abc import Sequence

from opgraph.formats.caffe2 import roles
from opgraph.schema import OperatorDef, TensorSpec, incoming_blobs, registry

_TARGET_PORTS = {"label", "target"}


def find(
    ops: list[OperatorDef], filled: dict[str, TensorSpec], listed: Sequence[str], outputs: Sequence[str]
) -> set[str]:
    """The fewest filled blobs that must be inputs for each layer and each result to depend on some input.

    Args:
        ops: The predict net's forward pass.
        filled: The blobs that the init net fills, in its order.
        listed: The predict net's `external_input`.
        outputs: The predict net's results.
    """
    readers, incoming = roles.first_readers(ops), incoming_blobs(ops)
    order = [blob for blob in dict.fromkeys([*listed, *incoming]) if blob in incoming]
    targets = {blob for blob in order if all(port in _TARGET_PORTS for _, port in readers[blob])}
    candidates = [blob for blob in order if blob in filled and roles.may_be_input(readers[blob])]
    inputs = {blob for blob in order if blob not in filled and blob not in targets}
    inputs = inputs or _exported(filled, list(itertools.takewhile(candidates.__contains__, order)))
    # If the net has inputs already, a filled blob that a layer reads is a constant, unless it is a lone number.
    for_layers = [blob for blob in candidates if not inputs or filled[blob].size == 1]

    def require_input(sources: set[str], choices: list[str]) -> None:
        if inputs.isdisjoint(sources) and (among := [blob for blob in choices if blob in sources]):
            # A blob with fewer axes, such as a mean, is broadcast over the batch.
            inputs.add(among[0] if filled[among[0]].size == 1 else max(among, key=lambda blob: filled[blob].ndim))

    origins = {blob: {blob} for blob in incoming}
    for op in roles.flattened(ops):
        data = [(port, origins[blob]) for blob, port in roles.ports_of(op) if _carries_data(op, port)]
        for port, sources in data:
            if _needs_batch(op, port):
                require_input(sources, for_layers)
        origins.update(dict.fromkeys(op.outputs, set[str]().union(*(sources for _, sources in data))))
    for blob in outputs:
        require_input(origins.get(blob, set()), candidates)
    return (inputs | targets) & filled.keys()


def _exported(filled: dict[str, TensorSpec], leading: list[str]) -> set[str]:
    """Caffe2's exporters list the inputs first, and fill them in that order with one number each.

    The one that takes several inputs gives them the shape (1, 1).
    """
    if not leading or filled[leading[0]].size != 1:
        return set()
    first, *others = leading
    later = list(itertools.dropwhile(lambda blob: blob != first, filled))
    return {first, *itertools.takewhile(lambda blob: blob in later and filled[blob].shape == (1, 1), others)}


def _carries_data(op: OperatorDef, port: str) -> bool:
    return not roles.holds_weight(op, port) and port not in _TARGET_PORTS


def _needs_batch(op: OperatorDef, port: str) -> bool:
    """Whether what comes to this port belongs to the examples, and so must come from an input."""
    ports = registry[op.type].inputs
    if op.type == "Concat":
        return bool(op.args.get("axis") != 0)
    if "table" in ports or (op.type == "Gather" and roles.holds_weight(op, "x")):
        return True
    return port == "x" and (not roles.WEIGHT_PORTS.isdisjoint(ports) or op.type in ("MaxPool", "AveragePool"))
