"""Runs pdb with passviz's frames hidden, or the debugger that PYTHONBREAKPOINT names."""

from __future__ import annotations

import inspect
import os
import pdb
import sys
from bdb import BdbQuit
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from types import FrameType, FunctionType, MethodType, TracebackType
from typing import Any

from passviz import capture
from passviz.capture.hooks.fx import graphs
from passviz.capture.locations import own_frame
from passviz.capture.tracebacks import is_ours

_PDB = ("", "0", "pdb.set_trace")

_RECORDER = os.path.dirname(capture.__file__) + os.sep
_DEBUG_TOOL = os.path.dirname(os.path.dirname(__file__)) + os.sep


class PythonDebugger:
    """pdb, or the debugger that the user has chosen.

    Create it only after the terminal has been borrowed. One instance serves the whole run, so that
    breakpoints persist between stops.
    """

    def __init__(self, end_run: Callable[[], object]) -> None:
        self._pdb = _Pdb(nosigint=True)
        self._pdb.end_run = end_run
        self._other = _named_debugger()

    def stop_in(self, frame: FrameType) -> None:
        """Stop before the next line that the frame runs."""
        if self._other is None:
            self._pdb.set_trace(frame)
        elif _takes_a_frame(self._other):
            self._other(frame=frame)
        else:
            # This debugger inspects its caller, so call it from a frame that has the pass's
            # variables and line number.
            source = "\n" * (frame.f_lineno - 1) + "__debugger__()\npass"
            code = compile(source, frame.f_code.co_filename, "exec")
            variables = {**frame.f_locals, "__debugger__": self._other}
            sys.call_tracing(
                exec, (code.replace(co_name=frame.f_code.co_name), frame.f_globals, variables)
            )

    def stop_on_this_line(self, frame: FrameType) -> Any:
        """Stop on the current line. A trace function returns the result from its line event."""
        sys.settrace(None)
        frame.f_trace = None
        self.stop_in(frame)
        return frame.f_trace and frame.f_trace(frame, "line", None)

    def post_mortem(self, traceback: TracebackType, ranks: dict[str, int]) -> None:
        """Open a post-mortem in the pass's own frame. `down` leads to where it was raised."""
        module = sys.modules.get(getattr(self._other, "__module__", ""))
        if hasattr(module, "post_mortem"):
            module.post_mortem(traceback)  # type: ignore[union-attr]
            return
        self._pdb.reset()
        self._pdb.ranks = ranks
        self._pdb.interaction(None, traceback)


class _Pdb(pdb.Pdb):
    ranks: dict[str, int]
    end_run: Callable[[], object]

    def stop_here(self, frame: FrameType) -> bool:
        return super().stop_here(frame) and is_visible(frame)

    def get_stack(self, f: FrameType | None, t: TracebackType | None) -> Any:
        whole, index = super().get_stack(f, t)
        ours = [is_ours(frame.f_code.co_filename) for frame, _ in whole]
        start = ours.index(True) if f and any(ours) else 0  # skip the worker's start-up frames
        stack = [whole[i] for i in range(start, len(whole)) if not ours[i]] or whole
        if f is not None:
            return stack, stack.index(whole[index]) if whole[index] in stack else len(stack) - 1
        frames = [frame for frame, _ in reversed(stack)]
        return stack, len(stack) - 1 - frames.index(own_frame(frames, self.ranks) or frames[0])

    def trace_dispatch(self, frame: FrameType, event: str, arg: Any) -> Any:
        try:
            return super().trace_dispatch(frame, event, arg)
        except BdbQuit:
            # A pass manager would wrap BdbQuit, and the pass would be blamed for a crash.
            return self.end_run()


def _named_debugger() -> Callable[..., object] | None:
    name = os.environ.get("PYTHONBREAKPOINT", "")
    if name in _PDB:
        return None
    module, _, function = name.rpartition(".")
    try:
        return getattr(import_module(module or "builtins"), function)
    except (ImportError, AttributeError, TypeError) as error:
        print(f"PYTHONBREAKPOINT={name} cannot be loaded ({error}). Using pdb instead.")
        return None


def _takes_a_frame(start: Callable[..., object]) -> bool:
    return inspect.isfunction(start) and "frame" in inspect.signature(start).parameters


def is_visible(frame: FrameType) -> bool:
    """Return whether the debugger may stop in a frame.

    It may not stop in passviz, or in a library that the recorder calls for its own purposes.
    """
    if is_ours(frame.f_code.co_filename):
        return False
    while caller := frame.f_back:
        path, callers_path = frame.f_code.co_filename, caller.f_code.co_filename
        if path == graphs.__file__ != callers_path and _is_hook(callers_path):
            return False  # the recorder reads graphs through its own hooks
        called_out = _is_hook(callers_path) and not is_ours(path)
        if called_out and not any(_runs(held, frame) for held in caller.f_locals.values()):
            return False
        frame = caller
    return True


@cache
def _is_hook(path: str) -> bool:
    return path.startswith((_RECORDER, _DEBUG_TOOL))


def _runs(held: Any, frame: FrameType) -> bool:
    """Return whether `held` is the callable that is running in `frame`.

    A hook keeps the function that it wraps in a local variable, while its own helpers are globals.
    That is how a call to the wrapped function is told apart from the recorder's work.
    """
    kind = type(held)
    if kind is FunctionType:
        return held.__code__ is frame.f_code
    if kind is partial or kind is MethodType:
        return _runs(held.func if kind is partial else held.__func__, frame)
    return type(kind.__call__) is FunctionType and _runs(kind.__call__, frame)
