"""The child is a new interpreter where forking is unsafe, and behaves the same."""

import os
import sys
import time
from functools import partial

import pytest

from passviz.interpret.isolation import ChildFailed, ChildTimedOut, isolated


@pytest.fixture(autouse=True)
def no_fork(monkeypatch):
    monkeypatch.setenv("PASSVIZ_NO_FORK", "1")
    monkeypatch.delattr(os, "fork")


def test_an_answer_comes_from_a_process_that_inherited_nothing():
    assert "pytest" in sys.modules
    assert isolated(partial(eval, "'pytest' in __import__('sys').modules"), 200) is False


def test_an_abort_and_a_hang_are_told_apart():
    with pytest.raises(ChildFailed, match="killed by SIGABRT"):
        isolated(os.abort, 200)
    with pytest.raises(ChildTimedOut):
        isolated(partial(time.sleep, 600), 1)


def test_a_program_is_checked_on_the_runtime_without_a_fork():
    from executorch.exir import to_edge

    import passviz
    from passviz.tools.check.result import runtime_agrees
    from tests.tools.check import healthy

    program = healthy.cache()
    with passviz.record(numerics=True) as recording:
        to_edge(program).to_executorch()
    assert runtime_agrees(recording.trace)
