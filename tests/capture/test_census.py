"""On each backend: the same program with and without recording, and no pass missed or invented."""

import sys
import traceback
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from executorch.exir import ExecutorchProgramManager

from passviz.backends import SdkMissing
from passviz.capture.observer import Observer
from passviz.trace import Recipe
from passviz.worker import flow
from tests.capture.watching import assert_same_graph, exported, watching

ENTRIES = {"__call__", "call", "run"}
GRAPHS = (torch.fx.GraphModule, torch.export.ExportedProgram)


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


def pass_in(frame):
    subject = frame.f_locals.get("self") if frame.f_code.co_name in ENTRIES else None
    bases = {kind.__name__ for kind in type(subject).__mro__}
    adapts = type(subject).__name__.endswith(("Adapter", "_CortexMLoweringPass"))
    return subject if bases & {"PassBase", "ExportedProgramPassBase"} and not adapts else None


class Census:
    """Counts pass objects, and functions named as passes, from the interpreter's call events."""

    def __init__(self):
        self.objects, self.functions = Counter(), Counter()
        self.lowered = None

    def __call__(self, frame, event, argument):
        code = frame.f_code
        if code.co_name in ENTRIES or code.co_name.endswith("_pass"):
            self.count(frame, code)
        elif code is ExecutorchProgramManager.__init__.__code__:
            self.lowered = frame.f_locals["self"]

    def count(self, frame, code):
        subject = pass_in(frame)
        given = frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None
        is_function = code.co_name.endswith("_pass") and isinstance(given, GRAPHS)
        if subject is None and not is_function:
            return
        callers = [caller for caller, _ in traceback.walk_stack(frame.f_back)]
        # Inside these, torch runs passes of its own on half-made graphs.
        if any(caller.f_code.co_name in ("run_decompositions", "_export") for caller in callers):
            return
        if any("patterns" in Path(caller.f_code.co_filename).parts for caller in callers):
            return  # Vulkan lowers its patterns anew each time
        around = next((each for each in map(pass_in, callers) if each is not None), None)
        if is_function:
            self.functions[code.co_name] += around is None and "executorch" in code.co_filename
        elif around is not subject:
            self.objects[type(subject).__name__] += 1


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

    census, steps = Census(), ComparesEveryStep()
    with watching(observers=[steps]) as seen:
        sys.settrace(census)
        try:
            recorded = lower(recipe, seen.recorder)
        finally:
            sys.settrace(None)
    trace = seen.trace

    assert recorded == plain
    passes = Counter(step.name for step in trace.steps if step.kind == "pass")
    classes = {name for name in passes if name[0].isupper() and name.isidentifier()}
    assert Counter({name: passes[name] for name in classes}) == census.objects
    assert census.functions <= passes
    # Qualcomm's flow begins with a strict export, which does not show where its nodes come from.
    notes = [(step.kind, note[:16]) for step in trace.steps for note in step.notes]
    assert notes == [("between", "Identity unknown")] * (backend == "qualcomm")
    for (step, graph), rows in steps.real.items():
        nodes = trace.after(trace.step(step), graph).nodes
        told = [(n.name, [nodes[i].name for i in dict.fromkeys(n.inputs)]) for n in nodes.values()]
        assert told == rows
    if plain is not None:
        assert_same_graph(trace.final(1), census.lowered.exported_program().graph)
