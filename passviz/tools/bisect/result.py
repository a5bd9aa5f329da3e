"""The result of `bisect`, and the task that makes a worker skip rewrites."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from passviz.protocol.request import Task
from passviz.switches import option_text
from passviz.tools.check import Fault, Verdict
from passviz.trace import Step, Trace

Conclusion = Literal["found", "absent", "no-pass", "comes-and-goes", "cannot-tell"]


@dataclass(frozen=True)
class Bisection:
    """What `bisect` knows so far. It is updated during the search, so Ctrl-C loses nothing."""

    trace: Trace  # the first run, which the steps below belong to
    fault: Fault | None = None
    answer: Conclusion = "cannot-tell"
    culprit: str | None = None
    step: Step | None = None  # the culprit's run, or a single rewrite in it
    workaround: tuple[str, ...] = ()  # a run with these switches off did not have the fault
    why_unsafe: str = ""  # why those switches are not recommended, although they avoid the fault
    unchecked: tuple[str, ...] = ()  # what was not checked in the run with the workaround
    gaps: tuple[str, ...] = ()  # what was not checked in a first run that showed no fault
    has_switch: bool = True  # whether the culprit can be switched off at all
    why_required: str = ""  # what goes wrong without the culprit
    notes: tuple[str, ...] = ()
    runs: int = 1  # the lowerings that it took to find the pass and try its switch
    rewrite_runs: int = 0  # the further lowerings that it took to find the rewrite
    stopped: bool = False

    @property
    def switch(self) -> str:
        """The workaround as a value for `--switch`, or "" unless its run passed every check."""
        return "" if self.why_unsafe else option_text(dict.fromkeys(self.workaround, False))

    @property
    def verdict(self) -> Verdict:
        if self.fault:
            return "error"
        return "clean" if self.answer == "absent" and not self.gaps else "inconclusive"


class Skip(Task, frozen=True):
    """Asks a worker to skip the rewrites of one run of a pass, starting at `tick`."""

    tool = "bisect"
    alters_program = True

    name: str
    run: int
    tick: int
    alone: bool = False  # skip only the rewrites of the node that is current at `tick`
