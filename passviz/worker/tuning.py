"""Speeds up a lowering in a process that passviz owns."""

from __future__ import annotations

import gc

from passviz.capture.stack_room import with_stack_room

__all__ = ["collect_less", "with_stack_room"]

_YOUNG_OBJECTS = 20_000  # between collections


def collect_less() -> None:
    """Make garbage collection rarer, and skip the millions of objects that imports created."""
    gc.freeze()
    gc.set_threshold(_YOUNG_OBJECTS)
