"""Exports and lowers a mutated model under `check`, to confirm a fault in the fuzzed pass."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch
from msgspec.structs import replace
from torch import fx
from torch._decomp import decomposition_table
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from passviz.errors import InputError
from passviz.interpret.closeness import Tolerance, gap
from passviz.protocol.request import Request
from passviz.tools.check import Fault, faults
from passviz.tools.fuzz.jobs import Symptom
from passviz.tools.fuzz.live.forks import Died, cpu_seconds, forked
from passviz.tools.fuzz.live.sketch import Call, Sketch, called
from passviz.tools.fuzz.live.subject import Subject, SubjectCatcher
from passviz.tools.reduce import ScriptModel
from passviz.tools.reduce.live import load_flow, save_compiled, save_plain, save_reduced
from passviz.trace import Step, Trace, load
from passviz.worker.run import Run
from passviz.worker.target import Target

_FROM_DIM_ORDER = {"_to_dim_order_copy": "_to_copy", "_clone_dim_order": "clone"}


class Verdict(NamedTuple):
    """What the real flow showed of one variant."""

    is_rewritten: bool = False
    symptom: Symptom | None = None  # set if the target is at fault
    fault: int | None = None  # as in `Confirmed`
    elsewhere: str = ""  # a fault that the target cannot be blamed for
    is_aliased: bool = False
    summary: str = ""  # of the target's fault
    has_raised: bool = False  # the target itself raised an exception
    is_lowered: bool = True  # False if it could not even be exported


class RealFlow:
    """Lowers variants with the flow of one source. The files of each are `STEM.pt2` and so on."""

    def __init__(self, request: Request, model: ScriptModel | None) -> None:
        self._request = replace(request, tasks={}, job=None, check=True, timeout=None)
        self._kind = model.kind if model else "exported"
        self._lower = load_flow(model) if model else None
        self.seconds = 60.0  # of CPU time, after which a lowering counts as hung
        self.longest_seconds = 0.0

    def catch(self, sketch: Sketch, targets: Sequence[str], stem: Path) -> dict[str, Subject]:
        """Lower a seed in this process, which also makes later forks faster. Return the targets."""
        catcher = SubjectCatcher(targets)
        if self._save(sketch, stem):
            with suppress(InputError):
                self._record(stem, self._request, catcher)
        if self._kind == "compiled":
            torch._dynamo.reset()
        return catcher.subjects

    def verdict(self, sketch: Sketch, target: str, subject: Subject, stem: Path) -> Verdict:
        def work() -> Iterator[Verdict]:
            if is_well_defined(sketch) and self._save(sketch, stem):
                yield Verdict()
                with suppress(InputError):
                    yield self._judged(self._record(stem, self._request), target, subject, stem)

        last, start = Verdict(is_lowered=False), cpu_seconds()
        try:
            for each in forked(work, self.seconds):
                last = each
        except Died as death:
            if last.is_lowered and _was_running(stem, (target, subject.host)):
                return Verdict(True, death.symptom)
            return last._replace(elsewhere=f"A lowering ends with {death}." * last.is_lowered)
        self.longest_seconds = max(self.longest_seconds, cpu_seconds() - start)
        return last

    def _judged(self, trace: Trace, target: str, subject: Subject, stem: Path) -> Verdict:
        own = [step for step in trace.steps if _is_of(step, target)]
        is_rewritten = any(step.status in ("changed", "failed") for step in own)
        found = [(i, f) for i, f in enumerate(faults(trace)) if not f.is_in_model]
        is_aliased = False
        if subject.style.config is None:
            is_aliased = any(f.signature.symptom == "alias" for _, f in found)
            found = [(i, f) for i, f in found if f.signature.symptom != "alias"]
        blamed = [(i, f) for i, f in found if _blames(f, trace, target)]
        # What goes wrong before the target runs may be the reason for whatever follows.
        start = min((step.id for step in own), default=0)
        earlier = (f for _, f in found if f.step and f.step < start and f.culprit != subject.host)
        if any(not _blames(fault, trace, target) for fault in earlier):
            blamed = []
        elif found and is_rewritten and not blamed:
            # A wrong program from right graphs is the fault of the backend, and so only of a pass
            # that is a part of that.
            late = ("crash", "runtime") if subject.acts_in_backend else ("crash",)
            later = [(i, f) for i, f in found if f.kind in late and not f.culprit]
            blamed = later if later and self._is_cured(stem, target) else []
        if not blamed:
            elsewhere = found[0][1].summary if found else ""
            return Verdict(is_rewritten, elsewhere=elsewhere, is_aliased=is_aliased)
        index, fault = blamed[0]
        error_type, at, kind = fault.signature[2:]
        symptom = Symptom(fault.kind, kind or error_type or "", at or "")
        has_raised = any(step.status == "failed" for step in own)
        return Verdict(True, symptom, index, summary=fault.summary, has_raised=has_raised)

    def _is_cured(self, stem: Path, target: str) -> bool:
        """Return whether the lowering has no fault with the target switched off."""
        if self._kind == "compiled":
            torch._dynamo.reset()
        trace = self._record(stem, self._request.without([target]), suffix=".off")
        return trace.outcome is not None and trace.outcome.status == "done" and not faults(trace)

    def _save(self, sketch: Sketch, stem: Path) -> bool:
        held, path = sketch.held(), stem.with_suffix(".pt2")
        graph, _ = sketch.graph(lambda leaf: leaf.role == "input")
        inputs = tuple(held[node.target] for node in graph.find_nodes(op="placeholder"))
        for node in graph.nodes:
            _restore_memory_format(node)
        if len(results := graph.output_node().args[0]) == 1:
            graph.output_node().args = results
        # Under `torch.compile`, a weight that needs a gradient would give the pass another graph.
        module = fx.GraphModule(sketch.root(held, self._kind != "compiled"), graph)
        try:
            if self._kind == "exported":
                save_reduced(torch.export.export(module, inputs), str(path))
            else:
                (save_plain if self._kind == "fx" else save_compiled)(module, inputs, path)
        except Exception:
            return False
        return True

    def _record(
        self, stem: Path, request: Request, catcher: SubjectCatcher | None = None, suffix: str = ""
    ) -> Trace:
        model, path = str(stem.with_suffix(".pt2")), stem.with_suffix(f"{suffix}.passviz")
        target: Target
        if lower := self._lower:
            target = _FlowTarget(lambda: lower(model))
        else:
            from passviz.worker.model_target import ModelTarget  # this imports ExecuTorch

            recipe = replace(request.recipe, model=model, model_sha256=None, sample=None)
            request = replace(request, recipe=recipe)
            target = ModelTarget(request)
        if catcher:
            attach = target.attach
            target.attach = lambda recorder: attach(recorder) or catcher.attach(recorder)  # type: ignore[method-assign, func-returns-value]
        with path.open("wb") as file:
            Run(request, file, target).record([catcher] if catcher else [])
        return load(path)


class _FlowTarget(Target):
    def __init__(self, lower: Callable[[], None]) -> None:
        super().__init__()
        self.execute = lower  # type: ignore[method-assign]


def is_well_defined(sketch: Sketch) -> bool:
    """Return whether each private op agrees with torch's definition of it in terms of others.

    Their kernels do not check their operands, and may read beyond a tensor that is too small.
    """
    values = sketch.run()
    for name, call in sketch.each(Call):
        if call.is_private and call.target in decomposition_table:
            try:
                with torch.no_grad(), _Decomposing():
                    defined = called(call, values)
            except Exception:
                return False
            first, second = (pytree.tree_leaves(each)[0] for each in (values[name], defined))
            is_random = torch.Tag.nondeterministic_seeded in call.target.tags
            if not is_random and gap(first, second, Tolerance(slack=10.0)):
                return False
    return True


class _Decomposing(TorchDispatchMode):
    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op in decomposition_table and Call(op, ()).is_private:
            with self:
                return decomposition_table[op](*args, **(kwargs or {}))
        return op(*args, **(kwargs or {}))


def _restore_memory_format(node: fx.Node) -> None:
    """Turn an op that only the edge dialect has back into the one that `to_edge` makes it from."""
    packet = getattr(node.target, "overloadpacket", None)
    if name := _FROM_DIM_ORDER.get(getattr(packet, "__name__", "")):
        kwargs: dict[str, Any] = dict(node.kwargs)
        if (order := kwargs.pop("dim_order", None)) is not None:
            is_plain = list(order) == sorted(order)
            kwargs["memory_format"] = torch.contiguous_format if is_plain else torch.channels_last
        node.target, node.kwargs = getattr(torch.ops.aten, name).default, kwargs


def _is_of(step: Step, target: str) -> bool:
    return step.pattern == target or (step.kind == "pass" and step.name == target)


def _blames(fault: Fault, trace: Trace, target: str) -> bool:
    if target in (fault.culprit, fault.pattern):
        return True
    step = trace.step(fault.step) if fault.step and fault.culprit else None
    return step is not None and any(_is_of(e, target) for e in (step, *trace.ancestors(step)))


def _was_running(stem: Path, names: Sequence[str]) -> bool:
    with suppress(InputError):
        steps = load(stem.with_suffix(".passviz")).steps
        return any(s.kind == "pass" and not s.finished and s.name in names for s in steps)
    return False
