"""Compiled code on disk, in files named by a hash of everything that went into it."""

import contextlib
import functools
import hashlib
import importlib.metadata
import logging
import os
import tempfile
from collections.abc import Callable, Hashable
from pathlib import Path

import llvmlite
import platformdirs

log = logging.getLogger("opgraph")

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def folder() -> Path:
    chosen = os.environ.get("OPGRAPH_CACHE")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("opgraph")


@functools.cache
def _toolchain(target: Hashable) -> bytes:
    """The compilers, the target and the source of all kernels and primitives, so that no edit is missed."""
    package = Path(__file__).parents[1]
    sources = (path.read_bytes() for folder in ("ir", "kernels") for path in sorted(package.glob(f"{folder}/**/*.py")))
    versions = repr((importlib.metadata.version("numba"), llvmlite.__version__, target)).encode()
    return hashlib.sha256(b"\0".join([versions, *sources])).digest()


def key(target: Hashable, description: str) -> str:
    return hashlib.sha256(_toolchain(target) + description.encode()).hexdigest()[:40]


def fetch(key: str, title: str, compile: Callable[[], bytes]) -> bytes:
    """The code stored under `key`. If that is absent or damaged, it is compiled and stored."""
    with contextlib.suppress(OSError):
        stored = (folder() / key).read_bytes()
        if stored[:_CHECKSUM_BYTES] == _checksum(key, stored[_CHECKSUM_BYTES:]):
            return stored[_CHECKSUM_BYTES:]
    log.info("compiling %s", title)
    code = compile()
    _write(key, code)
    return code


def _write(key: str, code: bytes) -> None:
    """Atomically, as other processes may be reading. Without a writable folder, nothing is kept."""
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
