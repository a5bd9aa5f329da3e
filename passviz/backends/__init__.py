"""The built-in backends, one per file, each with its quantizer and its lowering flow.

`protocol.backends` lists them. Other packages can register a `Backend`; see docs/backends.md.
"""

from __future__ import annotations

import platform
import sys

from passviz.backends.backend import Backend
from passviz.errors import InputError, SdkMissing
from passviz.protocol.backends import OLDEST_PYTHON, backend_names, find_backend

__all__ = ["Backend", "SdkMissing", "backend_names", "load_backend"]


def load_backend(name: str) -> Backend:
    """Import and return a backend by name. The first import takes seconds."""
    entry, extra = find_backend(name)
    if (oldest := OLDEST_PYTHON.get(entry.name)) and sys.version_info < oldest:
        raise InputError(
            f"ExecuTorch's {entry.name} backend needs Python {oldest[0]}.{oldest[1]} or later, and "
            f"this is {platform.python_version()}. Install passviz under a newer Python."
        )
    try:
        backend = entry.load()
    except ImportError as error:
        fix = f"`pip install 'passviz[{extra}]'`" if extra else "installing the missing package"
        raise InputError(f"The {name} backend cannot be imported: {error}. Try {fix}.") from error
    if not isinstance(backend, Backend):
        raise InputError(f"The {name} backend's entry point, {entry.value}, is not a Backend.")
    return backend
