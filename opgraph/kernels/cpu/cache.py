"""Machine code on disk, in files named by a hash of everything that went into it."""

import contextlib
import functools
import hashlib
import os
import tempfile
from pathlib import Path

import llvmlite
import numba
import platformdirs

from opgraph.kernels.cpu import host

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def folder() -> Path:
    chosen = os.environ.get("OPGRAPH_CACHE")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("opgraph")


@functools.cache
def _toolchain() -> bytes:
    """The compilers, the target and all of this package's source, so that no edit to a callee is missed."""
    target = (
        numba.__version__,
        llvmlite.__version__,
        host.CPU,
        host.FEATURES,
        host.VECTOR_BYTES,
        host.VECTOR_REGISTERS,
    )
    sources = (path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
    return hashlib.sha256(b"\0".join([repr(target).encode(), *sources])).digest()


def key(description: str) -> str:
    return hashlib.sha256(_toolchain() + description.encode()).hexdigest()[:40]


def read(key: str) -> bytes | None:
    """The code stored under `key`, unless it is absent or damaged."""
    try:
        stored = (folder() / key).read_bytes()
    except OSError:
        return None
    code = stored[_CHECKSUM_BYTES:]
    return code if stored[:_CHECKSUM_BYTES] == _checksum(key, code) else None


def write(key: str, code: bytes) -> None:
    """Stores code atomically, as other processes may be reading. Without a writable folder, nothing is kept."""
    if folder().parts[:1] == ("~",):  # the user has no home
        return
    with contextlib.suppress(OSError):
        folder().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder()) as scratch:
            draft = Path(scratch, key)
            draft.write_bytes(_checksum(key, code) + code)
            draft.replace(folder() / key)


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()
