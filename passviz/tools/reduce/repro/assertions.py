"""Chooses the assertion by which a script or a test shows a fault, and writes its statements.

A plain comparison with the eager model comes first, since it needs only torch and ExecuTorch. A
fault that no such comparison shows is left to passviz's own checker.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from passviz.analysis.passes import unknown_switches
from passviz.protocol.request import Numerics
from passviz.switches import option_text
from passviz.tools.check import findings, open_gaps
from passviz.tools.reduce.cases import Case
from passviz.tools.reduce.flow import Flow, Form
from passviz.tools.reduce.flow_source import (
    block,
    compile_statements,
    in_contexts,
    quoted,
    statements,
)
from passviz.tools.reduce.jobs import ModelDescription
from passviz.trace.step import split_location

# `lowers` only runs the flow. `checker` runs it under `passviz.record`. The others compare one
# thing with the eager model; `runtime` compares the results of the finished program.
Kind = Literal["lowers", "results", "inputs", "aliasing", "gradients", "runtime", "checker"]

_VALUE_FAULTS = ("numerics", "runtime", "memory-plan")
_AS_MODULE: dict[Form, str] = {
    "module": "module",
    "program": "program.module()",
    "edge": "edge.exported_program().module()",
}
_COARSE_RTOL = 0.1  # for int8 kernels, and for float32 results that were computed in 16 bits
_RUNTIME_SLACK = 10  # the runtime's kernels round differently from torch's
_DIFFERS = ("AssertionError", "assert_close")
_ALIASES = ("AssertionError", "assert aliases")


@dataclass(frozen=True)
class Assertion:
    """A way for a script or a test to fail because of the fault."""

    kind: Kind
    signs: tuple[str, ...]  # what its traceback contains if it fails because of this fault
    raises: bool = False  # the fault is an exception, which a test turns into a failed assertion
    aborts: bool = False  # the fault kills the process, so a test needs a child process


def assertions(case: Case, flow: Flow, model: ModelDescription) -> Iterator[Assertion]:
    """Yield the assertions that may show the fault with this flow, simplest first."""
    fault = case.fault
    if fault.kind == "crash":
        yield _crash(case)
        return
    if fault.kind == "hang":
        yield Assertion("lowers", ("Timeout",), aborts=True)
        return
    if not _switches(case, flow):
        yield from _comparisons(case, flow, model)
    yield Assertion("checker", ("assert_clean", f"{fault.kind}: ", fault.culprit or ""))


class BodyWriter:
    """Writes the statements that run a flow and make an assertion about it."""

    def __init__(self, case: Case, flow: Flow, model: ModelDescription) -> None:
        self._case, self._flow, self._model = case, flow, model
        self._eager = "program.module()" if flow.kind == "exported" else "module"
        self._contexts = flow.compile.contexts if flow.compile else ()
        self._has_grad = bool(flow.compile and flow.compile.has_grad and model.requires_grad)

    def lines(self, kind: Kind) -> list[str]:
        if kind in ("lowers", "checker"):
            return self._recorded(kind)
        body = self._on_runtime() if kind == "runtime" else self._in_eager(kind)
        return [*self._flow.quantization, *body]

    def _lowering(self) -> list[str]:
        if call := self._flow.compile:
            if self._model.is_random:  # Inductor would otherwise draw other numbers than eager
                call = replace(call, options=(*call.options, '"fallback_random": True'))
            return compile_statements(call)
        return list(statements(self._flow))

    def _recorded(self, kind: Kind) -> list[str]:
        lines = [*self._flow.quantization, *self._lowering()]
        if self._flow.compile:
            call = ["actual = compiled(*args)", self._backward("actual")]
            lines += in_contexts(self._contexts, call if self._has_grad else ["compiled(*args)"])
        elif lines:
            lines[-1] = lines[-1].removeprefix(f"{self._flow.last_form} = ")
        switches = _switches(self._case, self._flow)
        options = [f"switches={quoted(switches)}"] if switches else []
        if kind == "lowers":
            return in_contexts([f"passviz.record({each})" for each in options], lines)
        if self._flow.kind == "fx":
            lines.insert(0, "module(*copy.deepcopy(args))  # shows passviz which inputs to use")
        record = f"passviz.record({', '.join(['numerics=True', *options])}) as recording"
        lenient = ", allow_unchecked=True" * bool(open_gaps(self._case.trace))
        return [*in_contexts([record], lines), f"passviz.assert_clean(recording.trace{lenient})"]

    def _in_eager(self, kind: Kind) -> list[str]:
        eager, args, copies = self._eager, "args", []
        if self._model.mutates or kind == "gradients":
            copies = [f"eager, eager_args = copy.deepcopy(({eager}, args))"]
            eager, args = "eager", "eager_args"
        seed = ["torch.manual_seed(0)"] * self._model.is_random
        lowered = "compiled" if self._flow.compile else _AS_MODULE[self._flow.last_form]
        expected = [*seed, f"expected = {eager}(*{args}, **kwargs)"]
        actual = [*seed, f"actual = {lowered}(*args, **kwargs)"]
        if kind == "gradients":
            expected.append(self._backward("expected"))
            actual.append(self._backward("actual"))
        if self._flow.compile:
            run = [*self._lowering(), *in_contexts(self._contexts, [*expected, *actual])]
        else:
            # A pass that edits a module in place may leave it to its caller to regenerate the code.
            is_in_place = self._flow.calls and not self._flow.calls[-1].gives
            recompile = ["module.recompile()"] if is_in_place and lowered == "module" else []
            run = [*expected, *self._lowering(), *recompile, *actual]
        return [*copies, *run, *self._comparison(kind, args)]

    def _comparison(self, kind: Kind, eager_args: str) -> list[str]:
        if kind == "inputs":
            return [self._assert_close("args", eager_args)]
        if kind == "gradients":
            return [
                "actual = [each.grad for each in (*args, *module.parameters())]",
                "expected = [each.grad for each in (*eager_args, *eager.parameters())]",
                self._assert_close("actual", "expected"),
            ]
        if kind == "aliasing":
            pairs = "[torch._C._is_alias_of(x, y) for x in {} for y in {}]"
            now, was = self._listed("actual"), self._listed("expected")
            return [
                f"aliases = {pairs.format(now, f'(*args, *{now})')}",
                f"assert aliases == {pairs.format(was, f'(*{eager_args}, *{was})')}",
            ]
        return [self._assert_close("actual", "expected")]

    def _on_runtime(self) -> list[str]:
        model = self._model
        load = 'method = Runtime.get().load_program(lowered.buffer).load_method("forward")'
        inputs = "args" if model.is_flat else "tree_leaves((args, kwargs))"
        compare = self._assert_close("actual", self._listed("expected"), on_runtime=True)
        if not model.mutates:
            expected = f"expected = {self._eager}(*args, **kwargs)"
            return [
                expected,
                *self._lowering(),
                load,
                f"actual = method.execute({inputs})",
                compare,
            ]
        # The runtime returns mutated inputs ahead of the outputs.
        calls = [
            "expected = eager(*copy.deepcopy(args), **kwargs)",
            f"actual = method.execute(copy.deepcopy({inputs}))[-{model.outputs}:]",
            compare,
        ]
        twice = block("for _ in range(2):  # the second call reads what the first one wrote", calls)
        return [f"eager = copy.deepcopy({self._eager})", *self._lowering(), load, twice]

    def _listed(self, outputs: str) -> str:
        if self._model.returns_tensor:
            return f"[{outputs}]"
        return outputs if self._model.is_flat else f"tree_leaves({outputs})"

    def _backward(self, outputs: str) -> str:
        if self._model.returns_tensor:
            return f"{outputs}.square().sum().backward()"
        tensors = f"each in {self._listed(outputs)} if each.requires_grad"
        return f"sum(each.square().sum() for {tensors}).backward()"

    def _assert_close(self, actual: str, expected: str, on_runtime: bool = False) -> str:
        model, flow = self._model, self._flow
        rtol = min(model.rtol * (_RUNTIME_SLACK if on_runtime else 1), _COARSE_RTOL)
        is_quantized = model.is_quantized or flow.quantization
        if (on_runtime and is_quantized) or (flow.compile and flow.compile.autocasts):
            rtol = _COARSE_RTOL
        given = self._case.lowering.request.numerics or Numerics()
        atol = float(f"{rtol * model.scale / 5:.1g}") if given.atol is None else given.atol
        bounds = f"rtol={rtol if given.rtol is None else given.rtol:g}, atol={atol:g}"
        nan = ", equal_nan=True" * model.has_nan
        return f"torch.testing.assert_close({actual}, {expected}, {bounds}{nan})"


def _crash(case: Case) -> Assertion:
    failed = case.trace.step(case.fault.failed_step) if case.fault.failed_step else None
    if failed is None or failed.error is None:
        return Assertion("lowers", ("Fatal Python error",), aborts=True)
    # File names and line numbers change when a pass is copied, but its function's name does not.
    line = split_location(failed.error.at or "")[1]
    function = re.findall(rf"line {line}(, in \S+)", failed.error.traceback)[-1:]
    words = sorted(case.fault.words - case.fault.node_names)
    return Assertion("lowers", (failed.error.type, *function, *words), raises=True)


def _comparisons(case: Case, flow: Flow, model: ModelDescription) -> Iterator[Assertion]:
    kind, trace = case.fault.kind, case.trace
    # Quantization changes the results on purpose, so there is nothing simple to compare with.
    if any(call.starts and call.gives == "module" for call in flow.calls):
        return
    if flow.last_form == "lowered" and kind in _VALUE_FAULTS:
        yield Assertion("runtime", _DIFFERS)
        if any(each.symptom == "fails" for each in findings(trace)):
            yield Assertion("runtime", ("RuntimeError", "method"), raises=True)
            yield Assertion("runtime", ("Fatal Python error",), aborts=True)
    # Calling a TOSA operator would start Arm's reference model.
    has_tosa = any("tosa." in node.target for graph in trace.graphs for node in trace.final(graph))
    if flow.last_form not in _AS_MODULE or (has_tosa and not flow.is_one_pass):
        return
    if case.fault.signature.symptom == "alias" and model.is_flat:
        yield Assertion("aliasing", _ALIASES)
    elif case.fault.signature.symptom == "uninitialized":
        return  # what the memory holds is a matter of luck, so a comparison would be flaky
    elif kind == "invalid-graph":
        yield Assertion("results", ("actual = ",), raises=True)
    elif kind in _VALUE_FAULTS:
        yield Assertion("results", _DIFFERS)
        if model.mutates:
            yield Assertion("inputs", _DIFFERS)
        if flow.compile and flow.compile.has_grad and model.requires_grad:
            yield Assertion("gradients", _DIFFERS)
        if flow.compile and model.is_flat:  # generated code that is wrong has no symptom
            yield Assertion("aliasing", _ALIASES)
        if trace.outcome and trace.outcome.status == "failed":  # a wrong shape breaks what follows
            error_type = tuple(re.findall(r"\w+Error", trace.outcome.message)[:1])
            yield Assertion("results", error_type, raises=True)


def _switches(case: Case, flow: Flow) -> str:
    """Return the user's switches as `--switch` takes them, or "" if they skip nothing here."""
    recipe = case.lowering.request.recipe
    # `passviz.record` rejects a name that matches no pass, and a small model reaches fewer passes.
    unknown, given = unknown_switches(case.trace), recipe.file_switches | recipe.option_switches
    entries = {name: is_on for name, is_on in given.items() if name not in unknown}
    patterns = {pattern for step in case.trace.steps for pattern in step.patterns}
    matter = any(step.skip_reason for step in case.trace.steps) or patterns & entries.keys()
    return option_text(entries) if matter and not flow.is_one_pass else ""
