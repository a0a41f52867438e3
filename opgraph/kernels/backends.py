"""The table of back ends. Each is a folder whose `device` module has an `open_device`."""

import importlib
import re
from typing import Any

from opgraph.errors import DefinitionError, suggest
from opgraph.kernels.device import Device
from opgraph.schema.op_schema import ENGINES, TUNED

BACKENDS = {"cpu": (TUNED, "direct"), "cuda": ("cublas", TUNED)}
"""Each folder's engines, the default first. A folder is imported only when a workspace asks for it."""
ENGINES.update(BACKENDS)


def open_device(name: str, **options: Any) -> Device:
    """A back end takes those of `Workspace`'s options that it knows, and the `index` in a name such as "cuda:1"."""
    if numbered := re.fullmatch(r"(cuda):(\d{1,4})", name):
        name, options["index"] = numbered[1], int(numbered[2])
    if name not in BACKENDS:
        hint = " A GPU is picked as in 'cuda:1'." if name.startswith("cuda") else suggest(name, BACKENDS)
        raise DefinitionError(f"the device is one of {tuple(BACKENDS)}, but {name!r} came.{hint}")
    device: Device = importlib.import_module(f"{__package__}.{name}.device").open_device(**options)
    device.name = name
    return device
