"""Runs one pass alone on a graph that is built directly, and compares the results as `check` does.

This is many times faster than a lowering, but the graph may be one that the real flow would never
hand to the pass. So a symptom here is only a reason to try the real flow.
"""

from __future__ import annotations

import traceback
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import fx
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export import ExportedProgram, ExportGraphSignature, ModuleCallEntry, ModuleCallSignature
from torch.export.graph_signature import (
    InputKind,
    InputSpec,
    OutputKind,
    OutputSpec,
    TensorArgument,
)
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.fx.passes.shape_prop import _extract_tensor_metadata
from torch.utils import _pytree as pytree

from passviz.capture.observer import LiveGraph
from passviz.capture.pass_objects import handle_of, programs_of
from passviz.capture.snapshots.meta_text import BOOKKEEPING
from passviz.capture.tracebacks import real_cause
from passviz.interpret.closeness import Tolerance
from passviz.interpret.comparison import find_mismatch
from passviz.interpret.frozen import (
    BrokenGraph,
    FrozenGraph,
    Interface,
    Op,
    Output,
    freeze,
    lifted_weights,
)
from passviz.interpret.replay import OpFailed, Replay, replay
from passviz.interpret.semantics.base import NotComparable
from passviz.interpret.semantics.inductor import INDUCTOR
from passviz.interpret.value_types import described, differ
from passviz.tools.fuzz.jobs import Branch, Symptom
from passviz.tools.fuzz.live.branches import BranchProbe
from passviz.tools.fuzz.live.forks import Overdue, time_limit
from passviz.tools.fuzz.live.sketch import Invalid, Leaf, Sketch
from passviz.tools.fuzz.live.subject import Subject
from passviz.trace import GraphInfo

STALE = Symptom("stale meta")

_KINDS = {"parameter": InputKind.PARAMETER, "buffer": InputKind.BUFFER}
_SHARED_META = ("stack_trace", "nn_module_stack", "debug_handle")  # passes may expect these


class Outcome(NamedTuple):
    """What a pass did with one variant."""

    is_rewritten: bool = False
    symptom: Symptom | None = None  # None if all seems well
    is_compared: bool = True
    taken: frozenset[Branch] = frozenset()


