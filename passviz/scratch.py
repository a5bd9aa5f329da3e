"""Temporary folders that the viewer and its workers can both write to.

Everything else that a worker writes is private to it; see `passviz.isolation`.
"""

from __future__ import annotations

import os
import subprocess
import tempfile
import weakref

# Workers recognise these folders by name, so the suffix must be one that no user would choose.
SUFFIX = ".worker-scratch"
# A shell command that removes the folder $1, even if a run has left read-only folders in it.
# TemporaryDirectory does that too, but before Python 3.12.1 it could chmod a link's real target.
REMOVE_FOLDER = 'rm -rf -- "$1" || { chmod -R u+rwx "$1"; rm -rf -- "$1"; }'


class ScratchFolder:
    """A scratch folder, which is removed by `cleanup` or at the end of a `with` block."""

    def __init__(self, inside: str | None = None) -> None:
        self.name = tempfile.mkdtemp(SUFFIX, "passviz-", inside)
        self.cleanup = weakref.finalize(self, _remove_if_own, self.name, os.getpid())

    def __enter__(self) -> str:
        return self.name

    def __exit__(self, *exception: object) -> None:
        self.cleanup()


def scratch_folder(inside: str | None = None) -> ScratchFolder:
    """Make a scratch folder. A worker can write to those that existed when its run began."""
    return ScratchFolder(inside)


def _remove_if_own(folder: str, pid: int) -> None:
    if os.getpid() == pid:  # a forked child runs its parent's finalizers as it exits
        remove_folder(folder)


def remove_folder(folder: str | os.PathLike[str]) -> None:
    command = ["/bin/sh", "-c", REMOVE_FOLDER, "passviz", folder]
    subprocess.run(command, stderr=subprocess.DEVNULL, check=False)
