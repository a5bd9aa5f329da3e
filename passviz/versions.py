"""Reads the installed versions of torch and ExecuTorch, and checks that they are compatible."""

from __future__ import annotations

import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import PackageNotFoundError, version

from passviz.errors import InputError

PACKAGES = ("passviz", "torch", "executorch")
# ExecuTorch's binaries are built for one release of torch, and its wheels do not pin it.
_TORCH_FOR = {"1.4": "2.13", "1.5": "2.14", "1.6": "2.15"}


def installed_versions() -> dict[str, str]:
    versions = {}
    for package in PACKAGES:
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    return versions | {"python": platform.python_version()}


def mismatch(versions: dict[str, str]) -> str:
    """Return a message if torch and ExecuTorch are incompatible, or else an empty string."""
    executorch, torch = versions.get("executorch", ""), versions.get("torch", "")
    wanted = _TORCH_FOR.get(_release(executorch))
    if not torch or wanted in (None, _release(torch)):
        return ""
    return (
        f"executorch {executorch} is built for torch {wanted}, but torch {torch} is installed. "
        f"To fix that, run `pip install 'torch=={wanted}.*'`."
    )


@contextmanager
def explained_imports() -> Iterator[None]:
    """Explain a failed import of ExecuTorch, which often comes from the wrong version of torch."""
    try:
        yield
    except Exception as error:
        wrong_pair = mismatch(installed_versions())
        if isinstance(error, InputError):
            raise InputError(f"{error} {wrong_pair}".strip()) from error
        advice = wrong_pair or "Check that `python -c 'import executorch.exir'` works."
        cause = f"{type(error).__name__}: {error}"
        raise InputError(f"ExecuTorch cannot be imported ({cause}). {advice}") from error


def _release(full: str) -> str:
    return ".".join(full.split(".")[:2])
