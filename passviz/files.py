"""Writes files atomically, and reads the end of a log."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from passviz.errors import InputError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block succeeds."""
    target = path.resolve()
    scratch = target.with_name(f".{target.name}.{os.getpid()}.part")
    try:
        if target.exists() and not target.is_file():
            # A device or a pipe cannot be replaced by a rename, and a folder raises its own error.
            yield target
            return
        try:
            yield scratch
            if target.exists():
                shutil.copymode(target, scratch)
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error


def check_writable(path: Path, *inputs: str | Path | None) -> None:
    """Raise InputError if `path` cannot be written, or is one of the command's `inputs`."""
    target = Path(os.path.realpath(path))
    if any(other and Path(os.path.realpath(other)) == target for other in inputs):
        raise InputError(f"{path} is also another of this command's files. Name a new one.")
    if os.path.isdir(target):
        raise InputError(f"Cannot write {path}: it is a folder. Name a file.")
    if not os.path.isdir(target.parent):
        raise InputError(f"Cannot write {path}: there is no folder {path.parent}. Make it first.")
    # A file is replaced by a new one beside it; a device is written in place.
    needed = [target] if os.path.exists(target) else []
    if not needed or target.is_file():
        needed.append(target.parent)
    for place in needed:
        if not os.access(place, os.W_OK):
            raise InputError(f"Cannot write {path}: {place} is read-only. Write it elsewhere.")


def write_whole(path: Path, content: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def copy_whole(source: Path | str, path: Path) -> None:
    with replacing(path) as scratch:
        shutil.copyfile(source, scratch)


def tail(log: BinaryIO, size: int = 1 << 16) -> str:
    """Return the last `size` bytes of a log as text."""
    log.seek(max(0, log.seek(0, os.SEEK_END) - size))
    return log.read(size).decode(errors="replace")
