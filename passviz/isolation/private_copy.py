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
# On Linux the guard copies any other file when it is first written. Elsewhere those stay read-only.
_MAX_FILES, _MAX_BYTES = (200, 16 << 20) if sys.platform == "linux" else (_MAX_ENTRIES, 1 << 30)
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
        entries, files, size = _MAX_ENTRIES, _MAX_FILES, _MAX_BYTES
        pending = deque(str(each.resolve()) for each in dict.fromkeys(folders))
        while pending and entries > 0:
            real = pending.popleft()
            with suppress(OSError):  # what cannot be read stays a link
                make_private(self.private_path(real))
                self._copied.append(real)
                for entry in sorted(os.scandir(real), key=lambda entry: entry.name):
                    entries -= 1
                    if entry.is_dir(follow_symlinks=False):
                        pending.extend([] if _holds_tools(Path(entry)) else [entry.path])
                    elif (
                        entry.is_file(follow_symlinks=False)
                        and files > 0
                        and entry.stat().st_size <= size // 4
                    ):
                        files, size = files - 1, size - entry.stat().st_size
                        replace_stand_in(self.private_path(entry.path))
                        self._copied.append(entry.path)


def make_private(path: str) -> None:
    """Replace each link that stands for a real folder or file on this path with a copy."""
    chain = [*map(str, Path(path).parents[::-1]), path]
    for outer, inner in zip(chain, [*chain[1:], None], strict=True):
        replace_stand_in(outer)
        # A folder that can be entered but not listed gets the one entry that is known.
        if inner and f"/{MIRROR}/" in inner and not os.path.lexists(inner):
            os.symlink(inner.partition(f"/{MIRROR}")[2], inner)


def replace_stand_in(link: str) -> None:
    """If this is a mirror's link to the real path of the same name, replace it with a copy.

    A copied folder holds such links for its entries.
    """
    _, in_mirror, real = link.partition(f"/{MIRROR}")
    real = real or "/"
    if not (in_mirror and os.path.islink(link) and os.readlink(link) == real):
        return
    if os.path.isdir(real):
        entries = list(os.scandir(real)) if os.access(real, os.R_OK) else []
        os.unlink(link)
        os.mkdir(link)
        for entry in entries:
            target = os.readlink(entry) if entry.is_symlink() else entry.path
            os.symlink(target, os.path.join(link, entry.name))
    elif os.path.isfile(real) and os.access(real, os.R_OK):
        os.unlink(link)
        shutil.copy2(real, link)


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
