"""Compares the code that a compile generated with its graph, and with the eager model."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from passviz.interpret.comparison import Mismatch, find_mismatch, results, sensitive_results
from passviz.interpret.frozen import FrozenGraph, Fusion, Op
from passviz.interpret.replay import OpFailed, Replay, observe_call
from passviz.interpret.semantics.base import NotComparable
from passviz.interpret.semantics.inductor import KERNEL_SEED, drew_only_seeds
from passviz.interpret.sizes import hint_of
from passviz.interpret.tensors import is_plain, with_strides
from passviz.interpret.text import error_text
from passviz.tools.check.live.graph_values import GraphValues
from passviz.tools.check.live.value_faults import model_line_text
from passviz.tools.check.live.values import SLACK, ValueCheck
from passviz.trace import Finding
from passviz.trace.coverage import Coverage
from passviz.trace.writer import TraceWriter

_NO_PASS = (
    "Every graph is right, so no pass is at fault: it comes after the fx passes, in the backend's "
    "lowering, scheduling or code generation."
)


def check_generated(
    chain: Sequence[GraphValues], plan: FrozenGraph, code: Any, last: int, writer: TraceWriter
) -> None:
    """Run the generated code, and write what it shows.

    `chain` ends with the graph that the code is for, whose final version is `plan`. `last` is the
    id of the last step that changed that graph.
    """
    values = chain[-1]
    info, check = values.info, values.example
    try:
        if not callable(code):
            raise NotComparable("it is compiled ahead of time")
        run, expected = _run(check, plan, code)
        check.undo_faults(run, "in the generated code")
        found, unsettled = _mismatch(check, expected, run)
    except NotComparable as reason:
        writer.coverage(Coverage("code", "skipped", str(reason), info.name, graphs=(info.id,)))
        return
    except Exception as error:
        if not (check.has_error or values.blame_for_not_running()):
            message = f"The generated code of {info.name} raises {error_text(error)}."
            writer.finding(_finding(check, plan, message, error_text(error)))
        return
    if found:
        if not (check.has_error or values.blame_for_not_running()):
            amount = f": {found.difference}" if found.difference else ""
            message = f"The generated code of {info.name} {found.effect}{amount}."
            op = results(expected).get(found.result, (None,))[0]
            if isinstance(op, Op):
                message += f"\n{op.label} computes that result.{model_line_text(op)}"
            writer.finding(_finding(check, plan, message))
        return
    check.stuck = None  # Inductor can lower more than eager mode can run
    if unsettled:
        why = f"{unsettled[0]} depends on random numbers or on uninitialized memory"
        writer.coverage(Coverage("code", "skipped", why, info.name, graphs=(info.id,)))
        return
    writer.coverage(
        Coverage("code", graph=info.name, graphs=(info.id,), span=(check.next_step, last))
    )
    # Only in an inference graph are the outputs all that there is to compare.
    eager = chain[0].example.eager
    if eager and chain[0].info.role == "pre-grad" and not eager.plan.interface.differentiated:  # type: ignore[union-attr]
        with suppress(NotComparable):
            drift = find_mismatch(eager, run, replace(check.tolerance, slack=SLACK))
            if drift is None or drift.kind == "rounding":
                graphs = tuple(each.info.id for each in chain)
                writer.coverage(Coverage("values", graphs=graphs, span=(0, last)))


def _run(check: ValueCheck, plan: FrozenGraph, code: Callable[..., Any]) -> tuple[Replay, Replay]:
    """Return a run of the code, and the run of its graph that it should match."""
    states = []

    def call(inputs: list[Any]) -> Any:
        torch.default_generator.manual_seed(KERNEL_SEED)
        outputs = code(inputs)
        states.append(torch.default_generator.get_state())
        return outputs

    expected = check.last
    assert expected
    run = observe_call(plan, list(map(_laid_out, check.case.of(plan), plan.inputs)), call)
    for index, (was, now) in enumerate(zip(expected.outputs, run.outputs, strict=False)):
        if isinstance(was, int | float) and is_plain(now) and now.dim() == 0:
            run.outputs[index] = now.item()  # generated code returns some sizes as tensors
    if drew_only_seeds(plan, states[0]):
        with suppress(OpFailed):
            expected = expected.again(kernel_random=True)
    return run, expected


def _mismatch(
    check: ValueCheck, expected: Replay, run: Replay
) -> tuple[Mismatch | None, list[str]]:
    """Return how the code is wrong, and the results that had to be left out of the comparison."""
    unsettled: list[str] = []
    found = find_mismatch(expected, run, check.tolerance, check.eager_aliases)
    if found and found.kind != "rounding":
        unsettled = sensitive_results(expected, reseeded=True, poisoned=True)
        found = find_mismatch(expected, run, check.tolerance, check.eager_aliases, unsettled)
    return None if found and found.kind == "rounding" else found, unsettled


def _laid_out(value: Any, placeholder: Op) -> Any:
    """Generated code relies on the strides of the placeholder's meta["val"]."""
    val = placeholder.meta.get("val")
    if not (is_plain(value) and isinstance(val, torch.Tensor) and value.dim() == val.dim()):
        return value
    strides = tuple(map(hint_of, val.stride()))
    return (
        value
        if None in strides or strides == value.stride()
        else with_strides(value.detach(), strides)
    )


def _finding(check: ValueCheck, plan: FrozenGraph, message: str, error: str = "") -> Finding:
    unknown = "No pass is shown to be at fault, but some of the steps could not be checked."
    lines = [message, _NO_PASS if check.is_current else unknown]
    if patterns := sorted({op.held.pattern for op in plan.walk() if isinstance(op.held, Fusion)}):
        lines.append(f"These patterns take effect only in generated code: {', '.join(patterns)}.")
    return Finding(
        "runtime",
        "error",
        "\n".join(lines),
        graph=plan.id,
        symptom="fails" if error else "differs",
        error=error,
        confirmed=True,  # a switch that makes it go away only hides it
    )
