"""Coroutines that run beside the screen's own messages."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from textual.dom import DOMNode
from textual.worker import Worker


def start_task(
    owner: DOMNode, work: Callable[[], Any], group: str, replacing: bool = False
) -> Worker[None]:
    """It takes a function, as a coroutine that is cancelled before it starts leaves a warning.
    Textual runs one as it should, but its annotations refuse it."""
    return owner.run_worker(work, group=group, exclusive=replacing)
