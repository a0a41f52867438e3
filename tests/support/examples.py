"""Running the examples, on small data."""

import gzip
import struct
import subprocess
import sys

from tests.support import ROOT


def run(script, *arguments):
    command = [sys.executable, ROOT / "examples" / script, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def idx(array):
    return struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape) + array.astype("u1").tobytes()


def write_stripes(folder, rng):
    """A data set whose class is the row of a bright stripe, under the file names that copies of MNIST have."""
    for part, count in (("train", 650), ("t10k", 70)):
        labels, images = rng.integers(0, 10, count), rng.integers(0, 60, (count, 28, 28))
        images[range(count), 4 + 2 * labels] = 255
        (folder / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(images)))
        (folder / f"{part}-labels.idx1-ubyte").write_bytes(idx(labels))
    return folder
