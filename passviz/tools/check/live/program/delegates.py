"""Narrows a wrong program to a delegate, and then to one of its ops.

Each delegate is run alone, and the first wrong one is lowered again with fewer and fewer ops.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import torch
from executorch.exir.backend.backend_api import to_backend
from executorch.exir.lowered_backend_module import LoweredBackendModule
from torch.export.graph_signature import InputKind, OutputKind, OutputSpec, TensorArgument

from passviz.interpret.frozen import Delegate, FrozenGraph, Op
from passviz.interpret.isolation import ChildFailed, can_fork, isolated
from passviz.interpret.replay import Replay, replay
from passviz.interpret.text import error_text
from passviz.tools.check.live.program.child import RuntimeCall, RuntimeProgram
from passviz.tools.check.live.program.execution import (
    SECONDS,
    OutputComparison,
    Unavailable,
    execute,
    runtime_inputs,
)


@dataclass(frozen=True)
class BadDelegate:
    """A delegate that is wrong when it is run alone."""

    call: Op
    delegate: Delegate
    symptom: str
    op: Op | None  # in the graph that the backend was given


def find_bad_delegate(method: Replay, judge: OutputComparison, fails: bool) -> BadDelegate | None:
    """Return a delegate that has the program's symptom: it `fails`, or else gives wrong values.

    Each is fed eager's values, so that it cannot inherit another delegate's fault.
    """
    for call in method.values:
        delegate = call.inputs[0].held if call.inputs else None
        if not isinstance(delegate, Delegate):
            continue
        operands, _ = call.arguments(method.values.get)
        eager = replay(delegate.plan, operands[1:])
        try:
            symptom = _symptom(_alone(delegate.module), eager, judge, fails)
        except (ChildFailed, Unavailable):
            continue  # it cannot be run as a program of its own, so nothing is known
        if symptom:
            op = _first_bad_op(delegate, eager, judge, fails)
            return BadDelegate(call, delegate, symptom, op)
    return None


def _symptom(pte: bytes, eager: Replay, judge: OutputComparison, fails: bool) -> str | None:
    try:
        outputs = execute(RuntimeProgram(pte), [RuntimeCall("forward", runtime_inputs(eager))])[0]
    except ChildFailed as failure:
        if not fails:
            raise
        return f"it fails: {str(failure).splitlines()[0]}"
    return None if fails else judge.difference(eager, outputs)


def _first_bad_op(
    delegate: Delegate, eager: Replay, judge: OutputComparison, fails: bool
) -> Op | None:
    def is_bad(cut: Op) -> bool:
        needed = _cone(cut)
        output = Op(None, "output", "output", "output", ([cut],), {}, (cut,), {}, None)
        plan = FrozenGraph((*(op for op in eager.plan.ops if op in needed), output))
        part = replay(plan, [eager.values[op] for op in plan.inputs])
        return _symptom(_relowered(delegate.module, cut.name), part, judge, fails) is not None

    try:
        bad = earliest_bad_op(_cuts(eager), is_bad)
    except ChildFailed:
        return None  # the backend rejects one of the shortened graphs
    while bad and bad.inputs and (not bad.operator or "quantize" in bad.operator):
        bad = bad.inputs[0]
    return bad if bad and bad.operator else None


def earliest_bad_op(ops: Sequence[Op], is_bad: Callable[[Op], bool]) -> Op | None:
    """Return a bad op that is computed only from good ones. `ops` are in the graph's order."""
    suspects, bad = list(ops), None
    while suspects:
        # Until a bad op is known, try the last one, which clears the most if it is good.
        tried = suspects[len(suspects) // 2 if bad else -1]
        cone = _cone(tried)
        if is_bad(tried):
            bad, suspects = tried, [op for op in suspects if op in cone and op is not tried]
        else:
            suspects = [op for op in suspects if op not in cone]
    return bad


def _cuts(eager: Replay) -> list[Op]:
    """Return the values that a delegate could output. A quantized op ends at its quantize node."""
    ops = eager.plan.ops[:-1]
    quantized = {op.inputs[0] for op in ops if op.quantizes}
    varying = set(eager.plan.inputs)
    for op in ops:
        if varying.intersection(op.inputs):
            varying.add(op)
    inner = {op for op in ops if op in quantized or op.dequantizes}
    return [
        op
        for op in ops
        if op in varying and op.kind == "call_function"
        if isinstance(eager.values[op], torch.Tensor)
        if op not in inner or op in eager.plan.outputs
    ]


def _cone(op: Op) -> set[Op]:
    cone, pending = {op}, [op]
    while pending:
        new = set(pending.pop().inputs) - cone
        cone |= new
        pending += new
    return cone


def _alone(lowered: Any) -> bytes:
    def work() -> bytes:
        return LoweredBackendModule(
            _standalone(lowered.original_module),
            lowered.backend_id,
            lowered.processed_bytes,
            lowered.compile_specs,
            lowered.named_data_store_output,
        ).buffer()

    return _in_a_fork(work)


def _relowered(lowered: Any, last: str) -> bytes:
    def work() -> bytes:
        program = _standalone(lowered.original_module)
        _cut(program, [node for node in program.graph.nodes if node.name == last])
        return to_backend(lowered.backend_id, program, lowered.compile_specs).buffer()

    return _in_a_fork(work)


def _in_a_fork(work: Callable[[], bytes]) -> bytes:
    """Do the work in a fork if that is safe, and else here, where it works on a copy.

    A graph with fake tensors cannot be sent to a new interpreter.
    """
    if can_fork():
        return isolated(work, SECONDS)
    try:
        return work()
    except Exception as error:
        raise ChildFailed(error_text(error)) from None


def _standalone(original: Any) -> Any:
    """Turn constants into buffers, since `LoweredBackendModule.buffer` mistakes them for inputs."""
    program = deepcopy(original)
    for spec in program.graph_signature.input_specs:
        if spec.kind is InputKind.CONSTANT_TENSOR:
            spec.kind, spec.persistent = InputKind.BUFFER, True
            program.state_dict[spec.target] = program.constants[spec.target]
    return program


def _cut(program: Any, results: Sequence[Any]) -> None:
    graph, signature = program.graph, program.graph_signature
    graph.output_node().args = (tuple(results),)
    graph.eliminate_dead_code()
    fed = list(zip(graph.find_nodes(op="placeholder"), signature.input_specs, strict=True))
    signature.input_specs = [spec for node, spec in fed if node.users]
    signature.output_specs = [
        OutputSpec(OutputKind.USER_OUTPUT, TensorArgument(node.name), None) for node in results
    ]
    for node, _ in fed:
        if not node.users:
            graph.erase_node(node)
    program.graph_module.recompile()
