"""Speeds up a lowering, recorded or not, in a process that is passviz's own."""

from __future__ import annotations

import gc

from passviz.capture.stack_room import with_stack_room

__all__ = ["collect_less", "with_stack_room"]

_YOUNG_OBJECTS = 20_000  # between collections


def collect_less() -> None:
    """Call once imports are done: each full collection would walk their millions of objects."""
    gc.freeze()
    gc.set_threshold(_YOUNG_OBJECTS)
