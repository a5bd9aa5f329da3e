"""Where a worker is to enter the debugger."""

from __future__ import annotations

from typing import Literal

from passviz.trace.node import Data


class Stop(Data, frozen=True):
    """`failure` without a pass is whatever failure ends the lowering."""

    when: Literal["entry", "turn", "line", "failure"] = "failure"
    title: str = ""
    name: str = ""  # of the pass; for a turn, of the outermost one, which counts the ticks
    run: int = 0
    tick: int = 0
    path: str = ""  # for a line
    line: int = 0
    works: bool = False  # the pass is known to get past the checks of its base classes
