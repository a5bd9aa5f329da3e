"""pdb without passviz's frames, or the debugger that PYTHONBREAKPOINT names."""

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
_BACKENDS = os.path.join(_RECORDER, "backends") + os.sep  # these only call ExecuTorch as users do
_PROBES = os.path.dirname(os.path.dirname(__file__)) + os.sep


class PythonDebugger:
    """pdb, or the debugger that the user has named.

    Make it once the terminal is at hand. One serves a whole run, so its breakpoints last.
    """

    def __init__(self, end_run: Callable[[], object]) -> None:
        self._pdb = _Pdb(nosigint=True)
        self._pdb.end_run = end_run
        self._other = _named_debugger()

    def stop_in(self, frame: FrameType) -> None:
        """Before the next line that the frame runs."""
        if self._other is None:
            self._pdb.set_trace(frame)
        elif _takes_a_frame(self._other):
            self._other(frame=frame)
        else:
            # It looks at its caller, so it gets one with the pass's variables and line.
            source = "\n" * (frame.f_lineno - 1) + "__debugger__()\npass"
            code = compile(source, frame.f_code.co_filename, "exec")
            variables = {**frame.f_locals, "__debugger__": self._other}
            sys.call_tracing(
                exec, (code.replace(co_name=frame.f_code.co_name), frame.f_globals, variables)
            )

    def stop_on_this_line(self, frame: FrameType) -> Any:
        """For a trace function to return from a line event."""
        sys.settrace(None)
        frame.f_trace = None
        self.stop_in(frame)
        return frame.f_trace and frame.f_trace(frame, "line", None)

    def post_mortem(self, traceback: TracebackType, ranks: dict[str, int]) -> None:
        """In the pass's own frame; `down` leads on to where the exception was raised."""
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
        start = ours.index(True) if f and any(ours) else 0  # past what started the worker
        stack = [whole[i] for i in range(start, len(whole)) if not ours[i]] or whole
        if f is not None:
            return stack, stack.index(whole[index]) if whole[index] in stack else len(stack) - 1
        frames = [frame for frame, _ in reversed(stack)]
        return stack, len(stack) - 1 - frames.index(own_frame(frames, self.ranks) or frames[0])

    def trace_dispatch(self, frame: FrameType, event: str, arg: Any) -> Any:
        try:
            return super().trace_dispatch(frame, event, arg)
        except BdbQuit:
            # Managers would wrap it, and the pass would be blamed for a crash.
            return self.end_run()


def _named_debugger() -> Callable[..., object] | None:
    name = os.environ.get("PYTHONBREAKPOINT", "")
    if name in _PDB:
        return None
    module, _, function = name.rpartition(".")
    try:
        return getattr(import_module(module or "builtins"), function)
    except (ImportError, AttributeError, TypeError) as error:
        print(f"PYTHONBREAKPOINT={name} cannot be loaded ({error}), so this is pdb.")
        return None


def _takes_a_frame(start: Callable[..., object]) -> bool:
    return inspect.isfunction(start) and "frame" in inspect.signature(start).parameters


def is_visible(frame: FrameType) -> bool:
    """False in passviz, and in any library that the recorder calls for its own purposes."""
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
    return path.startswith((_RECORDER, _PROBES)) and not path.startswith(_BACKENDS)


def _runs(held: Any, frame: FrameType) -> bool:
    """A hook holds the function that it stands in for in a variable; its own tools are globals."""
    kind = type(held)
    if kind is FunctionType:
        return held.__code__ is frame.f_code
    if kind is partial or kind is MethodType:
        return _runs(held.func if kind is partial else held.__func__, frame)
    return type(kind.__call__) is FunctionType and _runs(kind.__call__, frame)
