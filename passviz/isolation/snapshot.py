"""Saves a run's private files at a checkpoint, so that each resumed run gets its own copy."""

from __future__ import annotations

import fcntl
import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

MAX_BYTES = 1 << 30  # copying more at each switch would cost more than a checkpoint saves


class _Entry(NamedTuple):
    name: Path  # relative to the folder
    status: os.stat_result
    link: str  # the target of a symbolic link
    attributes: dict[str, bytes]  # overlayfs marks replaced and renamed folders with these


class TooLarge(OSError):
    """The run has written more than a snapshot may hold."""


class Snapshot:
    """A frozen copy of a folder.

    The contents are kept in a file with no name, so they outlive the run that made them and
    disappear with the last checkpoint that holds them.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        listed = list(_walk(folder))
        self._stamps = _stamps(listed)
        if sum(status.st_size for _, status in listed) > MAX_BYTES:
            raise TooLarge(f"it has written more than {MAX_BYTES >> 30} GiB of files")
        self._entries = []
        self._contents = tempfile.TemporaryFile(buffering=0, dir=folder.parent)  # noqa: SIM115
        # In append mode, it does not count as an open file that rules out further checkpoints.
        fcntl.fcntl(self._contents, fcntl.F_SETFL, os.O_APPEND)
        for path, status in listed:
            link = os.readlink(path) if stat.S_ISLNK(status.st_mode) else ""
            self._entries.append(_Entry(path.relative_to(folder), status, link, _attributes(path)))
            if stat.S_ISREG(status.st_mode):
                with path.open("rb") as file:
                    _copy(file.fileno(), 0, status.st_size, self._contents.fileno())

    def is_current(self, folder: Path) -> bool:
        """Return whether the folder still holds exactly what this snapshot does."""
        return folder == self._folder and _stamps(list(_walk(folder))) == self._stamps

    def restore(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        offset = 0
        for name, status, link, _ in self._entries:
            path = folder / name
            if link:
                path.symlink_to(link)
            elif stat.S_ISDIR(status.st_mode):
                path.mkdir()
            elif stat.S_ISREG(status.st_mode):
                with path.open("wb") as file:
                    _copy(self._contents.fileno(), offset, status.st_size, file.fileno())
                offset += status.st_size
            else:  # a pipe, or the device node by which overlayfs marks a deleted file
                os.mknod(path, status.st_mode, status.st_rdev)
        # Children come first, because a folder's mode may forbid changing them.
        for name, status, link, attributes in reversed(self._entries):
            if not link:
                for key, value in attributes.items():
                    os.setxattr(folder / name, key, value)
                os.chmod(folder / name, stat.S_IMODE(status.st_mode))
                os.utime(folder / name, ns=(status.st_atime_ns, status.st_mtime_ns))


def _walk(folder: Path) -> Iterator[tuple[Path, os.stat_result]]:
    for path in sorted(folder.iterdir()):
        status = path.lstat()
        yield path, status
        if stat.S_ISDIR(status.st_mode):
            yield from _walk(path)


def _stamps(listed: list[tuple[Path, os.stat_result]]) -> list[tuple[Path, int, int]]:
    return [(path, status.st_ctime_ns, status.st_size) for path, status in listed]


def _attributes(path: Path) -> dict[str, bytes]:
    with suppress(OSError):  # not every file system has them
        names = os.listxattr(path, follow_symlinks=False)
        return {name: os.getxattr(path, name) for name in names if ".overlay." in name}
    return {}


def _copy(source: int, offset: int, size: int, target: int) -> None:
    """Copy a range without moving the source's position, which forks share."""
    end = offset + size
    while offset < end:
        chunk = os.pread(source, min(end - offset, 1 << 22), offset)
        if not chunk:
            raise OSError("a file changed while it was being copied")
        offset += os.write(target, chunk)
