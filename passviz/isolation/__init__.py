"""Keeps everything that a worker and its child processes write private to that run.

A process creates an `Isolation` as it starts, and later enters its view of the files. Where Linux
allows mounts, the view is a copy-on-write overlay of the whole file system. Elsewhere it is a
private copy of the working folder, and the kernel refuses every write outside that copy.
"""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from passviz.errors import InputError
from passviz.isolation import overlay, write_guard
from passviz.isolation.private_copy import PrivateCopy
from passviz.isolation.view import View

__all__ = ["Isolation", "View", "isolated_command"]

_VARIABLE = "PASSVIZ_ISOLATION"
_NO_GUARD = (
    "This system cannot keep a program's writes away from your files ({reason}), so passviz did "
    "not run your code. Record it once with `passviz run`, which lets it write, and open that "
    f"trace. In a disposable container, you can set {_VARIABLE}=unguarded instead."
)


class Isolation:
    """The strongest isolation that this system allows. Create it before any thread is started."""

    def __init__(self, scratch: Path) -> None:
        wanted = os.environ.get(_VARIABLE, "")
        if wanted not in ("", "copy", "unguarded"):
            raise InputError(
                f"{_VARIABLE} is {wanted!r}. Set it to copy or unguarded, or unset it."
            )
        self._mounts = None if wanted else overlay.prepare(scratch)
        self._guard: write_guard.WriteGuard | None = None
        self._why_unguarded = ""
        if not self._mounts and wanted != "unguarded":
            try:
                self._guard = write_guard.install(scratch)
            except OSError as error:
                self._why_unguarded = error.strerror or str(error)

    def enter(
        self, scratch: Path, code_folders: Sequence[Path], session: Path | None = None
    ) -> View:
        """Give this process its private view, and keep it in its current folder.

        `code_folders` hold the user's code, and are empty if none will run. `scratch` lasts for
        this run, and `session` for all the runs that may resume from it.
        """
        if self._why_unguarded and code_folders:
            raise InputError(_NO_GUARD.format(reason=self._why_unguarded))
        view: View
        if self._mounts:
            view = overlay.Overlay(self._mounts, scratch)
        else:
            view = PrivateCopy(session or scratch, code_folders, self._guard)
        tempfile.tempdir = None  # Python has remembered it, but the script may yet set TMPDIR
        return view

    def leave(self) -> None:
        """Let the calling thread see the real files again, where the system allows that."""
        if self._mounts:
            self._mounts.return_to_base()


def isolated_command(words: Sequence[str], scratch: Path) -> list[str]:
    """Return a command line that runs `words` with its writes kept in a scratch folder."""
    return [sys.executable, "-m", "passviz.isolation", str(scratch), *words]
