"""Looks up what a switched-off pass returns, by the pass's name."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from passviz.capture.hooks.executorch.functions import FUNCTIONS, NEWER_FUNCTIONS
from passviz.capture.pass_objects import unmodified


def stand_in_for(name: str) -> Callable[[Any], Any]:
    """Return a function from the input of a switched-off pass to its result."""
    idle_results = (FUNCTIONS | NEWER_FUNCTIONS).items()
    return next((s for path, s in idle_results if s and path.endswith(f":{name}")), unmodified)
