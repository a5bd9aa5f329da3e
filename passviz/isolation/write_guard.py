"""Has the kernel refuse writes outside the scratch folders and caches, in child processes too."""

from __future__ import annotations

import ctypes
import errno
import os
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from passviz.isolation import seccomp
from passviz.isolation.libc import call
from passviz.isolation.shared import writable_pattern


@dataclass(frozen=True)
class WriteGuard:
    """An installed guard. It lasts as long as the process does."""

    log: int | None = None  # a file that lists refused paths; macOS does not report them

    def refused_paths(self) -> list[str]:
        return [] if self.log is None else seccomp.refused_paths(self.log)


def install(scratch: Path) -> WriteGuard:
    """Guard this process and all that it starts. Raises OSError where that is not possible."""
    outside = os.path.join(tempfile.gettempdir(), f"passviz-guard-test-{os.getpid()}")
    if sys.platform == "darwin":
        profile = sandbox_profile(writable_pattern(scratch))
        call("sandbox_init", profile, 0, ctypes.byref(ctypes.c_char_p()))
        guard = WriteGuard()
    elif sys.platform == "linux":
        guard = WriteGuard(seccomp.install(writable_pattern(scratch)))
    else:
        raise OSError(errno.ENOSYS, f"there is no write guard for {sys.platform}")
    try:
        os.mkdir(outside)
    except OSError:
        if guard.log is not None:
            os.ftruncate(guard.log, 0)
        return guard
    os.rmdir(outside)
    raise OSError(errno.ENOSYS, "its sandbox let a test write through")


def sandbox_profile(writable: str) -> str:
    """Return the macOS sandbox profile that allows writes only to devices and matching paths."""
    quoted = writable.replace("\\", "\\\\").replace('"', '\\"')
    return (
        "(version 1) (allow default) (deny file-write*) "
        f'(allow file-write* (subpath "/dev") (regex "{quoted}"))'
    )
