"""Wins back most of what recording costs, in a process that is passviz's own."""

from __future__ import annotations

import gc
from collections.abc import Callable
from typing import TypeVar

_Result = TypeVar("_Result")

_YOUNG_OBJECTS = 20_000  # between collections
_STACK_SLOTS = 2**16 + 1  # just over half a megabyte, so that Python maps a whole one


def collect_less() -> None:
    """Call once imports are done: each full collection would walk their millions of objects."""
    gc.freeze()
    gc.set_threshold(_YOUNG_OBJECTS)


def with_stack_room(work: Callable[[], _Result]) -> _Result:
    """Python 3.11 and later keep frames in 16 KB chunks, and map and unmap one whenever a call
    crosses a border. The hooks' frames can push a hot call onto one, which costs a tenth of a
    lowering. This function's outsize frame brings a chunk with room for all that it calls."""
    return work()


with_stack_room.__code__ = with_stack_room.__code__.replace(co_stacksize=_STACK_SLOTS)
