"""The names of the blobs that hold learning rates.

A rate is named after the first of its parameters in sorted order, so optimizers of different parameters never share
one. Freezing that parameter changes the name, and a rate that was set by hand must survive that. So `init` has a chain
of copies: through the name that each untrained parameter before the first trained one would give, to the present name.
As `init` fills only what the workspace lacks, a value under any of those names reaches the end of the chain.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from opgraph.dtypes import is_float
from opgraph.net import Net
from opgraph.schema import OperatorDef, incoming_blobs, written_blobs


class RateNames(NamedTuple):
    """Those of the optimizers that have this name and this first value."""

    optimizer: str
    first_value: float

    def blob(self, param: str) -> str:
        # With its first value in the name, a rate that is edited in the code is never hidden by a stored one.
        return f"{self.optimizer}/{param}/lr_from_{self.first_value}"

    def param(self, blob: str) -> str | None:
        """The inverse of `blob`, or None for a blob that is no such rate."""
        param = blob.partition(f"{self.optimizer}/")[2].rpartition("/")[0]
        return param if blob == self.blob(param) else None

    def inherit(self, net: Net, models: Sequence[Net]) -> None:
        """Rewrites the fills of these rates in `net.init`. `models` are the nets that declare the parameters."""
        in_use = {param for blob in net.definition.states if (param := self.param(blob))}
        last = max(in_use)
        fills, earlier = [], None
        for param in sorted(in_use.union(param for param in _untrained(models) if param < last)):
            fills.append(self._fill(param, earlier))
            earlier = None if param in in_use else param  # one optimizer's rate never passes to another
        filled = {op.outputs[0] for op in fills}
        others = [
            op
            for op in net.init.ops
            if not self.param(op.outputs[0]) or (op.type == "Broadcast" and op.outputs[0] in filled)
        ]
        net.init.replace_ops(fills + others)

    def _fill(self, param: str, earlier: str | None) -> OperatorDef:
        if earlier:
            return OperatorDef(type="Copy", inputs=(self.blob(earlier),), outputs=(self.blob(param),))
        args = {"shape": [], "dtype": "float64", "value": self.first_value}
        return OperatorDef(type="ConstantFill", outputs=(self.blob(param),), args=args)


def _untrained(nets: Iterable[Net]) -> set[str]:
    """The declared floats that a forward pass reads and nothing writes."""
    definitions = [net.definition for net in nets]
    ops = [op for net in definitions for op in net.ops]
    floats = {blob for net in definitions for blob, spec in (net.params | net.states).items() if is_float(spec.dtype)}
    read = incoming_blobs(op for op in ops if op.role == "forward")
    return floats.intersection(read) - written_blobs(ops)
