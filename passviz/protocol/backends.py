"""Lists the backends by name, so that the command line can know them without importing any."""

from __future__ import annotations

from importlib.metadata import EntryPoint, entry_points

from passviz.errors import InputError, did_you_mean

_GROUP = "passviz.backends"

# For each name: its module and attribute in passviz.backends, and the pip extra that it needs.
BUILT_IN = {
    "xnnpack": ("xnnpack:BACKEND", None),
    "portable": ("portable:BACKEND", None),
    "arm-tosa": ("arm_tosa:BACKEND", "arm"),
    "ethos-u55": ("ethos_u:U55", "arm"),
    "ethos-u85": ("ethos_u:U85", "arm"),
    "cortex-m": ("cortex_m:BACKEND", "arm"),
    "vulkan": ("vulkan:BACKEND", None),
    "qualcomm": ("qualcomm:BACKEND", "qualcomm"),
    "nxp": ("nxp:BACKEND", None),
    "cadence": ("cadence:BACKEND", None),
    "coreml": ("coreml:BACKEND", None),
    "inductor": ("inductor:BACKEND", None),
    "none": ("none:BACKEND", None),
}
OLDEST_PYTHON = {"cadence": (3, 12)}  # its passes import `typing.override`


def backend_names() -> list[str]:
    return list(dict.fromkeys([*BUILT_IN, *sorted(entry_points(group=_GROUP).names)]))


def find_backend(name: str) -> tuple[EntryPoint, str | None]:
    """Return a backend's entry point and the pip extra that it needs. Case is ignored."""
    if name in BUILT_IN:
        place, extra = BUILT_IN[name]
        return EntryPoint(name, f"passviz.backends.{place}", _GROUP), extra
    names = backend_names()
    known = next((each for each in names if each.lower() == name.lower()), None)
    if known is None:
        raise InputError(
            f"There is no backend {name!r}.{did_you_mean(name, names)} "
            f"The backends are: {', '.join(names)}."
        )
    return find_backend(known) if known in BUILT_IN else (entry_points(group=_GROUP)[known], None)
