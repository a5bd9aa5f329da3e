"""Ctrl-C waits while the recorder opens and closes steps, and nowhere else."""

import signal
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from torch.fx.passes.infra.pass_base import PassBase

import passviz
from tests.capture.watching import watching

ROOT = Path(passviz.__file__).parent
MARKED = sorted(p for p in ROOT.rglob("*.py") if "\nDEFERS_INTERRUPTS = True" in p.read_text())


class ReluToTanh(PassBase):
    def call(self, module):
        for node in module.graph.nodes:
            if node.target is torch.relu:
                node.target = torch.tanh


def press_ctrl_c_in(path):
    """Whether the handler returned, when Ctrl-C came at a call in that file. And the trace."""
    work = partial(ReluToTanh(), torch.fx.symbolic_trace(lambda x: torch.relu(x)))
    if "inductor" in Path(path).parts:
        torch._dynamo.reset()
        compiled = torch.compile(
            lambda x: x.view(2, 1).sin(), options={"fallback_by_default": True}
        )
        work = partial(compiled, torch.ones(2))
    returned = []

    def press(frame, event, argument):
        busy = seen.recorder.passes.guard.thread.busy  # which defers it in any module
        if event == "call" and frame.f_code.co_filename == str(path) and not busy:
            sys.setprofile(None)
            signal.getsignal(signal.SIGINT)(signal.SIGINT, frame)
            returned.append(True)

    with pytest.raises(KeyboardInterrupt), watching() as seen:
        sys.setprofile(press)
        try:
            work()
        finally:
            sys.setprofile(None)
    return bool(returned), seen.trace


def test_the_modules_that_open_and_close_steps_are_marked():
    assert {"flow_steps", "pass_steps", "journal", "turns", "guard"} <= {p.stem for p in MARKED}


@pytest.mark.parametrize("path", MARKED, ids=lambda path: path.stem)
def test_it_is_deferred_in_a_marked_module_and_comes_later(path):
    deferred, trace = press_ctrl_c_in(path)
    assert deferred
    assert all(step.finished for step in trace.steps)


def test_it_is_not_deferred_in_a_pass():
    deferred, trace = press_ctrl_c_in(__file__)
    assert not deferred
    assert trace.steps[0].notes == ("It was stopped before it finished.",)
