"""What `bisect` has found, and the rewrites that it asks a worker to leave out."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from passviz.protocol.request import Task
from passviz.switches import option_text
from passviz.tools.check import Fault
from passviz.trace import Step, Trace

Conclusion = Literal["found", "absent", "no-pass", "comes-and-goes", "cannot-tell"]


@dataclass(frozen=True)
class Bisection:
    """What `bisect` knows so far. It is filled in as the search goes, to outlast a Ctrl-C."""

    trace: Trace  # of the lowering as it was asked for; the steps below are its own
    fault: Fault | None = None
    answer: Conclusion = "cannot-tell"
    culprit: str | None = None
    step: Step | None = None  # the culprit's run, or a single rewrite in it
    cure: tuple[str, ...] = ()  # with these off, a run was seen to be free of the fault
    no_cure: str = ""  # why those switches are not offered, although the fault is gone with them
    unchecked: tuple[str, ...] = ()  # in the run with them off, as in the first
    required: str = ""  # what goes wrong without the culprit
    notes: tuple[str, ...] = ()
    runs: int = 1  # lowerings, to find the pass and try its switch
    rewrite_runs: int = 0  # further ones, to find the rewrite
    stopped: bool = False

    @property
    def switch(self) -> str:
        """The cure, as `--switch` takes it. Empty unless its run passed every check."""
        return "" if self.no_cure else option_text(dict.fromkeys(self.cure, False))


class Skip(Task, frozen=True):
    """Leave out the rewrites of one run of a pass, from the one at `tick` on."""

    tool = "bisect"

    name: str
    run: int
    tick: int
    alone: bool = False  # only those of the current node at `tick`
