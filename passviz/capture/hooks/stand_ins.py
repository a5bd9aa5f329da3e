"""What stands in for a pass that is switched off, by the pass's name alone."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from passviz.capture.hooks.executorch.functions import FUNCTIONS, NEWER_FUNCTIONS
from passviz.capture.pass_objects import unmodified


def stand_in_for(name: str) -> Callable[[Any], Any]:
    """From the input of a pass that is switched off to its result."""
    stands = (FUNCTIONS | NEWER_FUNCTIONS).items()
    return next((s for path, s in stands if s and path.endswith(f":{name}")), unmodified)
