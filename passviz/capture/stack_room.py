"""Keeps the hooks' stack frames from slowing down the code that they call.

Python 3.11 and later keep frames in 16 KB chunks, and map and unmap a chunk whenever a call crosses
a boundary. The hooks' frames can push a lowering's hottest calls onto the first boundary, which can
cost a tenth of its time.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

_Result = TypeVar("_Result")

_STACK_SLOTS = 2**16 + 1  # just over half a megabyte, so that Python maps a whole one


def with_stack_room(work: Callable[[], _Result]) -> _Result:
    """Call `work` from an oversized frame, whose chunk has room for everything that it calls."""
    return work()


with_stack_room.__code__ = with_stack_room.__code__.replace(co_stacksize=_STACK_SLOTS)
