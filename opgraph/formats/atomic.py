"""Writing a file whole or not at all."""

import os
import secrets
import shutil
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from opgraph.errors import FormatError
from opgraph.runtime import Workspace


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a draft to write. Once the block ends without an error, it is on the disk and has replaced `path`."""
    target = Path(os.path.realpath(path))  # a link stays a link
    if target.exists() and not target.is_file():  # the draft would take the place of a device or a pipe
        raise FormatError("it is not a regular file")
    draft = target.with_name(f".opgraph-{secrets.token_hex(8)}.tmp")
    draft.touch(exist_ok=False)  # tempfile would make it private, whatever the umask says
    try:
        mode = stat.S_IMODE(draft.stat().st_mode)
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        else:
            draft.chmod(mode)  # the writer may have put a private file of its own there
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    _flush_folder(target.parent)


def one_whole_step(blobs: Mapping[str, Any], also: Iterable[str]) -> AbstractContextManager[Mapping[str, Any]]:
    """The blobs to write. Steps that train wait meanwhile, so that the file holds no half-done update."""
    return blobs.paused(also) if isinstance(blobs, Workspace) else nullcontext(blobs)


def _flush_folder(folder: Path) -> None:
    with suppress(OSError):  # Windows and some network file systems cannot
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
