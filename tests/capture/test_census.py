"""On each backend: the same program with and without recording, and no pass missed or invented."""

import sys
from collections import Counter
from contextlib import suppress

import pytest
import torch
from executorch.exir import ExecutorchProgramManager
from torch.fx.passes.infra.pass_base import PassBase

from passviz.capture.backends import SdkMissing
from passviz.capture.observer import Observer
from passviz.trace import Recipe
from passviz.worker import flow
from tests.capture.watching import assert_same_graph, exported, watching


def model():
    conv, norm = torch.nn.Conv2d(2, 2, 3), torch.nn.BatchNorm2d(2)
    return exported(
        lambda conv, norm, x: norm(conv(x)).relu() + 1, (1, 2, 6, 6), conv=conv, norm=norm
    )


def lower(recipe, recorder=None):
    torch.manual_seed(0)
    program = model()
    if recorder:
        recorder.follow(program)
    with suppress(SdkMissing):
        return flow.lower(recipe, program, recorder)


class Profiler:
    """Counts pass objects, and functions named as passes, from the interpreter's own events."""

    def __init__(self):
        self.objects, self.functions = Counter(), Counter()
        self.running = []
        self.lowered = None

    def __call__(self, frame, event, result):
        if event == "call":
            self.enter(frame, frame.f_code)
        elif event == "return":
            if self.running and self.running[-1][0] is frame:
                self.running.pop()
            if type(result) is ExecutorchProgramManager:
                self.lowered = result

    def enter(self, frame, code):
        if code.co_filename == "<passviz>":
            return
        if code.co_name in ("run_decompositions", "_export"):
            self.running.append((frame, None))  # torch's own business, with passes of its own
        elif any(subject is None for _, subject in self.running):
            return
        elif code.co_name in ("__call__", "call", "run"):
            subject = frame.f_locals.get("self")
            is_pass = isinstance(subject, PassBase) or any(
                kind.__name__ == "ExportedProgramPassBase" for kind in type(subject).__mro__
            )
            if is_pass and "Adapter" not in type(subject).__name__:
                if not self.running or self.running[-1][1] is not subject:
                    self.objects[type(subject).__name__] += 1
                self.running.append((frame, subject))
        elif (
            code.co_name.endswith("_pass") and not self.running and "executorch" in code.co_filename
        ):
            first = frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None
            if isinstance(first, torch.fx.GraphModule | torch.export.ExportedProgram):
                self.functions[code.co_name] += 1


class ComparesEveryStep(Observer):
    """Keeps what the real graph was after each step."""

    def __init__(self):
        self.real = {}

    def step_ends(self, step, graph, changed, error):
        rows = [(n.name, [i.name for i in n.all_input_nodes]) for n in graph.module.graph.nodes]
        self.real[step.id, graph.info.id] = rows


@pytest.mark.parametrize(
    ("backend", "quantize"),
    [
        ("xnnpack", False),
        ("xnnpack", True),
        ("portable", False),
        ("arm-tosa", False),
        ("ethos-u55", True),
        ("ethos-u85", True),
        ("cortex-m", True),
        ("vulkan", False),
        ("qualcomm", False),
        ("nxp", False),
    ],
)
def test_census(backend, quantize):
    recipe = Recipe(backend=backend, quantize=quantize)
    plain = lower(recipe)  # it also has passes lower their patterns, which they do only once

    profiler, steps = Profiler(), ComparesEveryStep()
    with watching(observers=[steps]) as seen:
        sys.setprofile(profiler)
        try:
            recorded = lower(recipe, seen.recorder)
        finally:
            sys.setprofile(None)
    trace = seen.trace

    assert recorded == plain
    passes = Counter(step.name for step in trace.steps if step.kind == "pass")
    assert Counter({n: runs for n, runs in passes.items() if n[0].isupper()}) == profiler.objects
    assert profiler.functions <= passes
    assert not [note for step in trace.steps for note in step.notes]
    for (step, graph), rows in steps.real.items():
        nodes = trace.after(trace.step(step), graph).nodes
        told = [(n.name, [nodes[i].name for i in dict.fromkeys(n.inputs)]) for n in nodes.values()]
        assert told == rows
    if plain is not None:
        assert_same_graph(trace.final(1), profiler.lowered.exported_program().graph)
