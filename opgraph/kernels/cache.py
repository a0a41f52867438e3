"""Compiled code on disk, in files named by a hash of everything that went into it."""

import contextlib
import functools
import hashlib
import importlib.metadata
import logging
import os
import tempfile
import time
from collections.abc import Callable, Hashable
from pathlib import Path

import llvmlite
import platformdirs

log = logging.getLogger("opgraph")

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_KEY_DIGITS = 40
_KEPT_SECONDS = 30 * 24 * 60 * 60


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
    return hashlib.sha256(_toolchain(target) + description.encode()).hexdigest()[:_KEY_DIGITS]


def fetch(key: str, title: str, compile: Callable[[], bytes]) -> bytes:
    """The code stored under `key`. If that is absent or damaged, it is compiled and stored."""
    if (code := _read(folder() / key)) is not None:
        with contextlib.suppress(OSError):
            os.utime(folder() / key)  # for `_remove_unused`, as many file systems keep no times of access
        return code
    log.info("compiling %s", title)
    code = compile()
    _write(key, code)
    with contextlib.suppress(OSError):
        _remove_unused(folder())
    return code


def _read(path: Path) -> bytes | None:
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    checksum, code = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    return code if checksum == _checksum(path.name, code) else None


@functools.cache
def _remove_unused(folder: Path) -> None:
    """Once in a process. The checksum tells our files from any others that the folder holds."""
    oldest = time.time() - _KEPT_SECONDS
    for path in folder.glob("?" * _KEY_DIGITS):
        with contextlib.suppress(OSError):
            if path.stat().st_mtime < oldest and path.is_file() and _read(path) is not None:
                path.unlink()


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
