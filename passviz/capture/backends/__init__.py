"""The table of backends. Each is one small file with its quantizer and its real lowering flow.

Others register a `Backend` through the `passviz.backends` entry point; see docs/backends.md.
"""

from __future__ import annotations

from importlib.metadata import EntryPoint, entry_points

from passviz.capture.backends.backend import Backend, SdkMissing
from passviz.errors import InputError, did_you_mean

__all__ = ["Backend", "SdkMissing", "backend_names", "load_backend"]

_GROUP = "passviz.backends"
# Name: (where in this package, the passviz extra that it needs).
_BUILT_IN = {
    "xnnpack": ("xnnpack:BACKEND", None),
    "portable": ("portable:BACKEND", None),
    "arm-tosa": ("arm_tosa:BACKEND", "arm"),
    "ethos-u55": ("ethos_u:U55", "arm"),
    "ethos-u85": ("ethos_u:U85", "arm"),
    "cortex-m": ("cortex_m:BACKEND", "arm"),
    "vulkan": ("vulkan:BACKEND", None),
    "qualcomm": ("qualcomm:BACKEND", "qualcomm"),
    "nxp": ("nxp:BACKEND", None),
    "none": ("none:BACKEND", None),
}


def backend_names() -> list[str]:
    return list(dict.fromkeys([*_BUILT_IN, *sorted(entry_points(group=_GROUP).names)]))


def load_backend(name: str) -> Backend:
    """Import the backend, which takes seconds the first time."""
    entry, extra = _find(name)
    try:
        backend = entry.load()
    except ImportError as error:
        cure = f"`pip install 'passviz[{extra}]'`" if extra else "installing what it names"
        raise InputError(f"The {name} backend cannot be imported: {error}. Try {cure}.") from error
    if not isinstance(backend, Backend):
        raise InputError(f"The {name} backend's entry point, {entry.value}, is not a Backend.")
    return backend


def _find(name: str) -> tuple[EntryPoint, str | None]:
    if name in _BUILT_IN:
        place, extra = _BUILT_IN[name]
        return EntryPoint(name, f"{__name__}.{place}", _GROUP), extra
    for entry in entry_points(group=_GROUP, name=name):
        return entry, None
    known = backend_names()
    raise InputError(
        f"There is no backend {name!r}.{did_you_mean(name, known)} There are: {', '.join(known)}."
    )
