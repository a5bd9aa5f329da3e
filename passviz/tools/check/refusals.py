"""Recognizes crashes in which ExecuTorch rightly rejects a model, and says what to change.

Upstream tells these apart only by its messages, so this is the one place that reads them.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from passviz.analysis.pass_runs import changing_passes, outermost_pass
from passviz.tools.check.crash_causes import marks
from passviz.trace import Node, Step, Trace

_QUANTIZED = ("quantized_decomposed.", "torchao.")


@dataclass(frozen=True)
class Refusal:
    """Why the flow rejected the model, and what to do about it."""

    why: str
    advice: str
    node: Node | None = None
    maker: Step | None = None  # a pass's step, where the node is its work and not the model's


_Rule = Callable[[re.Match[str], list[Node], Node | None], Refusal | None]


def refusal(trace: Trace, failed: Step, node: Node | None) -> Refusal | None:
    """Return the refusal that a failure amounts to, if any. `node` is the current node."""
    assert failed.error is not None
    if fake := next((f for f in trace.findings if f.kind == "fake-kernel"), None):
        raiser = outermost_pass(trace, failed)
        if trace.method_of(fake) == trace.method_of(failed) and not (raiser and raiser.users):
            return Refusal(fake.message.partition("\n")[0], "Correct that first.")
    for pattern, rule in _RULES.items():
        if said := re.search(pattern, failed.error.message):
            found = rule(said, list(_nodes(trace, failed)), node)
            return found and _traced(trace, failed, found)
    return None


def _traced(trace: Trace, failed: Step, found: Refusal) -> Refusal | None:
    """Blame the model only if none of the user's passes can have caused the refusal."""
    if found.node is None:
        return None if any(step.users for step in changing_passes(trace)) else found
    for event in reversed(marks(trace, found.node.id, failed.span[0])):
        maker = outermost_pass(trace, event.step)
        if maker and maker.users and (event.event == "made" or "target" in event.edit.fields):
            return Refusal(found.why, found.advice, found.node, event.step)
    return found


def _nodes(trace: Trace, failed: Step) -> Iterator[Node]:
    """Yield the nodes of the failing graph, and then those of its branches."""
    pending = [failed.graph] if failed.graph else []
    for graph in pending:
        nodes = list(trace.before(failed, graph))
        yield from nodes
        inner = (node.subgraph for node in nodes if node.subgraph)
        pending += [each for each in inner if trace.graphs[each].kind == "branch"]


def _first(nodes: list[Node], operator: str) -> Node | None:
    return next((node for node in nodes if f"{node.target}.".startswith(f"{operator}.")), None)


def _at(node: Node | None) -> str:
    return f" ({node.origin.source})" if node and node.origin.source else ""


def _no_out_variant(said: re.Match[str], nodes: list[Node], current: Node | None) -> Refusal:
    names = sorted(re.findall(r"[\w.]+::\w+", said[1]))
    node = next(filter(None, (_first(nodes, name.replace("::", ".")) for name in names)), None)
    why = f"{', '.join(names)}{_at(node)} has no out variant, which the runtime needs."
    if node and node.target.startswith(_QUANTIZED):
        advice = (
            "Import executorch.kernels.quantized before lowering, and for torchao's ops set "
            "do_quant_fusion_and_const_prop=True, or have a delegate take them."
        )
    else:
        advice = (
            "Register an overload `.out` that takes `*, Tensor(a!) out`, with a kernel for the "
            "runtime, or write the op in terms of others, or have a delegate take it."
        )
    return Refusal(why, advice, node)


def _needs_grad(said: re.Match[str], nodes: list[Node], current: Node | None) -> Refusal:
    held = next((n for n in nodes if current and n.id in current.inputs[:1]), None)
    name = (held.binding and held.binding.key) or held.name if held else "a buffer or an input"
    return Refusal(
        f"The model writes to {name}, which was exported as requiring grad.",
        "Export it under `with torch.no_grad():`, with inputs and buffers that need no grad.",
        current,
    )


def _unbounded(said: re.Match[str], nodes: list[Node], current: Node | None) -> Refusal:
    def is_unbounded(node: Node) -> bool:
        ranges = node.val.ranges if node.val and node.val.shape else ()
        return any(name.startswith("u") and text.endswith("inf") for name, text in ranges)

    node = next(filter(is_unbounded, nodes), None)
    return Refusal(
        f"A size{f' of {node.name}' if node else ''}{_at(node)} has no upper bound, so its memory "
        "cannot be planned.",
        "Bound it in the model with `torch._check(n <= MOST)`, or export with Dim(..., max=MOST).",
        node,
    )


def _not_core(said: re.Match[str], nodes: list[Node], current: Node | None) -> Refusal:
    node = _first(nodes, said[1])
    advice = (
        "Write it in terms of other ops, decompose it with `run_decompositions`, or, if a "
        "delegate or a kernel of yours takes it, list it in _core_aten_ops_exception_list."
    )
    if "batch_norm" in said[1] or "dropout" in said[1]:
        advice = "It is for training, so call `model.eval()` before exporting."
    return Refusal(f"The model uses {said[1]}{_at(node)}, which is not in Core ATen.", advice, node)


def _no_such_control_flow(said: re.Match[str], nodes: list[Node], current: Node | None) -> Refusal:
    node = next((node for node in nodes if node.is_call and said[1] in node.target), None)
    return Refusal(
        f"The model uses {said[1]}{_at(node)}, which ExecuTorch cannot emit.",
        "Unroll the loop, write it with `scan` or `map`, or leave it to the application.",
        node,
    )


def _zero_stride(said: re.Match[str], nodes: list[Node], current: Node | None) -> Refusal | None:
    if current is None or current.op != "placeholder":
        return None
    return Refusal(
        f"{current.name} was exported as a broadcast view, which has no memory of its own size.",
        "Call `.contiguous()` on it before exporting.",
        current,
    )


_RULES: dict[str, _Rule] = {
    r"Missing out variants: \{(.*)\}": _no_out_variant,
    r"leaf Variable that requires grad is being used in an in-place": _needs_grad,
    r"0 in strides is not supported": _zero_stride,
    r"Cannot evaluate (?:the shape|a finite) upper bound": _unbounded,
    r"Operator torch\._ops\.([\w.]+) is not (?:in Core ATen|Aten Canonical)": _not_core,
    r"(?:[Uu]nsupported|Unexpected|invalid target).*\b(while_loop)": _no_such_control_flow,
}
