"""Blends and compares `#rrggbb` colours."""

from __future__ import annotations


def blend(colour: str, over: str, share: float) -> str:
    """Return `colour` drawn with opacity `share` on the background `over`."""
    pairs = zip(_channels(colour), _channels(over), strict=True)
    return "#" + bytes(round(a * share + b * (1 - share)) for a, b in pairs).hex()


def contrast(one: str, other: str) -> float:
    """Return the WCAG contrast ratio, from 1 for equal colours to 21 for black on white."""
    darker, lighter = sorted((_luminance(one), _luminance(other)))
    return (lighter + 0.05) / (darker + 0.05)


def is_dark(colour: str) -> bool:
    return contrast(colour, "#ffffff") > contrast(colour, "#000000")


def _luminance(colour: str) -> float:
    levels = (channel / 255 for channel in _channels(colour))
    red, green, blue = (c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in levels)
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue


def _channels(colour: str) -> bytes:
    return bytes.fromhex(colour[1:])
