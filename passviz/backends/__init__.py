"""One small file a backend, with its quantizer and its real lowering flow.

`protocol.backends` lists them. Others register a `Backend` as docs/backends.md describes.
"""

from __future__ import annotations

import platform
import sys

from passviz.backends.backend import Backend
from passviz.errors import InputError, SdkMissing
from passviz.protocol.backends import OLDEST_PYTHON, backend_names, find_backend

__all__ = ["Backend", "SdkMissing", "backend_names", "load_backend"]


def load_backend(name: str) -> Backend:
    """Import the backend, which takes seconds the first time."""
    entry, extra = find_backend(name)
    if (oldest := OLDEST_PYTHON.get(entry.name)) and sys.version_info < oldest:
        raise InputError(
            f"ExecuTorch's {entry.name} backend needs Python {oldest[0]}.{oldest[1]} or later, and "
            f"this is {platform.python_version()}. Install passviz in such an environment."
        )
    try:
        backend = entry.load()
    except ImportError as error:
        cure = f"`pip install 'passviz[{extra}]'`" if extra else "installing what it names"
        raise InputError(f"The {name} backend cannot be imported: {error}. Try {cure}.") from error
    if not isinstance(backend, Backend):
        raise InputError(f"The {name} backend's entry point, {entry.value}, is not a Backend.")
    return backend
