"""Finds the source line that a pass is running, by telling its frames from the framework's."""

from __future__ import annotations

import inspect
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch

from passviz.capture.frameworks import PASS_RUNNER_FILES
from passviz.capture.tracebacks import is_ours
from passviz.ownership import is_installed

SourceLine = tuple[str, int]  # a file's path and a line number

_TORCH = os.path.dirname(torch.__file__) + os.sep
_TORCH_PASSES = tuple(
    os.path.join(_TORCH, "_inductor", name)
    for name in ("fx_passes" + os.sep, "constant_folding.py", "freezing.py")
)
_STDLIB = sysconfig.get_path("stdlib") + os.sep
_STACKS_KEPT = 4
FX_CORE = (torch.fx.graph.__file__, torch.fx.node.__file__, torch.fx.proxy.__file__)


@cache
def is_framework(path: str) -> bool:
    """Return whether a file holds code that runs passes or edits graphs on their behalf."""
    return (
        is_ours(path)
        or (path.startswith((_TORCH, "<")) and not path.startswith(_TORCH_PASSES))
        or (path.startswith(_STDLIB) and not is_installed(path))
        or path.endswith(PASS_RUNNER_FILES)
    )


def frames_from(frame: FrameType | None, boundary: object = None) -> Iterator[FrameType]:
    """Yield frames from `frame` outwards, stopping at one that runs the code `boundary`."""
    while frame is not None and frame.f_code is not boundary:
        yield frame
        frame = frame.f_back


def editing_function(frame: FrameType | None) -> tuple[str, SourceLine] | None:
    """Return the name and line of the innermost caller outside fx's own classes."""
    for caller in frames_from(frame):
        code = caller.f_code
        if not is_ours(code.co_filename) and code.co_filename not in FX_CORE:
            return code.co_name, (code.co_filename, caller.f_lineno)
    return None


def own_frame(frames: Iterable[FrameType], ranks: Mapping[str, int]) -> FrameType | None:
    """Return the innermost frame in the file of the pass's most derived class.

    `frames` come innermost first. The frame that creates a node is often in a shared helper or a
    base class, which says little about the pass.
    """
    best, best_rank = None, len(ranks) + 1
    for frame in frames:
        path = frame.f_code.co_filename
        rank = ranks.get(path)
        if rank == 0:
            return frame
        if rank is None:
            if is_framework(path):
                continue
            rank = len(ranks)
        if rank < best_rank:
            best, best_rank = frame, rank
    return best


def own_line(ranks: Mapping[str, int], boundary: object = None) -> SourceLine | None:
    """Return the line that the pass is running now."""
    found = own_frame(frames_from(sys._getframe(1), boundary), ranks)
    return (found.f_code.co_filename, found.f_lineno) if found else None


class KnownStack(NamedTuple):
    """The depths at which the pass's frame and the boundary were found on an earlier stack."""

    depth: int
    code: CodeType
    instruction: int
    boundary_depth: int
    line: SourceLine


def usual_line(
    ranks: Mapping[str, int], boundary: object, known: list[KnownStack]
) -> SourceLine | None:
    """Return `own_line` quickly during a retrace, which creates all its nodes from a few stacks.

    A stack counts as a `known` one if it has the same instruction and boundary at the same depths.
    Other stacks are added to `known`.
    """
    for depth, code, instruction, boundary_depth, line in known:
        try:
            frame, outermost = sys._getframe(depth), sys._getframe(boundary_depth)
        except ValueError:  # this stack is shorter
            continue
        if frame.f_code is code and frame.f_lasti == instruction and outermost.f_code is boundary:
            return line
    frames = [*frames_from(sys._getframe(1), boundary)]
    own = own_frame(frames, ranks)
    if own is None:
        return None
    line = own.f_code.co_filename, own.f_lineno
    stack = KnownStack(frames.index(own) + 1, own.f_code, own.f_lasti, len(frames) + 1, line)
    known[:] = [stack, *known][:_STACKS_KEPT]
    return line


def definition(function: Any) -> SourceLine | None:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return (code.co_filename, code.co_firstlineno) if code else None
