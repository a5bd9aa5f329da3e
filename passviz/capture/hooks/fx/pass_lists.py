"""Sends the plain functions in a pass manager's list through a `PassRunner`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from types import CodeType
from typing import Any

from torch.fx.passes.infra.pass_manager import pass_result_wrapper

from passviz.capture.pass_objects import has_class_hook, same, unwrapped_pass
from passviz.capture.pass_runner import PassRunner

MANAGER = "torch.fx.passes.infra.pass_manager:PassManager.__call__"
LEGACY_MANAGER = "torch.fx.passes.pass_manager:PassManager.__call__"

_WRAPPER_CODE = pass_result_wrapper(same).__code__


def is_watched(manager: Any) -> bool:
    return isinstance(manager.passes, _Watched)


@contextmanager
def watching(
    manager: Any, loop: CodeType, passes: PassRunner, on_round: Callable[[], None] = lambda: None
) -> Iterator[None]:
    """Watch a manager's list while `loop`, the code of its `__call__`, runs."""
    legacy = not hasattr(manager, "solve_constraints")
    if not legacy and not manager._validated:
        manager.solve_constraints()  # if it ran later, it would replace the watched list
    listed = manager.passes
    manager.passes = _Watched(listed, loop, on_round, partial(_watch, passes, legacy))
    try:
        yield
    finally:
        manager.passes = listed


def _watch(passes: PassRunner, legacy: bool, runnable: Any) -> Any:
    if has_class_hook(unwrapped_pass(runnable)) or has_class_hook(runnable):
        return runnable
    # The wrapper reports a change for a function that returns nothing, but the function itself
    # reported none.
    wrapped = getattr(runnable, "__code__", None) is _WRAPPER_CODE
    inner = runnable.__wrapped__ if wrapped else runnable

    @wraps(inner)
    def watched(given: Any) -> Any:
        return passes.call(inner, given, legacy)

    watched.__name__ = getattr(runnable, "__name__", type(runnable).__name__)
    return pass_result_wrapper(watched) if wrapped else watched


class _Watched(list[Any]):
    """Replaces a manager's list of passes while it runs. Only the manager's own loop sees wrapped
    passes in it."""

    def __init__(
        self, listed: Any, loop: Any, on_round: Callable[[], None], watch: Callable[[Any], Any]
    ):
        super().__init__(listed)
        self._loop, self._on_round, self._watch = loop, on_round, watch

    def __iter__(self) -> Iterator[Any]:
        if sys._getframe(1).f_code is not self._loop:
            return super().__iter__()
        self._on_round()
        return map(self._watch, super().__iter__())
