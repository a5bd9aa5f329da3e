"""Tracks the files that a process has loaded, so that an edit invalidates its checkpoints."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Sequence

from passviz.protocol.messages import stamp_of


class LoadedFiles:
    """The stamps of the loaded files. Installed packages are included, since people edit those."""

    def __init__(self) -> None:
        self._stamps: dict[str, int] = {}
        self.loading_resumes()

    def loading_resumes(self) -> None:
        """Note the time. Any file that has no stamp yet will be read after it."""
        self._since = time.time_ns()

    def stamps(self, read: Sequence[str], real_path: Callable[[str], str]) -> dict[str, int]:
        """Return the stamps of each module's file and of the files `read`, the newest import first.

        Raises OSError if one of them may have changed since it was read.
        """
        # Asking a lazy module for an attribute could import more.
        paths = [getattr(each, "__dict__", {}).get("__file__") for each in [*sys.modules.values()]]
        for path in (real_path(each) for each in (*paths, *read) if isinstance(each, str)):
            if os.path.isabs(path) and path not in self._stamps:
                stamp = self._stamps[path] = stamp_of(path)
                if stamp >= self._since:
                    raise OSError(f"{path} changed while it was being loaded")
        return dict(reversed(self._stamps.items()))
