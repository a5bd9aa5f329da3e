"""Notes the files that a script or a pass reads, so that editing one drops the checkpoints."""

from __future__ import annotations

import builtins
import io
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial, wraps
from pathlib import Path
from typing import Any

from passviz.capture.patches import Patches
from passviz.protocol.messages import stamp_of

_SYSTEM = ("/dev/", "/proc/", "/sys/")
# These open their first argument in native code.
_NATIVE_READERS = {"torch.export": "load", "safetensors.torch": "load_file"}


class FilesRead:
    """The files that existed before this run, and that it has opened for reading."""

    def __init__(self) -> None:
        self.paths: set[str] = set()
        self._began = time.time_ns()

    @contextmanager
    def noting(self) -> Iterator[None]:
        # An audit hook would see more, but it slows every frame that the recorder inspects.
        patches = Patches()
        for owner in (builtins, io):
            self._watch(patches, "open", owner)
        if accessor := getattr(Path, "_accessor", None):  # Python 3.10 keeps its own reference
            patches.set(accessor, "open", io.open)
        for module, name in _NATIVE_READERS.items():
            patches.after_import(module, partial(self._watch, patches, name))
        try:
            yield
        finally:
            patches.remove()

    def _watch(self, patches: Patches, name: str, owner: Any) -> None:
        original = getattr(owner, name)

        @wraps(original)
        def opening(*args: Any, **kwargs: Any) -> Any:
            opened = original(*args, **kwargs)
            if not (isinstance(opened, io.IOBase) and opened.writable()):
                self._note(next(iter((*args, *kwargs.values())), None))
            return opened

        # A partial object, like the builtin, does not become a method when a class holds it.
        patches.set(owner, name, partial(opening))

    def _note(self, file: object) -> None:
        if isinstance(file, str | os.PathLike):
            path = os.path.abspath(os.fsdecode(file))
            # A file that is newer than the run is the run's own work, and no input of it.
            if not path.startswith(_SYSTEM) and 0 <= stamp_of(path) < self._began:
                self.paths.add(path)
