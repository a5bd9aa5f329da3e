"""The files that a process has loaded, so that a checkpoint is never used once one is edited."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Sequence

from passviz.protocol.messages import stamp_of


class LoadedFiles:
    """The stamps of what a process has loaded, installed packages too: people edit those."""

    def __init__(self) -> None:
        self._stamps: dict[str, int] = {}
        self.loading_resumes()

    def loading_resumes(self) -> None:
        """Files that are not stamped yet are read after this moment."""
        self._since = time.time_ns()

    def stamps(self, read: Sequence[str], real_path: Callable[[str], str]) -> dict[str, int]:
        """The stamp of each module's file and of the others `read`, the newest import first.

        Raises where one may have changed since it was read.
        """
        # Asking a lazy module for an attribute could import more.
        paths = [getattr(each, "__dict__", {}).get("__file__") for each in [*sys.modules.values()]]
        for path in (real_path(each) for each in (*paths, *read) if isinstance(each, str)):
            if os.path.isabs(path) and path not in self._stamps:
                stamp = self._stamps[path] = stamp_of(path)
                if stamp >= self._since:
                    raise OSError(f"{path} changed while it was being loaded")
        return dict(reversed(self._stamps.items()))
