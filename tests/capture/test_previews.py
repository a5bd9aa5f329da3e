"""The steps inside a pass that takes long can be read while it runs, and leave no mark after."""

import threading
import time

import pytest
import torch
from msgspec.structs import replace
from torch.fx.passes.infra.pass_base import PassBase

from passviz.capture.loops import previews
from passviz.trace import TraceReader
from passviz.trace.saving import without_void_previews
from tests.builder import without_checksums
from tests.capture.watching import assert_same_graph, read, watching


def three_relus():
    return torch.fx.symbolic_trace(lambda x: torch.relu(torch.relu(torch.relu(x))))


class OneTanhATurn(PassBase):
    def __init__(self, pause):
        self.pause = pause

    def call(self, module):
        modified = True
        while modified:
            modified = False
            for node in module.graph.nodes:
                if node.target is torch.relu:
                    self.pause(node)
                    node.target, modified = torch.tanh, True
                    break


class Pipeline(PassBase):
    def __init__(self, pause):
        self.pause = pause

    def call(self, module):
        OneTanhATurn(self.pause)(module)


def recorded(kind, stalls):
    """The whole recording, and the trace as it was while the pass stalled before its last edit."""
    module, meanwhile = three_relus(), []

    def pause(node):
        if stalls and node.name == "relu_2":
            deadline = time.monotonic() + 60
            while time.monotonic() < deadline and not has_two_rewrites(read(seen.file)):
                time.sleep(0.01)
            meanwhile.append(read(seen.file))
            assert_same_graph(meanwhile[0].final(1), module.graph)

    with watching() as seen:
        kind(lambda node: muted(seen, pause, node))(module)
    return seen, meanwhile


def muted(seen, function, node):
    with seen.recorder.passes.guard.muted():
        function(node)


def has_two_rewrites(trace):
    return len([step for step in trace.steps if step.kind == "rewrite"]) == 2


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(previews, "PATIENCE", 0.02)


@pytest.mark.parametrize("kind", [OneTanhATurn, Pipeline])
def test_a_stalled_pass_shows_its_turns_so_far(kind, impatient):
    _, (trace,) = recorded(kind, stalls=True)
    assert [(s.name, s.finished, s.turns) for s in trace.steps[kind is Pipeline :]] == [
        ("OneTanhATurn", False, 0),
        ("iteration 1", True, 0),
        ("relu", True, 0),
        ("iteration 2", True, 0),
        ("relu_1", True, 0),
        ("iteration 3", False, 0),
    ]
    assert trace.steps[0].status == "changed"


def test_the_finished_trace_is_the_same_with_previews_and_without(impatient, monkeypatch):
    slow, _ = recorded(Pipeline, stalls=True)
    monkeypatch.setattr(previews, "PATIENCE", 1.0)
    quick, _ = recorded(Pipeline, stalls=False)
    assert b'"preview"' in slow.file.getvalue()
    assert b'"preview"' not in quick.file.getvalue()

    following = TraceReader("the growing trace")
    for line in slow.file.getvalue().splitlines(keepends=True):
        following.feed(line)
        trace = following.trace()
    assert [replace(step, seconds=0) for step in trace.steps] == [
        replace(step, seconds=0) for step in quick.trace.steps
    ]
    assert [*trace.final(1)] == [*quick.trace.final(1)]


def test_a_saved_trace_keeps_only_a_preview_that_still_counts(impatient):
    def steps(file):
        reader = TraceReader("the saved trace")
        reader.feed(file)
        return list(reader.trace().steps)

    whole = recorded(OneTanhATurn, stalls=True)[0].file.getvalue()
    saved = without_void_previews(whole)
    assert b'"preview"' not in saved and steps(saved) == steps(whole)
    cut = whole[: whole.index(b"\n", whole.rindex(b'"preview"')) + 1]
    assert len(steps(cut)) > 1 and steps(without_void_previews(cut)) == steps(cut)
    damaged = whole.replace(b"relu_1", b"relu_7", 1)
    assert without_void_previews(damaged) == damaged


def test_a_damaged_preview_is_left_out(impatient):
    seen, _ = recorded(OneTanhATurn, stalls=True)
    before, mark, rest = without_checksums(seen.file.getvalue()).rpartition(b'{"t":"preview"')
    reader = TraceReader("the cut trace")
    reader.feed(
        before + mark + rest.splitlines(keepends=True)[0].replace(b'"graph":1', b'"graph":9')
    )
    assert [step.name for step in reader.trace().steps] == ["OneTanhATurn"]


def test_the_program_sees_no_new_thread():
    threads, before = [], threading.enumerate()
    with watching():
        OneTanhATurn(lambda node: threads.append(threading.enumerate()))(three_relus())
    assert threads == [before] * 3
