"""A private copy of the working folder, for systems that allow no mounts.

The copy mirrors the real tree from the root down, so relative paths such as `../data` still work.
Small files near the working folder are copied. Everything else is a symbolic link to the real
thing, which the write guard protects. On Linux, the guard replaces such a link with a copy when
the script first writes through it.
"""

from __future__ import annotations

import errno
import fcntl
import os
import shutil
import sys
import tempfile
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from passviz.isolation.shared import inductor_cache
from passviz.isolation.snapshot import Snapshot
from passviz.isolation.view import View
from passviz.scratch import remove_folder

if TYPE_CHECKING:
    from passviz.isolation.write_guard import WriteGuard

MIRROR = "mirror-of-root"

_MAX_ENTRIES = 2_000
_MAX_BYTES = 16 << 20 if sys.platform == "linux" else 1 << 30  # elsewhere, links stay read-only
_LOCK_SECONDS = 1.0  # for a run that was just killed to let go of its copy


class PrivateCopy(View):
    """The view of one run. Creating it moves the process into the copy of its current folder."""

    refusal_codes = (errno.EROFS if sys.platform == "linux" else errno.EPERM,)
    limit = (
        "This system allows no copy-on-write mounts, so a script can write only by a relative "
        "path, beside its own file, or in $TMPDIR."
    )

    def __init__(self, home: Path, code_folders: Sequence[Path], guard: WriteGuard | None) -> None:
        self._guard = guard
        self._copied: list[str] = []
        _remove_unused_copies(home)
        self._folder = Path(tempfile.mkdtemp(prefix="copy-", dir=home)).resolve()
        self._lock = _locked(self._folder)
        self.changes = self._folder / "changes"
        self._mirror = self.changes / MIRROR
        temporary = self.changes / "tmp"
        temporary.mkdir(parents=True)
        self._mirror.symlink_to("/")
        directory = Path.cwd()
        make_private(self.private_path(str(directory)))
        self._copy_nearest([directory, *code_folders] if code_folders else [])
        os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(inductor_cache()))
        os.environ["TMPDIR"] = str(temporary)
        os.environ["PWD"] = self.private_path(str(directory))
        os.chdir(os.environ["PWD"])

    def resume(self, snapshot: Snapshot, scratch: Path) -> None:
        # The script may have remembered paths in the copy, so it is rebuilt in the same place.
        self._lock = _locked(self._folder, _LOCK_SECONDS)
        remove_folder(self.changes)
        snapshot.restore(self.changes)

    def park(self) -> None:
        os.close(self._lock)

    def private_path(self, path: str) -> str:
        return path if path.startswith(f"{self.changes}/") else f"{self._mirror}{path}"

    def real_path(self, path: str) -> str:
        return path.replace(str(self._mirror), "")

    def copied_paths(self) -> list[str]:
        return self._copied

    def refused_paths(self) -> list[str]:
        return self._guard.refused_paths() if self._guard else []

    def _copy_nearest(self, folders: Sequence[Path]) -> None:
        """Copy the contents of these folders, breadth first, as far as the limits allow."""
        entries, size = _MAX_ENTRIES, _MAX_BYTES
        pending = deque(
            Path(self.private_path(str(each.resolve()))) for each in dict.fromkeys(folders)
        )
        while pending and entries > 0:
            folder = pending.popleft()
            with suppress(OSError):  # what cannot be read stays a link
                self._copy(folder)
                for path in sorted(filter(_is_stand_in, folder.iterdir())):
                    entries -= 1
                    if path.is_file() and entries > 0 and path.stat().st_size <= size // 4:
                        size -= path.stat().st_size
                        self._copy(path)
                    elif path.is_dir() and not _holds_tools(path):
                        pending.append(path)

    def _copy(self, path: Path) -> None:
        make_private(str(path))
        self._copied.append(self.real_path(str(path)))


def make_private(path: str) -> None:
    """Replace each link that stands for a real folder or file on this path with a copy.

    A copied folder holds such links for its entries. A path outside any mirror is left alone.
    """
    parts = Path(path).parts
    for end in range(
        parts.index(MIRROR) + 1 if MIRROR in parts else len(parts) + 1, len(parts) + 1
    ):
        link = Path(*parts[:end])
        if not _is_stand_in(link):
            continue
        real = Path(os.readlink(link))
        if real.is_dir():
            names = os.listdir(real) if os.access(real, os.R_OK) else parts[end : end + 1]
            link.unlink()
            link.mkdir()
            for name in names:
                entry = real / name
                (link / name).symlink_to(os.readlink(entry) if entry.is_symlink() else entry)
        elif real.is_file() and os.access(real, os.R_OK):
            link.unlink()
            shutil.copy2(real, link)


def _is_stand_in(path: Path) -> bool:
    """Return whether this is a link of the mirror's to the real path of the same name."""
    return path.is_symlink() and os.readlink(path) == (str(path).partition(f"/{MIRROR}")[2] or "/")


def _holds_tools(folder: Path) -> bool:
    """Return whether this is a folder such as .git or a virtual environment, not worth copying."""
    return folder.name.startswith(".") or (folder / "pyvenv.cfg").exists()


def _locked(folder: Path, seconds: float = 0.0) -> int:
    """Take the lock by which a run holds its copy. Raises BlockingIOError if another run has it."""
    descriptor, deadline = os.open(folder, os.O_RDONLY), time.monotonic() + seconds
    while True:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() >= deadline:
                os.close(descriptor)
                raise
            time.sleep(0.02)
        else:
            return descriptor


def _remove_unused_copies(home: Path) -> None:
    for changes in home.glob("copy-*/changes"):
        with suppress(BlockingIOError):
            lock = _locked(changes.parent)
            remove_folder(changes)
            os.close(lock)
