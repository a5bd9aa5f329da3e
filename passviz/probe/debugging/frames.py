"""Which frames a user would see if passviz were not there."""

from __future__ import annotations

import os
from functools import cache, partial
from types import FrameType, FunctionType, MethodType
from typing import Any

from passviz import capture
from passviz.capture.hooks import graphs
from passviz.capture.own_frames import is_ours
from passviz.capture.patches import TRAMPOLINE_FILE

_RECORDER = os.path.dirname(capture.__file__) + os.sep
_BACKENDS = os.path.join(_RECORDER, "backends") + os.sep  # these only call ExecuTorch as users do
_PROBES = os.path.dirname(os.path.dirname(__file__)) + os.sep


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
    hooks = path.startswith((_RECORDER, _PROBES)) or path == TRAMPOLINE_FILE
    return hooks and not path.startswith(_BACKENDS)


def _runs(held: Any, frame: FrameType) -> bool:
    """A hook holds the function that it stands in for in a variable; its own tools are globals."""
    kind = type(held)
    if kind is FunctionType:
        return held.__code__ is frame.f_code
    if kind is partial or kind is MethodType:
        return _runs(held.func if kind is partial else held.__func__, frame)
    return type(kind.__call__) is FunctionType and _runs(kind.__call__, frame)