class Screen:
    """Tries variants on one target."""

    def __init__(self, subject: Subject, tolerance: Tolerance) -> None:
        self.subject, self._style, self._tolerance = subject, subject.style, tolerance
        self.probe = BranchProbe(subject.functions)
        self.seconds = 30.0  # of CPU time, after which the pass counts as hung
        self.checks_meta = True  # False if the flow repairs what the pass leaves stale
        self._files = {each.__code__.co_filename for each in subject.functions}

    def outcome(self, sketch: Sketch, values: dict[str, Any] | None = None) -> Outcome:
        """Raises Invalid if the variant is no model, or no graph of the pass's dialect."""
        values = values or sketch.run()
        mode = FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv(), static_shapes=True)
        try:
            module, program, inputs = self._built(sketch, values, mode)
            first = self._frozen(module, program, is_copy=True)
            before = replay(first, inputs)
        except Exception as error:
            raise Invalid(str(error)) from error
        self.probe.take()
        try:
            with self.subject.surroundings(mode), time_limit(self.seconds):
                result = self.subject.call(module, program)
        except Overdue:
            return Outcome(True, Symptom("overdue"))
        except (Exception, SystemExit) as error:
            return Outcome(True, self._crash(error), taken=self.probe.take())
        return self._judged(before, result, module, program)._replace(taken=self.probe.take())

    def _judged(
        self, before: Replay, result: Any, module: fx.GraphModule, program: ExportedProgram | None
    ) -> Outcome:
        graph = None
        if handle := handle_of(result):
            module, graph = handle.module or module, handle.graph
            program = next(reversed(programs_of(result) + handle.programs), program)
        try:
            plan = self._frozen(module, program, graph=graph)
            if _form(plan) == _form(before.plan):
                return Outcome()
            if self._style.config is None:  # Inductor sorts the nodes itself
                (graph or module.graph).lint()
            after = replay(plan, before.inputs, before.plan, draws=before.draws)
        except (BrokenGraph, OpFailed, RuntimeError):
            return Outcome(True, Symptom("invalid graph"))
        except NotComparable:
            return Outcome(True, is_compared=False)
        try:
            # Only `torch.compile` promises that outputs alias what they alias in eager mode.
            aliases = None if self._style.config is None else ()
            found = find_mismatch(before, after, self._tolerance, aliases)
        except NotComparable:
            return Outcome(True, is_compared=False)
        if found and found.kind != "rounding":
            return Outcome(True, Symptom(found.kind))
        stated = ((op.meta["val"], value) for op, value in after.values.items() if "val" in op.meta)
        is_stale = any(differ(described(val, {}), described(value, {})) for val, value in stated)
        return Outcome(True, STALE if is_stale and self.checks_meta else None)

    def _built(
        self, sketch: Sketch, values: dict[str, Any], mode: FakeTensorMode
    ) -> tuple[fx.GraphModule, ExportedProgram | None, list[Any]]:
        style, held = self._style, sketch.held()
        graph, nodes = sketch.graph(lambda e: style.weights != "attributes" or e.role == "input")
        for name, node in nodes.items():
            node.meta.update({key: style.meta[key] for key in _SHARED_META if key in style.meta})
            for key in style.meta.keys() & {"val", "example_value"}:
                node.meta[key] = pytree.tree_map_only(torch.Tensor, mode.from_tensor, values[name])
            if "tensor_meta" in style.meta and torch.is_tensor(values[name]):
                node.meta["tensor_meta"] = _extract_tensor_metadata(values[name])
            if style.is_edge and isinstance(node.target, torch._ops.OpOverload):
                from executorch.exir.dialects._ops import ops

                node.target = attrgetter(str(node.target))(ops.edge)
        if "val" in style.meta:
            graph.output_node().meta["val"] = [nodes[name].meta["val"] for name in sketch.outputs]
        module = fx.GraphModule(sketch.root(held), graph)
        names = [node.name for node in graph.find_nodes(op="placeholder")]
        if style.weights != "lifted":
            return module, None, [held[node.target] for node in graph.find_nodes(op="placeholder")]
        roles = {nodes[name].name: (name, leaf.role) for name, leaf in sketch.each(Leaf)}
        inputs = [held[roles[name][0]] for name in names if roles[name][1] == "input"]
        state = sketch.root(held).state_dict(keep_vars=True)
        return module, self._program(module, [(n, *roles[n]) for n in names], state, inputs), inputs

    def _program(
        self, module: fx.GraphModule, leaves: list[tuple[str, str, str]], state: Any, inputs: Any
    ) -> ExportedProgram:
        """Make a program without exporting. Its verifier rejects what is not in the dialect."""
        specs = [
            InputSpec(_KINDS[role], TensorArgument(node), name, role == "buffer" or None)
            if role in _KINDS
            else InputSpec(InputKind.USER_INPUT, TensorArgument(node), None)
            for node, name, role in leaves
        ]
        results = module.graph.output_node().args[0]
        outputs = [
            OutputSpec(OutputKind.USER_OUTPUT, TensorArgument(n.name), None) for n in results
        ]
        trees = pytree.tree_structure((tuple(inputs), {})), pytree.tree_structure(tuple(outputs))
        calls = [ModuleCallEntry("", ModuleCallSignature([], [], *trees))]
        signature = ExportGraphSignature(specs, outputs)
        program = ExportedProgram(
            module,
            module.graph,
            signature,
            state,
            {},
            calls,
            (tuple(inputs), {}),
            verifiers=self._style.verifiers,
        )
        program._graph_module = module  # it has made a copy
        module.graph.owning_module = module
        return program

    def _frozen(
        self, module: Any, program: Any, is_copy: bool = False, graph: fx.Graph | None = None
    ) -> FrozenGraph:
        weights = lifted_weights(program, graph or module.graph) if program else {}
        info = GraphInfo(1, "variant", backend=self._style.backend)
        plan = freeze(LiveGraph(info, module, program, weights, id, graph=graph), is_copy)
        if self._style.config is None:
            return plan
        outputs = [Output(f"output {index}", True) for index in range(len(plan.outputs))]
        interface = Interface({op.id: op.name for op in plan.inputs}, outputs)
        return replace(plan, backend=INDUCTOR, interface=interface)

    def _crash(self, error: BaseException) -> Symptom:
        cause = real_cause(error)
        frames = list(traceback.walk_tb(cause.__traceback__))
        own = [line for frame, line in frames if frame.f_code.co_filename in self._files]
        return Symptom("crash", type(cause).__name__, f"line {own[-1] if own else 0}")


def _form(plan: FrozenGraph) -> Counter[int]:
    """Return a digest of each call. A retrace that only renames nodes leaves them all the same."""
    digests: dict[Op, int] = {op: index for index, op in enumerate(plan.inputs)}
    for op in plan.ops:
        if op in digests:
            continue
        held = op.held.state_dict().values() if isinstance(op.held, torch.nn.Module) else [op.held]
        weights = [
            (each.shape, each.dtype, _checksum(each)) for each in held if torch.is_tensor(each)
        ]
        arguments = pytree.tree_leaves(op.arguments(lambda source: f"<{digests[source]}>"))
        keys = sorted(
            key for key, value in op.meta.items() if key not in BOOKKEEPING and value != {}
        )
        keys = [key for key in keys if key not in _SHARED_META]
        target = type(op.held) if op.held is not None else op.target
        digests[op] = hash(str((target, weights, arguments, keys)))
    return Counter(
        digest for op, digest in digests.items() if op.inputs or op.kind.startswith("call")
    )


def _checksum(tensor: torch.Tensor) -> Any:
    with suppress(RuntimeError):
        flat = tensor.flatten().double()
        return float(flat @ torch.arange(1, len(flat) + 1, dtype=torch.float64))
    return None
