"""pdb without passviz's frames, or the debugger that PYTHONBREAKPOINT names."""

from __future__ import annotations

import inspect
import os
import pdb
import sys
from bdb import BdbQuit
from collections.abc import Callable
from importlib import import_module
from types import FrameType, TracebackType
from typing import Any

from passviz.capture.locations import own_frame
from passviz.capture.own_frames import is_ours
from passviz.probe.debugging.frames import is_visible

_PDB = ("", "0", "pdb.set_trace")


class Debugger:
    """Make it once the terminal is at hand. One serves a whole run, so its breakpoints last."""

    def __init__(self) -> None:
        self._pdb = _Pdb(nosigint=True)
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
            raise KeyboardInterrupt from None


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
